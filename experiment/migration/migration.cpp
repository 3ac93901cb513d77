#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <bit>
#include <cstring>
#include <fstream>
#include <map>
#include <set>

#include <tachy/core/ops.h>
#include <tachy/core/random_stream.h>
#include <tachy/experiment/append_log.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/csv.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/state.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;

namespace {

/// It covers the metadata and each tensor's name and bytes, but not its type or shape.
std::string format_1_checksum(const TensorFile& file) {
  uint64_t hash = 1;
  const auto mix = [&](uint64_t word) { hash = std::rotl((hash ^ word) * 0x9E3779B97F4A7C15, 29); };
  const auto mix_bytes = [&](std::string_view bytes) {
    for (size_t i = 0; i < bytes.size(); i += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, bytes.data() + i, std::min(sizeof word, bytes.size() - i));
      mix(word);
    }
  };
  const auto mix_text = [&](std::string_view text) {
    mix(text.size());
    mix_bytes(text);
  };
  for (const auto& [key, value] : file.metadata) {
    if (key != kChecksumKey) mix_text(fmt::format("{}={}", key, value));
  }
  for (const auto& [name, tensor] : file.tensors) {
    mix_text(name);
    mix(tensor.numel() * size_of(tensor.dtype()));
    read_bytes(tensor, mix_bytes);
  }
  return fmt::format("{:016x}", hash);
}

/// Whether a TD3 or DDPG run took its noise from one of the presets of format 1.
bool had_noise_preset(const Settings& options, const std::string& algo, const std::string& env) {
  const std::map<std::string, std::set<std::string>> presets{
      {"ddpg", {"Pendulum-v1", "MountainCarContinuous-v0"}},
      {"td3",
       {"Pendulum-v1", "MountainCarContinuous-v0", "LunarLanderContinuous-v3", "HalfCheetah-v5", "Hopper-v5",
        "Walker2d-v5", "Ant-v5"}}};
  return option_or(options, "preset", true) &&
         presets.at(algo).contains(env.starts_with("gymnasium:") ? env.substr(10) : env);
}

/// Format 1 left the architecture to be inferred from the tensors.
void describe_architecture(TensorFile& model) {
  const auto weight_name = [](size_t layer) { return fmt::format("actor.layers.{}.weight", layer); };
  const auto shape = model.tensors.extract("observation_shape");
  const std::vector<int64_t> sizes = shape ? shape.mapped().to_vector<int64_t>()
                                           : std::vector{tensor_in(model.tensors, weight_name(0)).size(1)};
  model.metadata["observation_shape"] = fmt::format("{}", fmt::join(sizes, ","));
  model.metadata["network"] = model.metadata.contains("activation") ? "mlp" : "custom";
  if (model.metadata["network"] == "custom") return;
  std::vector<int64_t> widths;
  while (model.tensors.contains(weight_name(widths.size() + 1)))
    widths.push_back(model.tensors.at(weight_name(widths.size() + 1)).size(1));
  model.metadata["net_arch"] = fmt::format("{}", fmt::join(widths, ","));
}

/// Python's save() put the training state under "training.", with a second copy of the policy. That
/// second copy is dropped.
void merge_training_state(TensorFile& model) {
  NamedTensors training = under_prefix("training.", model.tensors);
  std::erase_if(model.tensors, [](const auto& entry) { return entry.first.starts_with("training."); });
  model.tensors.merge(training);
}

/// A run's checkpoint did not record the spaces, but the model beside it did.
void copy_spaces(TensorFile& checkpoint, const fs::path& model_file) {
  TensorFile model;
  try {
    model = read_model(model_file);
  } catch (const InputError&) {
    return;  // a resume does not need the model
  }
  for (const char* name : {"action_low", "action_high"})
    checkpoint.tensors.insert(model.tensors.extract(name));
  for (const char* key : {"observation_parts", "action_parts"})
    checkpoint.metadata.insert(model.metadata.extract(key));
}

/// The rows were in the order of their places in the ring, and not from the oldest on.
void unroll_buffer(NamedTensors& state) {
  const Tensor rows = state.extract("buffer.rows").mapped();
  const int64_t size = rows.size(0), first = count_in(state, "buffer.added") - size;
  const int64_t oldest = size > 0 ? first % size : 0;
  state.merge(
      AppendLog(first, {slice(rows, 0, oldest, size), slice(rows, 0, 0, oldest)}).named("buffer.rows"));
}

/// An Atari game's id gave the game without preprocessing, as it still does after the name of its module.
std::string format_1_env(const std::string& id) {
  const bool is_game = id.starts_with("ALE/") || id.find("NoFrameskip-v") != std::string::npos;
  return is_game && id.find_first_of(":<") == std::string::npos ? "ale_py:" + id : id;
}

// It adds neither "envs.N.state" nor the label "seeded_resets". Without them, a Gymnasium environment gets a
// seed at every reset, as it did in format 1.
void migrate_agent(TensorFile& file, const fs::path& path) {
  if (file.metadata.contains("env")) file.metadata["env"] = format_1_env(file.metadata["env"]);
  if (!is_checkpoint(file) && file.metadata.contains("policy")) {
    merge_training_state(file);
    describe_architecture(file);
  }
  if (!is_checkpoint(file) || !file.tensors.contains("envs.0.actions")) return;
  if (file.tensors.contains("buffer.rows")) {
    file.tensors.insert({{"skips_random_actions", integer_tensor(0)}, {"pending", zeros({0})}});
    unroll_buffer(file.tensors);
  }
  if (path.filename() == kCheckpointFile && file.metadata.contains("summary"))
    copy_spaces(file, path.parent_path() / kModelFile);
}

