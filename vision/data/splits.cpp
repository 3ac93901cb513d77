#include <algorithm>
#include <regex>
#include <set>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/names.h>
#include <tachy/vision/data/splits.h>

namespace tachy::vision::detail {

namespace fs = std::filesystem;
using formats::Split;
using tachy::detail::refuse;

namespace {

/// The one data set in `top` or up to two folders below it, as downloads and archives leave them.
fs::path locate(const fs::path& top) {
  const auto refuse_if_archive = [](const fs::path& file) {
    if (!std::regex_search(file.filename().string(), std::regex(R"(\.(tar|tgz|zip|7z|tar\.\w+)$)"))) return;
    refuse("{} is an archive; unpack it, and give the folder", file.string());
  };
  if (std::error_code error; !fs::is_directory(top, error)) {
    if (fs::exists(top, error)) refuse_if_archive(top);
    refuse("{} is not a folder; give the one that holds the data set", top.string());
  }
  std::vector<fs::path> level{top};
  for (int depth = 0; depth <= 2; ++depth) {
    std::vector<fs::path> found;
    std::vector<fs::path> next;
    for (const fs::path& folder : level) {
      if (formats::holds_idx(folder) || formats::holds_cifar(folder) || formats::holds_class_folders(folder))
        found.push_back(folder);
      std::ranges::copy_if(formats::visible_entries(folder), std::back_inserter(next), [](const fs::path& x) {
        std::error_code error;
        return fs::is_directory(x, error);
      });
    }
    if (found.size() > 1)
      refuse("there is a data set in {} and another in {}; give one of them", found[0].string(),
             found[1].string());
    if (!found.empty()) return found.front();
    level = std::move(next);
  }
  for (const fs::path& entry : formats::visible_entries(top)) refuse_if_archive(entry);
  refuse("{} holds no CIFAR batches, no IDX files and no train folder of images by class", top.string());
}

/// An end of a range, as in Python, or a percentage.
int64_t position(const std::string& text, int64_t size, int64_t otherwise) {
  if (text.empty()) return otherwise;
  const int64_t whole = text.ends_with('%') ? 100 : size;
  const int64_t part = std::clamp<int64_t>(std::stoll(text) + (text.starts_with('-') ? whole : 0), 0, whole);
  return text.ends_with('%') ? part * size / 100 : part;
}

/// The pictures' paths, with the links among their folders followed.
std::set<fs::path> real_paths(const formats::Listing& listing) {
  std::set<fs::path> paths;
  for (const formats::Listing::Picture& picture : listing.pictures)
    paths.insert(fs::canonical(picture.file.parent_path()) / picture.file.filename());
  return paths;
}

}  // namespace

SplitSource::SplitSource(const fs::path& folder, std::string split) : split_(std::move(split)) {
  std::smatch parts;
  if (split_.size() > 100 ||
      !std::regex_match(split_, parts,
                        std::regex(R"((\w+)(?:\[ *(-?\d{1,9}%?)? *: *(-?\d{1,9}%?)? *\])?)"))) {
    refuse("a split looks like train, test, train[:5000] or train[-10%:], not '{}'", split_);
  }
  kind_ = static_cast<Split>(tachy::detail::index_of_name("split", parts.str(1), {"train", "test", "val"}));
  first_ = parts[2];
  last_ = parts[3];
  place_ = locate(tachy::detail::expand_home(folder));
  format_ = formats::holds_idx(place_)             ? DataFormat::idx
            : formats::holds_class_folders(place_) ? DataFormat::class_folders
                                                   : DataFormat::cifar;
}

bool SplitSource::exists() const {
  return format_ == DataFormat::class_folders ? formats::has_labelled_split(place_, kind_)
                                              : kind_ != Split::val;
}

std::pair<int64_t, int64_t> SplitSource::range_in(int64_t size) const {
  const int64_t begin = position(first_, size, 0);
  return {begin, std::max(begin, position(last_, size, size))};
}

std::pair<int64_t, int64_t> SplitSource::checked_range_in(int64_t size) const {
  const auto [begin, end] = range_in(size);
  if (begin == end)
    refuse("the split {} is empty: {} has {} images", split_, split_.substr(0, split_.find('[')), size);
  return {begin, end};
}

formats::Listing SplitSource::listing() const {
  formats::Listing all = formats::list_class_folders(place_, kind_);
  const auto [begin, end] = checked_range_in(std::ssize(all.pictures));
  return {std::move(all.names), {all.pictures.begin() + begin, all.pictures.begin() + end}};
}

bool SplitSource::has_training_records() const {
  if (kind_ == Split::val) refuse("{} has no val split; use a range, such as train[-5000:]", place_.string());
  return kind_ == Split::train;
}

formats::Samples SplitSource::read_records() const {
  return (format_ == DataFormat::idx ? formats::read_idx : formats::read_cifar)(place_,
                                                                                has_training_records());
}

formats::Samples SplitSource::read(const Preprocessing& preprocessing) const {
  if (format_ == DataFormat::class_folders) return formats::read_pictures(listing(), preprocessing);
  formats::Samples samples = read_records();
  const std::pair<int64_t, int64_t> range = checked_range_in(std::ssize(samples.labels));
  const auto keep = [&](auto& values, int64_t each) {
    values.resize(range.second * each);
    values.erase(values.begin(), values.begin() + range.first * each);
    values.shrink_to_fit();
  };
  keep(samples.labels, 1);
  keep(samples.pixels, samples.shape.numel());
  return samples;
}

formats::Extent SplitSource::extent(const Preprocessing& preprocessing) const {
  formats::Extent extent;
  if (format_ == DataFormat::class_folders) {
    const formats::Listing all = listing();
    extent = {formats::read_pictures({{}, {all.pictures.front()}}, preprocessing).shape,
              std::ssize(all.pictures), std::ssize(all.names)};
  } else {
    extent = (format_ == DataFormat::idx ? formats::idx_extent : formats::cifar_extent)(
        place_, has_training_records());
    const auto [begin, end] = range_in(extent.count);
    extent.count = end - begin;
  }
  if (const int64_t side = preprocessing.image_size; side > 0) extent.shape = {extent.shape[0], side, side};
  return extent;
}

int64_t SplitSource::shared_with(const SplitSource& other) const {
  if (format_ != other.format_) return 0;
  if (format_ == DataFormat::class_folders) {
    const std::set<fs::path> theirs = real_paths(other.listing());
    return std::ranges::count_if(real_paths(listing()),
                                 [&](const fs::path& path) { return theirs.contains(path); });
  }
  if (kind_ != other.kind_ || !fs::equivalent(place_, other.place_)) return 0;
  const int64_t size = std::ssize(read_records().labels);
  const auto [begin, end] = range_in(size);
  const auto [other_begin, other_end] = other.range_in(size);
  return std::max<int64_t>(std::min(end, other_end) - std::max(begin, other_begin), 0);
}

std::string held_out_split(const fs::path& folder, const std::string& split) {
  const std::string name = split.substr(0, split.find('['));
  if (name == "train" || SplitSource(folder, split).exists()) return split;
  const std::string other = (name == "test" ? "val" : "test") + split.substr(name.size());
  return SplitSource(folder, other).exists() ? other : split;
}

}  // namespace tachy::vision::detail
