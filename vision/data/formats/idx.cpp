// MNIST's format: two zeros, the type, the number of axes, a big-endian size for each, and the data.

#include <algorithm>

#include <tachy/vision/data/formats/files.h>
#include <tachy/vision/data/formats/formats.h>

namespace tachy::vision::formats {
namespace {

namespace fs = std::filesystem;

/// Under any of the names that downloads and unpackers give it; empty if there is none.
fs::path find_file(const fs::path& folder, bool train, std::string_view kind, int rank) {
  for (const char* separator : {"-", "."}) {
    for (const char* ending : {"", ".gz"}) {
      fs::path path = folder / fmt::format("{}-{}{}idx{}-ubyte{}", train ? "train" : "t10k", kind, separator,
                                           rank, ending);
      if (fs::is_regular_file(path)) return path;
    }
  }
  return {};
}

size_t header_bytes(int rank) { return 4 + 4 * static_cast<size_t>(rank); }

Shape parse_header(std::string_view bytes, int rank) {
  if (bytes.size() < header_bytes(rank)) refuse("it is cut short");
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

/// The files of the images and of the labels.
std::pair<fs::path, fs::path> idx_files(const fs::path& folder, bool train) {
  const fs::path images = find_file(folder, train, "images", 3);
  const fs::path labels = find_file(folder, train, "labels", 1);
  if (images.empty() || labels.empty()) {
    refuse("{} lacks {}-{}-ubyte", folder.string(), train ? "train" : "t10k",
           images.empty() ? "images-idx3" : "labels-idx1");
  }
  return {images, labels};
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
           count > static_cast<double>(bytes.size()) ? "cut short" : "damaged", to_string(shape),
           bytes.size());
  }
  return {shape, bytes};
}

bool holds_idx(const fs::path& folder) {
  return !find_file(folder, true, "images", 3).empty() || !find_file(folder, false, "images", 3).empty();
}

Extent idx_extent(const fs::path& folder, bool train) {
  const Shape shape = parse_file(
      idx_files(folder, train).first, [](std::string_view bytes) { return parse_header(bytes, 3); },
      header_bytes(3));
  return {{1, shape[1], shape[2]}, shape[0], 10};
}

Samples read_idx(const fs::path& folder, bool train) {
  const auto [images, labels] = idx_files(folder, train);
  Samples samples{.shape = {}, .classes = 10};
  const int64_t count = parse_file(images, [&](std::string_view bytes) {
    const auto [shape, data] = parse_idx(bytes, 3);
    samples.shape = {1, shape[1], shape[2]};
    samples.pixels.assign(data.begin(), data.end());
    return shape[0];
  });
  parse_file(labels, [&](std::string_view bytes) {
    for (const char label : parse_idx(bytes, 1).second) samples.labels.push_back(static_cast<uint8_t>(label));
    if (std::ssize(samples.labels) != count)
      refuse("it has {} labels for {} images", samples.labels.size(), count);
    if (const int64_t top = std::ranges::max(samples.labels); top >= samples.classes)
      refuse("the label {} is out of range for 10 classes", top);
  });
  return samples;
}

}  // namespace tachy::vision::formats
