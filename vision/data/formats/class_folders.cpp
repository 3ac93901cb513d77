// train/CLASS/image.jpg, and the same under test/ or val/.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <map>
#include <set>
#include <utility>

#include <tachy/core/detail/names.h>
#include <tachy/core/device.h>
#include <tachy/core/random_stream.h>
#include <tachy/vision/data/formats/files.h>
#include <tachy/vision/data/formats/formats.h>

namespace tachy::vision::formats {
namespace {

namespace fs = std::filesystem;

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// Empty if there is none.
fs::path split_folder(const fs::path& folder, Split split) {
  static const std::vector<std::string> kNames[] = {
      {"train", "training"}, {"test", "testing"}, {"val", "valid", "validation"}};
  const std::vector<std::string>& names = kNames[static_cast<int>(split)];
  for (const fs::path& entry : visible_entries(folder)) {
    if (std::ranges::count(names, lower_case(entry.filename())) > 0 && fs::is_directory(entry)) return entry;
  }
  return {};
}

/// The files below a folder, by what becomes of them.
struct FoundFiles {
  void add(const fs::path& file) {
    static const std::set<std::string> kReadable{".jpg", ".jpeg", ".png"};
    static const std::set<std::string> kOtherPictures{".bmp",  ".gif",  ".webp", ".tif", ".tiff", ".heic",
                                                      ".heif", ".avif", ".jxl",  ".ppm", ".pgm"};
    static const std::set<std::string> kSystemFiles{"thumbs.db", "desktop.ini"};
    const std::string ending = lower_case(file.extension());
    if (kReadable.contains(ending)) return pictures.push_back(file);
    std::string start(4, 0);
    if (std::error_code error; fs::is_regular_file(file, error))
      std::ifstream(file, std::ios::binary).read(start.data(), 4);
    if (start.starts_with("\xFF\xD8\xFF") || start == "\x89PNG") return pictures.push_back(file);
    if (!kSystemFiles.contains(lower_case(file.filename())))
      (kOtherPictures.contains(ending) ? unreadable : unknown).push_back(file);
  }

  void add_all(const fs::path& folder, int depth = 0) {
    if (depth > 16) refuse("{} is nested too deeply; does a link lead in a circle?", folder.string());
    for (const fs::path& entry : visible_entries(folder)) {
      std::error_code error;
      fs::is_directory(entry, error) ? add_all(entry, depth + 1) : add(entry);
    }
  }

