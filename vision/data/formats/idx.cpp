// MNIST's IDX format: two zero bytes, the type, the rank, a big-endian size for each axis, and the data.

#include <tachy/vision/data/formats/formats.h>

namespace tachy::vision::formats {
namespace {

namespace fs = std::filesystem;

/// Finds an IDX file under any of its usual names. Returns an empty path if there is none.
fs::path find_file(const fs::path& folder, bool train, std::string_view kind, int rank) {
  for (const char* separator : {"-", "."}) {
    for (const char* extension : {"", ".gz"}) {
      fs::path path = folder / fmt::format("{}-{}{}idx{}-ubyte{}", train ? "train" : "t10k", kind, separator,
                                           rank, extension);
      if (fs::is_regular_file(path)) return path;
    }
  }
  return {};
}

size_t header_bytes(int rank) { return 4 + 4 * static_cast<size_t>(rank); }

Shape parse_header(std::string_view bytes, int rank) {
  if (bytes.size() < header_bytes(rank)) refuse("it is truncated");
  if (!bytes.starts_with(std::string_view("\0\0\x08", 3)) || bytes[3] != rank)
    refuse("it is not an IDX file of bytes with {} axes", rank);
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    int64_t size = 0;
    for (const char byte : bytes.substr(4 + 4 * axis, 4)) size = size << 8 | static_cast<uint8_t>(byte);
    shape.push_back(size);
  }
  return shape;
}

/// The paths of a split's image file and label file.
std::pair<fs::path, fs::path> idx_files(const Split& split) {
  const bool train = split.is_train();
  const fs::path images = find_file(split.folder, train, "images", 3);
  const fs::path labels = find_file(split.folder, train, "labels", 1);
  if (images.empty() || labels.empty()) {
    refuse("{} lacks {}-{}-ubyte", split.folder.string(), train ? "train" : "t10k",
           images.empty() ? "images-idx3" : "labels-idx1");
  }
  return {images, labels};
}

bool holds_idx(const fs::path& folder) {
  return !find_file(folder, true, "images", 3).empty() || !find_file(folder, false, "images", 3).empty();
}

SplitSize idx_size(const Split& split, const Preprocessing& /*preprocessing*/) {
  const Shape shape = parse_file(
      idx_files(split).first, [](std::string_view bytes) { return parse_header(bytes, 3); }, header_bytes(3));
  return select_range(SplitSize{{1, shape[1], shape[2]}, shape[0], 10}, split);
}

Samples read_idx(const Split& split, const Preprocessing& /*preprocessing*/) {
  const auto [images, labels] = idx_files(split);
  Samples samples{.shape = {}, .classes = 10};
  const int64_t count = parse_file(images, [&](std::string_view bytes) {
    const auto [shape, data] = parse_idx(bytes, 3);
    samples.shape = {1, shape[1], shape[2]};
    samples.pixels.assign(data.begin(), data.end());
    return shape[0];
  });
  parse_file(labels, [&](std::string_view bytes) {
    for (const char label : parse_idx(bytes, 1).second) samples.add_label(static_cast<uint8_t>(label));
    if (std::ssize(samples.labels) != count)
      refuse("it has {} labels for {} images", samples.labels.size(), count);
  });
  return select_range(std::move(samples), split);
}

}  // namespace

std::pair<Shape, std::string_view> parse_idx(std::string_view bytes, int rank) {
  const Shape shape = parse_header(bytes, rank);
  double count = 1;
  for (const int64_t size : shape) count *= static_cast<double>(size);
  bytes.remove_prefix(header_bytes(rank));
  if (count == 0) refuse("it is empty");
  if (count != static_cast<double>(bytes.size())) {
    refuse("it is {}: its header says {}, and {} bytes follow",
           count > static_cast<double>(bytes.size()) ? "truncated" : "corrupt", to_string(shape),
           bytes.size());
  }
  return {shape, bytes};
}

Format idx_format() { return {"IDX files", holds_idx, read_idx, idx_size}; }

}  // namespace tachy::vision::formats
