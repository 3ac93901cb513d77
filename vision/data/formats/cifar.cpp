// CIFAR-10 and CIFAR-100, binary or pickled. A binary record is a label and the pixels; in CIFAR-100 a coarse
// label comes first.

#include <optional>

#include <tachy/vision/data/formats/files.h>
#include <tachy/vision/data/formats/formats.h>
#include <tachy/vision/data/formats/pickle.h>

namespace tachy::vision::formats {
namespace {

namespace fs = std::filesystem;

constexpr size_t kImageBytes = size_t{3} * 32 * 32;

struct CifarVariant {
  std::vector<std::string> files(bool train) const {
    if (classes == 100) return {(train ? "train" : "test") + extension};
    if (!train) return {"test_batch" + extension};
    std::vector<std::string> names;
    for (int i = 1; i <= 5; ++i) names.push_back(fmt::format("data_batch_{}{}", i, extension));
    return names;
  }

  int64_t classes;
  /// ".bin", or empty for the pickled form.
  std::string extension;
};

std::optional<CifarVariant> variant_in(const fs::path& folder) {
  for (const CifarVariant& variant :
       {CifarVariant{10, ".bin"}, CifarVariant{100, ".bin"}, CifarVariant{10, ""}, CifarVariant{100, ""}}) {
    for (const bool train : {true, false}) {
      if (fs::is_regular_file(folder / variant.files(train).front())) return variant;
    }
  }
  return std::nullopt;
}

void add_label(int64_t label, Samples& samples) {
  if (label < 0 || label >= samples.classes)
    refuse("the label {} is out of range for {} classes", label, samples.classes);
  samples.labels.push_back(label);
}

/// Estimated from the file sizes, so the count may be slightly too high.
SplitSize cifar_size(const Split& split, const Preprocessing& /*preprocessing*/) {
  const CifarVariant variant = variant_in(split.folder).value();
  SplitSize size{{3, 32, 32}, 0, variant.classes};
  for (const std::string& name : variant.files(split.name == SplitName::train)) {
    if (fs::is_regular_file(split.folder / name))
      size.count += static_cast<int64_t>(fs::file_size(split.folder / name) / kImageBytes);
  }
  return select_range(size, split);
}

Samples read_cifar(const Split& split, const Preprocessing& /*preprocessing*/) {
  const CifarVariant variant = variant_in(split.folder).value();
  Samples samples{{3, 32, 32}, variant.classes};
  const auto parse = variant.extension.empty() ? parse_cifar_pickle : parse_cifar_binary;
  for (const std::string& name : variant.files(split.name == SplitName::train))
    parse_file(split.folder / name, [&](std::string_view bytes) { parse(bytes, samples); });
  return select_range(std::move(samples), split);
}

}  // namespace

void parse_cifar_binary(std::string_view bytes, Samples& samples) {
  const size_t label_bytes = samples.classes == 100 ? 2 : 1;
  const size_t record = label_bytes + kImageBytes;
  if (bytes.empty() || bytes.size() % record != 0)
    refuse("it is truncated: {} bytes are not whole records of {}", bytes.size(), record);
  for (; !bytes.empty(); bytes.remove_prefix(record)) {
    add_label(static_cast<uint8_t>(bytes[label_bytes - 1]), samples);
    samples.pixels.insert(samples.pixels.end(), bytes.begin() + label_bytes, bytes.begin() + record);
  }
}

void parse_cifar_pickle(std::string_view bytes, Samples& samples) {
  const Pickle pickle(bytes);
  const Pickle::Node& labels = pickle.entry(pickle.root(), samples.classes == 100 ? "fine_labels" : "labels");
  // The state of a NumPy array is its version, shape, type, whether it is in Fortran's order, and its bytes.
  const Pickle::Node& state = pickle.item(pickle.entry(pickle.root(), "data"), 2);
  const std::string_view pixels = pickle.item(state, 4).text;
  const size_t count = labels.items.size();
  if (count == 0 || pixels.size() != count * kImageBytes || pickle.item(state, 3).integer != 0 ||
      pickle.item(pickle.item(state, 1), 1).integer != kImageBytes) {
    refuse("its data is not a row of {} bytes for each of its {} labels", kImageBytes, count);
  }
  for (size_t i = 0; i < count; ++i) {
    if (pickle.item(labels, i).kind != Pickle::Node::Kind::integer)
      refuse("its labels are not a list of integers");
    add_label(pickle.item(labels, i).integer, samples);
  }
  samples.pixels.insert(samples.pixels.end(), pixels.begin(), pixels.end());
}

Format cifar_format() {
  return {.description = "CIFAR batches",
          .detect = [](const fs::path& folder) { return variant_in(folder).has_value(); },
          .read = read_cifar,
          .size = cifar_size,
          .allows_flips = true};
}

}  // namespace tachy::vision::formats
