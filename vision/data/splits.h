#pragma once

#include <filesystem>
#include <string>

#include <tachy/vision/data/formats/formats.h>

namespace tachy::vision::detail {

enum class DataFormat : uint8_t { idx, cifar, class_folders };

/// Where the samples of a split such as "train[:5000]" lie.
class SplitSource {
 public:
  /// Throws for a malformed split, and for a folder without a data set.
  SplitSource(const std::filesystem::path& folder, std::string split);

  DataFormat format() const { return format_; }
  /// Whether the data set has that split, with labels. The range does not count.
  bool exists() const;
  /// Pictures in class folders are preprocessed in full; the other formats keep their size.
  formats::Samples read(const Preprocessing& preprocessing) const;
  /// What read() and scaling would give, from one picture or the files' headers.
  formats::Extent extent(const Preprocessing& preprocessing) const;
  /// The number of its samples that `other` has too: the same records, or the same files.
  int64_t shared_with(const SplitSource& other) const;

 private:
  std::pair<int64_t, int64_t> range_in(int64_t size) const;
  /// The same, but an empty range is an error.
  std::pair<int64_t, int64_t> checked_range_in(int64_t size) const;
  formats::Listing listing() const;
  /// Of IDX or CIFAR files, without the range.
  formats::Samples read_records() const;
  bool has_training_records() const;

  std::string split_;
  formats::Split kind_;
  /// The ends of the range, as they were written.
  std::string first_;
  std::string last_;
  std::filesystem::path place_;
  DataFormat format_;
};

/// `split`, but with val for test or test for val if the data set has only the other.
std::string held_out_split(const std::filesystem::path& folder, const std::string& split);

}  // namespace tachy::vision::detail
