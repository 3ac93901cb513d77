#pragma once

#include <filesystem>
#include <string>

#include <tachy/vision/data/formats/formats.h>

namespace tachy::vision::detail {

/// Finds the data set in a folder, and reads one split of it, such as "train[:5000]", in the detected format.
class SplitReader {
 public:
  /// Throws if the split is malformed, or the folder has no data set.
  SplitReader(const std::filesystem::path& folder, const std::string& split);

  const formats::Format& format() const { return *format_; }
  /// Whether the data set has this split, with labels. The range is ignored.
  bool exists() const { return format_->has_split(split_); }
  /// The samples, preprocessed and resized.
  formats::Samples read(const Preprocessing& preprocessing) const;
  /// Estimates the size of what read() returns, without reading it all.
  formats::SplitSize size(const Preprocessing& preprocessing) const;
  /// The number of samples that `other` has too: the same records or the same files.
  int64_t overlap(const SplitReader& other) const;

 private:
  formats::Split split_;
  const formats::Format* format_;
};

/// Returns `split`, with test and val exchanged if the data set has only the other one.
std::string held_out_split(const std::filesystem::path& folder, const std::string& split);

}  // namespace tachy::vision::detail
