#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/device.h>
#include <tachy/vision/data/images/image.h>
#include <tachy/vision/data/split.h>

namespace tachy::vision::detail {

namespace fs = std::filesystem;
using formats::SplitName;
using tachy::detail::refuse;

namespace {

/// The first format that recognises `folder`; null if none does.
const formats::Format* detect_format(const fs::path& folder) {
  for (const formats::Format& format : formats::formats()) {
    if (format.detect(folder)) return &format;
  }
  return nullptr;
}

/// The folder of the only data set in `top`, or up to two levels below it, where archives often unpack it.
fs::path find_dataset(const fs::path& top) {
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
      if (detect_format(folder) != nullptr) found.push_back(folder);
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
  std::vector<std::string_view> known;
  for (const formats::Format& format : formats::formats()) known.push_back(format.description);
  refuse("{} holds no data set: no {}", top.string(), fmt::join(known, ", no "));
}

formats::Split parse_split(const fs::path& folder, const std::string& text) {
  std::smatch parts;
  if (text.size() > 100 ||
      !std::regex_match(text, parts, std::regex(R"((\w+)(?:\[ *(-?\d{1,9}%?)? *: *(-?\d{1,9}%?)? *\])?)")))
    refuse("a split looks like train, test, train[:5000] or train[-10%:], not '{}'", text);
  const auto name =
      static_cast<SplitName>(tachy::detail::index_of_name("split", parts.str(1), {"train", "test", "val"}));
  return {find_dataset(tachy::detail::expand_home(folder)), name, text, parts[2], parts[3]};
}

void resize_samples(formats::Samples& samples, int64_t side) {
  if (samples.shape[1] == side && samples.shape[2] == side) return;
  const int64_t size = samples.shape.numel();
  require_memory(static_cast<double>(samples.labels.size() * samples.shape[0] * side * side),
                 "the images at this image size");
  std::vector<uint8_t> pixels;
  pixels.reserve(samples.labels.size() * samples.shape[0] * side * side);
  for (auto first = samples.pixels.begin(); first != samples.pixels.end(); first += size) {
    const Image image = resize_and_crop({samples.shape, {first, first + size}}, side);
    pixels.insert(pixels.end(), image.pixels.begin(), image.pixels.end());
  }
  samples.shape = {samples.shape[0], side, side};
  samples.pixels = std::move(pixels);
}

}  // namespace

SplitReader::SplitReader(const fs::path& folder, const std::string& split)
    : split_(parse_split(folder, split)), format_(detect_format(split_.folder)) {}

formats::Samples SplitReader::read(const Preprocessing& preprocessing) const {
  formats::Samples samples = format_->read(split_, preprocessing);
  if (preprocessing.image_size > 0) resize_samples(samples, preprocessing.image_size);
  return samples;
}

formats::SplitSize SplitReader::size(const Preprocessing& preprocessing) const {
  formats::SplitSize result = format_->size(split_, preprocessing);
  if (const int64_t side = preprocessing.image_size; side > 0) result.shape = {result.shape[0], side, side};
  return result;
}

int64_t SplitReader::overlap(const SplitReader& other) const {
  if (format_ != other.format_) return 0;
  if (format_->overlap != nullptr) return format_->overlap(split_, other.split_);
  if (split_.name != other.split_.name || !fs::equivalent(split_.folder, other.split_.folder)) return 0;
  const int64_t count = std::ssize(format_->read({split_.folder, split_.name}, {}).labels);
  const auto [begin, end] = split_.range_in(count);
  const auto [other_begin, other_end] = other.split_.range_in(count);
  return std::max<int64_t>(std::min(end, other_end) - std::max(begin, other_begin), 0);
}

std::string held_out_split(const fs::path& folder, const std::string& split) {
  const std::string name = split.substr(0, split.find('['));
  if (name == "train" || SplitReader(folder, split).exists()) return split;
  const std::string other = (name == "test" ? "val" : "test") + split.substr(name.size());
  return SplitReader(folder, other).exists() ? other : split;
}

}  // namespace tachy::vision::detail
