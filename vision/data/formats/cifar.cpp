// CIFAR-10 and CIFAR-100, binary or pickled. A binary record is a label and the pixels; in CIFAR-100 a coarse
// label comes first.

#include <optional>

#include <tachy/vision/data/formats/formats.h>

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

/// Estimated from the file sizes, so the count may be slightly too high.
SplitSize cifar_size(const Split& split, const Preprocessing& /*preprocessing*/) {
  const CifarVariant variant = variant_in(split.folder).value();
  SplitSize size{{3, 32, 32}, 0, variant.classes};
  for (const std::string& name : variant.files(split.is_train())) {
    if (fs::is_regular_file(split.folder / name))
      size.count += static_cast<int64_t>(fs::file_size(split.folder / name) / kImageBytes);
  }
  return select_range(size, split);
}

Samples read_cifar(const Split& split, const Preprocessing& /*preprocessing*/) {
  const CifarVariant variant = variant_in(split.folder).value();
  Samples samples{{3, 32, 32}, variant.classes};
  const auto parse = variant.extension.empty() ? parse_cifar_pickle : parse_cifar_binary;
  for (const std::string& name : variant.files(split.is_train()))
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
    samples.add_label(static_cast<uint8_t>(bytes[label_bytes - 1]));
    samples.pixels.insert(samples.pixels.end(), bytes.begin() + label_bytes, bytes.begin() + record);
  }
}

Format cifar_format() {
  return {.description = "CIFAR batches",
          .detect = [](const fs::path& folder) { return variant_in(folder).has_value(); },
          .read = read_cifar,
          .size = cifar_size,
          .allows_flips = true};
}

}  // namespace tachy::vision::formats