void migrate_agent(Settings& options) {
  const std::string algo = options.contains("algo") ? options.at("algo").text() : "";
  // Bytes were ordinary numbers.
  if (!algo.empty()) options.emplace("normalize_images", false);
  if (options.contains("env")) options["env"] = format_1_env(options.at("env").text());
  if (algo == "trpo") options.emplace("kl_reduction", "sum");
  if ((algo == "td3" || algo == "ddpg") && options.contains("env") &&
      !had_noise_preset(options, algo, options.at("env").text()))
    options.emplace("noise_std", 0.0);
}

/// The metadata for the two built-in models of format 1; nothing for a user's network.
Metadata format_1_architecture(const NamedTensors& weights) {
  const auto size = [&](const std::string& name, int rank, int axis) {
    return weights.contains(name) && weights.at(name).rank() == rank ? weights.at(name).size(axis) : 0;
  };
  const int64_t channels = weights.at("input_mean").numel();
  const auto metadata = [&](const std::string& model, int64_t classes) {
    return Metadata{{"model", model},
                    {"num_classes", std::to_string(classes)},
                    {"input_channels", std::to_string(channels)}};
  };
  int64_t blocks = 0;
  while (weights.contains(fmt::format("block1.layer.{}.conv1.weight", blocks))) ++blocks;
  if (const int64_t width = size("fc.weight", 2, 1) / 64; blocks > 0 && width > 0)
    return metadata(fmt::format("wrn-{}-{}", 6 * blocks + 4, width), size("fc.weight", 2, 0));
  if (channels == 0 || size("layers.0.weight", 2, 0) != 512 || size("layers.2.weight", 2, 1) != 256)
    return {};
  Metadata mlp = metadata("mlp", size("layers.2.weight", 2, 0));
  mlp["pixels"] = std::to_string(size("layers.0.weight", 2, 1) / channels);
  return mlp;
}

/// In format 1, the split "test" meant the val folder of a data set that had no test folder.
bool test_meant_val(const fs::path& data) {
  bool has_val = false;
  std::error_code error;
  for (fs::directory_iterator entry(data, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = folded_name(entry->path().filename());
    if (name == "test" || name == "testing") return false;
    has_val |= name == "val" || name == "valid" || name == "validation";
  }
  return has_val;
}

void migrate_vision(TensorFile& file) {
  NamedTensors& tensors = file.tensors;
  if (is_checkpoint(file) && tensors.contains("model.input_mean") && tensors.contains("sgd.steps") &&
      tensors.contains("data")) {
    tensors["steps"] = tensors.at("sgd.steps");
    tensors["flip"] = Tensor::from(std::vector<int64_t>{1}, Shape());  // augmentation always flipped
    tensors["data.v1"] = tensors.extract("data").mapped();
  } else if (!is_checkpoint(file) && tensors.contains("input_mean") && tensors.contains("input_std")) {
    file.metadata.merge(format_1_architecture(tensors));
    // A run's model stored only the image size.
    if (file.metadata.contains("image_size"))
      file.metadata.insert({{"background", "none"}, {"orientation", "exif"}});
  }
}

void migrate_vision(Settings& options) {
  if (!options.contains("data")) return;
  options.insert({{"background", "none"}, {"orientation", "exif"}, {"flip", "horizontal"}});
  const std::string split = options.contains("eval_split") ? options["eval_split"].text() : "";
  if (split.starts_with("test") && test_meant_val(options["data"].text()))
    options["eval_split"] = "val" + split.substr(4);
  // eval_every was accepted, and ignored, in a run without evaluation.
  if (split == "none") options["eval_every"] = 0;
}

}  // namespace

void migrate(TensorFile& file, const fs::path& path) {
  verify_checksum(file, path, format_1_checksum(file));
  // Each step leaves alone what is not of its family of trainers. The metadata "config" and "options" stay as
  // they are: parse_config() migrates them.
  migrate_agent(file, path);
  migrate_vision(file);
  file.metadata.erase(kChecksumKey);
  file.metadata[kVersionKey] = std::to_string(kFormatVersion);
}

void migrate(Settings& options, int64_t version) {
  if (version != 1) return;
  migrate_agent(options);
  migrate_vision(options);
}

std::optional<std::string> read_format_1_error(const fs::path& folder) {
  // Only sweeps wrote the file. In any other folder, and in a run of format 2, it is the user's own.
  if (std::error_code error; !is_seed_folder(folder) || !fs::is_regular_file(folder / kErrorFile, error))
    return std::nullopt;
  const auto summary = nlohmann::json::parse(std::ifstream(folder / kSummaryFile), nullptr, false);
  if (summary.contains(kVersionKey) && summary[kVersionKey] != 1) return std::nullopt;
  std::string message;
  std::getline(std::ifstream(folder / kErrorFile), message, '\0');
  return message;
}

bool is_same_data(const NamedTensors& saved, int64_t fingerprint, int64_t count, int64_t image_floats,
                  const std::function<int64_t(int64_t, std::span<float>)>& read) {
  if (!saved.contains(".v1")) return saved.contains("") && saved.at("").item<int64_t>() == fingerprint;
  std::vector<float> image(image_floats);
  uint64_t hash = split_seed(count, image.size());
  for (int64_t sample = 0; sample < count; ++sample) {
    hash = split_seed(hash, read(sample, image));
    for (const float pixel : image)
      hash = std::rotl(hash ^ std::bit_cast<uint32_t>(pixel), 29) * 0x9E3779B97F4A7C15;
  }
  return saved.at(".v1").item<int64_t>() == static_cast<int64_t>(hash);
}

}  // namespace tachy::experiment::detail
