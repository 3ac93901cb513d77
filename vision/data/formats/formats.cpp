#include <zlib.h>

#include <algorithm>
#include <memory>

#include <tachy/core/detail/file.h>
#include <tachy/core/device.h>
#include <tachy/vision/data/formats/formats.h>

namespace tachy::vision::formats {

namespace fs = std::filesystem;

namespace {

/// The index for a bound of a range: a Python slice index, or a percentage.
int64_t index_of_bound(const std::string& bound, int64_t size, int64_t if_omitted) {
  if (bound.empty()) return if_omitted;
  const int64_t whole = bound.ends_with('%') ? 100 : size;
  const int64_t part =
      std::clamp<int64_t>(std::stoll(bound) + (bound.starts_with('-') ? whole : 0), 0, whole);
  return bound.ends_with('%') ? part * size / 100 : part;
}

}  // namespace

const std::vector<Format>& formats() {
  static const std::vector<Format> kFormats{idx_format(), class_folders_format(), cifar_format()};
  return kFormats;
}

bool Split::is_train() const {
  if (name == SplitName::val)
    refuse("{} has no val split; use a range, such as train[-5000:]", folder.string());
  return name == SplitName::train;
}

std::pair<int64_t, int64_t> Split::range_in(int64_t size) const {
  const int64_t first = index_of_bound(begin, size, 0);
  return {first, std::max(first, index_of_bound(end, size, size))};
}

std::pair<int64_t, int64_t> Split::nonempty_range_in(int64_t size) const {
  const auto range = range_in(size);
  if (range.first == range.second)
    refuse("the split {} is empty: {} has {} images", text, text.substr(0, text.find('[')), size);
  return range;
}

void Samples::add_label(int64_t label) {
  if (label < 0 || label >= classes) refuse("the label {} is out of range for {} classes", label, classes);
  labels.push_back(label);
}

Samples select_range(Samples all, const Split& split) {
  const auto range = split.nonempty_range_in(std::ssize(all.labels));
  const auto keep = [&](auto& values, int64_t per_sample) {
    values.resize(range.second * per_sample);
    values.erase(values.begin(), values.begin() + range.first * per_sample);
    values.shrink_to_fit();
  };
  keep(all.labels, 1);
  keep(all.pixels, all.shape.numel());
  return all;
}

SplitSize select_range(const SplitSize& all, const Split& split) {
  const auto [begin, end] = split.range_in(all.count);
  return {all.shape, end - begin, all.classes};
}

std::string read_decompressed(const fs::path& path, size_t enough) {
  tachy::detail::require_readable(path);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse("cannot read {}", path.string());
  std::string bytes;
  for (size_t wanted = 1 << 14; gzeof(file.get()) == 0 && bytes.size() < enough;
       wanted = std::min<size_t>(2 * wanted, 1 << 26)) {
    const size_t size = bytes.size();
    if (wanted >= 1 << 24) require_memory(2.0 * static_cast<double>(size + wanted), path.string());
    bytes.resize(size + wanted);
    const int count = gzread(file.get(), bytes.data() + size, wanted);
    int status = Z_OK;
    gzerror(file.get(), &status);
    if (count < 0 || status != Z_OK)
      refuse("cannot load {}: it is {}", path.string(), status == Z_BUF_ERROR ? "truncated" : "corrupt");
    bytes.resize(size + count);
  }
  return bytes;
}

std::vector<fs::path> visible_entries(const fs::path& folder) {
  constexpr std::string_view kSystemFolders[] = {"__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN",
                                                 "System Volume Information"};
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && std::ranges::count(kSystemFolders, name) == 0)
      entries.push_back(entry->path());
  }
  if (error) refuse("cannot read {}: {}", folder.string(), error.message());
  std::ranges::sort(entries);
  return entries;
}

}  // namespace tachy::vision::formats