  std::vector<fs::path> pictures;
  /// Pictures of other formats.
  std::vector<fs::path> unreadable;
  /// Any of these may be a picture too.
  std::vector<fs::path> unknown;
};

/// A clause that counts the files, and names the first few of each ending.
std::string count_and_name(const std::vector<fs::path>& files, const char* noun, const fs::path& split) {
  constexpr size_t kNamesOfEach = 5, kMostEndings = 10;
  std::map<std::string, std::vector<std::string>> by_ending;
  for (const fs::path& file : files)
    by_ending[lower_case(file.extension())].push_back(file.lexically_relative(split));
  std::vector<std::string> parts;
  size_t named = 0;
  for (const auto& [ending, names] : by_ending) {
    if (parts.size() == kMostEndings) break;
    const size_t shown = std::min(names.size(), kNamesOfEach);
    parts.push_back(fmt::format("{}", fmt::join(std::span(names).first(shown), ", ")));
    if (shown < names.size())
      parts.back() +=
          fmt::format(" and {} more {}", names.size() - shown, ending.empty() ? "without an ending" : ending);
    named += names.size();
  }
  if (named < files.size()) parts.push_back(fmt::format("and {} with other endings", files.size() - named));
  return fmt::format("{} {}{} in {} {} neither JPEG nor PNG ({})", files.size(), noun,
                     files.size() == 1 ? "" : "s", split.string(), files.size() == 1 ? "is" : "are",
                     fmt::join(parts, "; "));
}

/// None for an empty path.
std::set<std::string> classes_in(const fs::path& split) {
  std::set<std::string> names;
  for (const fs::path& entry : split.empty() ? std::vector<fs::path>() : visible_entries(split)) {
    if (fs::is_directory(entry)) names.insert(entry.filename());
  }
  return names;
}

/// Stored runs depend on the order.
void mix(std::vector<Listing::Picture>& pictures) {
  RandomStream random(0);
  for (int64_t i = std::ssize(pictures); i-- > 1;) std::swap(pictures[i], pictures[random.integer(i + 1)]);
}

fs::path existing_split_folder(const fs::path& folder, Split wanted) {
  fs::path split = split_folder(folder, wanted);
  if (!split.empty()) return split;
  if (wanted == Split::train) refuse("{} has no train folder", folder.string());
  const bool has_other = !split_folder(folder, wanted == Split::test ? Split::val : Split::test).empty();
  refuse("{} has no {} folder; give --eval-split {}", folder.string(), wanted == Split::test ? "test" : "val",
         !has_other              ? "train[-10%:] with --train-split train[:90%], or --eval-split none"
         : wanted == Split::test ? "val"
                                 : "test");
}

}  // namespace

bool holds_class_folders(const fs::path& folder) {
  return std::ranges::any_of(std::array{Split::train, Split::test, Split::val},
                             [&](Split split) { return !split_folder(folder, split).empty(); });
}

bool has_labelled_split(const fs::path& folder, Split split) {
  const std::set<std::string> known = classes_in(split_folder(folder, Split::train));
  return std::ranges::any_of(classes_in(split_folder(folder, split)),
                             [&](const std::string& name) { return known.empty() || known.contains(name); });
}

Listing list_class_folders(const fs::path& folder, Split wanted) {
  const bool train = wanted == Split::train;
  const fs::path split = existing_split_folder(folder, wanted);
  FoundFiles found;
  for (const fs::path& entry : visible_entries(split)) {
    if (!fs::is_directory(entry)) found.add(entry);
  }
  if (!found.pictures.empty()) {
    refuse("{} is in no class's folder{}", found.pictures.front().string(),
           train ? "" : "; if this split has no labels, name another --eval-split, or none");
  }
  const std::set<std::string> own = classes_in(split);
  std::set<std::string> known = classes_in(split_folder(folder, Split::train));
  if (known.empty()) known = own;

  Listing listing{{known.begin(), known.end()}, {}};
  std::vector<std::string> empty;
  for (const std::string& name : own) {
    found.add_all(split / name);
    if (found.pictures.empty()) {
      empty.push_back(name);
      continue;
    }
    const auto sorted_end = listing.names.begin() + std::ssize(known);
    const int64_t label = known.contains(name) ? std::lower_bound(listing.names.begin(), sorted_end, name) -
                                                     listing.names.begin()
                                               : std::ssize(listing.names);
    if (!known.contains(name)) listing.names.push_back(name);
    for (fs::path& file : std::exchange(found.pictures, {}))
      listing.pictures.push_back({std::move(file), label});
  }
  if (!found.unreadable.empty())
    refuse("{}; convert or remove them", count_and_name(found.unreadable, "picture", split));
  if (!found.unknown.empty())
    tachy::detail::warn_once(count_and_name(found.unknown, "file", split) + ", and left out");
  if (listing.pictures.empty())
    refuse("{} must hold a folder of JPEG or PNG images for each class", split.string());
  if (train && own.size() - empty.size() == 1) {
    refuse("{} holds only the class '{}'; it needs a folder of images for each class", split.string(),
           listing.names[listing.pictures.front().label]);
  }
  if (train && !empty.empty())
    tachy::detail::warn_once(
        fmt::format("{} has no pictures of '{}'", split.string(), fmt::join(empty, "', '")));
  mix(listing.pictures);
  return listing;
}

Samples read_pictures(const Listing& listing, const Preprocessing& preprocessing) {
  Samples samples{.shape = {}, .classes = std::ssize(listing.names), .names = listing.names};
  for (const auto& [file, label] : listing.pictures) {
    Image image =
        parse_file(file, [&](std::string_view bytes) { return decode_image(bytes, preprocessing); });
    if (preprocessing.image_size > 0) image = fit_square(image, preprocessing.image_size);
    if (samples.pixels.empty()) {
      samples.shape = image.shape;
      const size_t bytes = listing.pictures.size() * image.pixels.size();
      require_memory(static_cast<double>(bytes), "the images (a smaller image size takes less)");
      samples.pixels.reserve(bytes);
    }
    if (image.shape != samples.shape) {
      refuse("{} is {}x{} and {} is {}x{}; give an {}", file.string(), image.shape[2], image.shape[1],
             listing.pictures.front().file.string(), samples.shape[2], samples.shape[1],
             tachy::detail::option_name("image_size"));
    }
    samples.pixels.insert(samples.pixels.end(), image.pixels.begin(), image.pixels.end());
    samples.labels.push_back(label);
  }
  return samples;
}

}  // namespace tachy::vision::formats
