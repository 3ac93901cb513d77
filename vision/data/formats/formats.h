#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include <tachy/core/detail/fail.h>
#include <tachy/core/shape.h>
#include <tachy/vision/dataset.h>

// The on-disk formats of data sets. Each is one source file that returns a Format, and one row in formats().
namespace tachy::vision::formats {

using tachy::detail::refuse;

enum class SplitName : uint8_t { train, test, val };

/// A parsed split, such as "train[:5000]", of the data set in `folder`.
struct Split {
  /// For a format that has just train and test. Throws for val.
  bool is_train() const;
  /// The [begin, end) that the range selects from `size` samples.
  std::pair<int64_t, int64_t> range_in(int64_t size) const;
  /// Like range_in(), but throws if the range is empty.
  std::pair<int64_t, int64_t> nonempty_range_in(int64_t size) const;

  std::filesystem::path folder;
  SplitName name;
  /// The split as the user wrote it, for errors.
  std::string text = {};
  /// The bounds of the range, such as "-10%"; empty if omitted.
  std::string begin = {};
  std::string end = {};
};

/// Labelled images of one shape, stored contiguously.
struct Samples {
  /// Throws if the label is out of range.
  void add_label(int64_t label);

  /// [channels, height, width].
  Shape shape;
  int64_t classes = 0;
  std::vector<uint8_t> pixels = {};
  std::vector<int64_t> labels = {};
  std::vector<std::string> class_names = {};
};

/// The size of a split, for memory estimates.
struct SplitSize {
  Shape shape;
  int64_t count = 0;
  int64_t classes = 0;
};

struct Format {
  /// Names the format's files in the error for a folder without a data set, such as "IDX files".
  std::string_view description;
  /// Whether `folder` itself, not a subfolder, holds a data set of this format.
  bool (*detect)(const std::filesystem::path& folder);
  /// Reads the samples in the split's range. The caller resizes them if they do not have the `image_size`.
  Samples (*read)(const Split& split, const Preprocessing& preprocessing);
  /// Estimates what `read` returns, from headers or from one image.
  SplitSize (*size)(const Split& split, const Preprocessing& preprocessing);
  /// Whether the data set has the split, with labels. By default it has just train and test.
  bool (*has_split)(const Split& split) = [](const Split& split) { return split.name != SplitName::val; };
  /// Counts the samples that two splits share. Null if only ranges of the same split can overlap.
  int64_t (*overlap)(const Split& a, const Split& b) = nullptr;
  /// Whether horizontal flips are known to preserve the labels. If not, the images are tested for that.
  bool allows_flips = false;
};

/// All formats, in the order in which they are tried.
const std::vector<Format>& formats();
Format idx_format();
Format class_folders_format();
Format cifar_format();

/// The samples in the split's range, for a format that reads whole files.
Samples select_range(Samples all, const Split& split);
/// The size of the split's range, given the size of the whole split.
SplitSize select_range(const SplitSize& all, const Split& split);

/// The sorted entries of a folder, without hidden files and the folders that operating systems add.
std::vector<std::filesystem::path> visible_entries(const std::filesystem::path& folder);

/// Reads a file, and decompresses it if it is gzipped. It may stop once it has `enough` bytes.
std::string read_decompressed(const std::filesystem::path& path, size_t enough = std::string::npos);

/// Runs `parse` on the file's contents, and adds the path to its errors.
template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse, size_t enough = std::string::npos) {
  const std::string bytes = read_decompressed(path, enough);
  try {
    return parse(std::string_view(bytes));
  } catch (const InputError& error) {
    refuse("cannot load {}: {}", path.string(), error.what());
  }
}

// The parsers, declared here for the fuzzer. Their errors give the cause, and parse_file() adds the path.

/// Parses an IDX file of bytes with `rank` axes into its shape and its data, which points into `bytes`.
std::pair<Shape, std::string_view> parse_idx(std::string_view bytes, int rank);
/// Both append a batch to `samples`, whose number of classes selects CIFAR-10 or CIFAR-100.
void parse_cifar_binary(std::string_view bytes, Samples& samples);
void parse_cifar_pickle(std::string_view bytes, Samples& samples);

}  // namespace tachy::vision::formats
