#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include <tachy/core/shape.h>
#include <tachy/vision/dataset.h>

// Readers of stored images. A parser takes bytes and throws an InputError that gives the cause; its caller
// adds the file.
namespace tachy::vision::formats {

enum class Split : uint8_t { train, test, val };

/// [channels, height, width].
struct Image {
  Shape shape;
  std::vector<uint8_t> pixels;
};

/// Images of one shape, one after another.
struct Samples {
  Shape shape;
  int64_t classes = 0;
  std::vector<uint8_t> pixels = {};
  std::vector<int64_t> labels = {};
  std::vector<std::string> names = {};
};

/// How much a split holds.
struct Extent {
  Shape shape;
  int64_t count = 0;
  int64_t classes = 0;
};

/// The pictures of a split, before any is read.
struct Listing {
  struct Picture {
    std::filesystem::path file;
    int64_t label;
  };

  std::vector<std::string> names;
  /// In a fixed shuffled order, so that a range of them has some of each class.
  std::vector<Picture> pictures;
};

/// An IDX file of bytes with that many axes. The result points into `bytes`.
std::pair<Shape, std::string_view> parse_idx(std::string_view bytes, int rank);
/// Each appends a batch to `samples`, whose classes say whether it is CIFAR-10 or CIFAR-100.
void parse_cifar_binary(std::string_view bytes, Samples& samples);
void parse_cifar_pickle(std::string_view bytes, Samples& samples);

/// The value, from 0 to 255, of each channel of a named background.
int background_level(const std::string& name);
/// A JPEG or a PNG, as RGB, upright and opaque, at its own size.
Image decode_image(std::string_view bytes, const Preprocessing& preprocessing);
/// Scaled by a triangle filter until the shorter side is `side`, and cropped to the middle.
Image fit_square(const Image& image, int64_t side);

/// Whether `folder` itself holds that kind of data set; and its training or test split.
bool holds_idx(const std::filesystem::path& folder);
Samples read_idx(const std::filesystem::path& folder, bool train);
bool holds_cifar(const std::filesystem::path& folder);
Samples read_cifar(const std::filesystem::path& folder, bool train);
/// From the headers or the sizes of the files, without reading the images. CIFAR's count may be a little off.
Extent idx_extent(const std::filesystem::path& folder, bool train);
Extent cifar_extent(const std::filesystem::path& folder, bool train);

bool holds_class_folders(const std::filesystem::path& folder);
/// Whether the split has a folder, and that holds a folder for one of the classes. A competition's test
/// folder has none.
bool has_labelled_split(const std::filesystem::path& folder, Split split);
/// The classes are those of the training split, followed by any that only `wanted` has. It warns of the files
/// that it leaves out.
Listing list_class_folders(const std::filesystem::path& folder, Split wanted);
Samples read_pictures(const Listing& listing, const Preprocessing& preprocessing);

/// The entries of a folder, sorted, but for what operating systems and editors leave there.
std::vector<std::filesystem::path> visible_entries(const std::filesystem::path& folder);

}  // namespace tachy::vision::formats
