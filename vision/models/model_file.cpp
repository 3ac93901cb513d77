#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <tachy/core/detail/fail.h>
#include <tachy/experiment/export/model_export.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/models/model_file.h>
#include <tachy/vision/models/models.h>

namespace tachy::vision::detail {

using tachy::detail::refuse;

namespace {

template <class Options>
Options options_in(const experiment::Metadata& stored) {
  Options options;
  const auto set = experiment::OptionSet::of(options);
  for (const auto& [name, value] : set.settings()) {
    if (stored.contains(name)) set.set({{name, stored.at(name)}});
  }
  return options;
}

bool has_architecture(const TensorFile& file) {
  return file.metadata.contains("model") && file.metadata.contains("num_classes") &&
         file.metadata.contains("input_channels");
}

/// The first few items, and a count of the rest.
std::string abridged(std::span<const std::string> items) {
  constexpr size_t kMaxShown = 6;
  if (items.size() <= kMaxShown) return fmt::format("{}", fmt::join(items, ", "));
  return fmt::format("{} and {} more", fmt::join(items.first(kMaxShown), ", "), items.size() - kMaxShown);
}

}  // namespace

experiment::Metadata metadata_of(Preprocessing preprocessing) {
  return to_metadata(experiment::OptionSet::of(preprocessing).settings());
}

experiment::Metadata metadata_of(Architecture architecture) {
  if (architecture.model.empty()) return {};
  experiment::Metadata metadata = to_metadata(experiment::OptionSet::of(architecture).settings());
  if (architecture.pixels == 0) metadata.erase("pixels");
  return metadata;
}

experiment::Metadata exported_metadata(const Classifier& classifier, experiment::Metadata stored) {
  TensorFile model = classifier.model();
  model.metadata.merge(stored);
  model.metadata.erase("classes");
  if (classifier.preprocessing().image_size == 0) model.metadata.erase("image_size");
  // The name of a folder need not be UTF-8, and a string in protobuf must.
  if (const std::vector<std::string>& names = classifier.class_names(); !names.empty())
    model.metadata["classes"] =
        nlohmann::json(names).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return experiment::detail::exported_metadata(model);
}

Preprocessing preprocessing_in(const experiment::Metadata& metadata) {
  return options_in<Preprocessing>(metadata);
}

Shape image_shape_in(const experiment::Metadata& metadata) {
  if (!metadata.contains(kImageShapeKey)) return {};
  const auto sizes = experiment::OptionValue(metadata.at(kImageShapeKey))
                         .as<std::vector<int64_t>>(kImageShapeKey, experiment::Range::at_least(1));
  if (sizes.size() != 3)
    refuse("its {} must be channels, height and width, not {}", kImageShapeKey, metadata.at(kImageShapeKey));
  return sizes;
}

Architecture architecture_of(const TensorFile& file) {
  if (has_architecture(file)) return options_in<Architecture>(file.metadata);
  std::string needs;
  for (const ModelFamily& family : families()) {
    std::vector<std::string> missing;
    for (const auto& [name, rank] : family.key_tensors) {
      const auto found = file.tensors.find(name);
      if (found == file.tensors.end() || found->second.rank() != rank || found->second.numel() == 0)
        missing.push_back(fmt::format("{} ({}-D)", name, rank));
    }
    if (missing.empty()) return family.infer(file.tensors);
    needs += fmt::format("; missing for {}: {}", family.pattern, abridged(missing));
  }
  std::vector<std::string> names;
  for (const auto& [name, tensor] : file.tensors) names.push_back(name);
  refuse("the tensors match no built-in model; found: {}{}", names.empty() ? "none" : abridged(names), needs);
}

Architecture architecture_in(const std::filesystem::path& path) {
  Architecture found;
  with_weights(path, [&](const TensorFile& file) { found = architecture_of(file); });
  return found;
}

void check_weights(const TensorFile& file, const NamedTensors& targets, const Architecture& architecture) {
  const auto describe = [](const Architecture& net) {
    return net.model.empty() ? "this network" : fmt::format("{} with {} classes", net.model, net.num_classes);
  };
  try {
    check_assignable(targets, file.tensors);
  } catch (const InputError& error) {
    refuse(
        "the tensors do not match {}{}: {}", describe(architecture),
        has_architecture(file) ? " (the file's metadata says " + describe(architecture_of(file)) + ")" : "",
        error.what());
  }
}

void with_weights(const std::filesystem::path& path, const std::function<void(TensorFile&)>& use) {
  const std::filesystem::path file = experiment::detail::model_path(path);
  TensorFile contents = experiment::detail::read_weights(file);
  // PyTorch's DataParallel and torch.compile add these prefixes to every name, in either order.
  for (const char* prefix : {"_orig_mod.", "module.", "_orig_mod."}) {
    for (const auto& [name, tensor] : under_prefix(prefix, contents.tensors)) {
      contents.tensors.erase(prefix + name);
      contents.tensors[name] = tensor;
    }
  }
  try {
    if (const std::string name = experiment::detail::first_not_finite(contents.tensors); !name.empty())
      refuse("the tensor '{}' holds NaN or infinity", name);
    use(contents);
  } catch (const InputError& error) {
    refuse("cannot use the weights in {}: {}", file.string(), error.what());
  }
}

}  // namespace tachy::vision::detail
