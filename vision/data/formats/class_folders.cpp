// A folder per class, as for torchvision's ImageFolder: train/CLASS/image.jpg, and likewise test/ or val/.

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
#include <tachy/vision/data/formats/formats.h>
#include <tachy/vision/data/images/image.h>

namespace tachy::vision::formats {
namespace {

namespace fs = std::filesystem;

/// The image files of a split, none of which has been read.
struct ImageList {
  struct Entry {
    fs::path file;
    int64_t label;
  };

  std::vector<std::string> class_names;
  std::vector<Entry> images;
};

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// The folder of a split; an empty path if there is none.
fs::path split_folder(const fs::path& folder, SplitName split) {
  static const std::vector<std::string> kNames[] = {
      {"train", "training"}, {"test", "testing"}, {"val", "valid", "validation"}};
  const std::vector<std::string>& names = kNames[static_cast<int>(split)];
  for (const fs::path& entry : visible_entries(folder)) {
    if (std::ranges::count(names, lower_case(entry.filename())) > 0 && fs::is_directory(entry)) return entry;
  }
  return {};
}

/// The files below a folder, sorted into readable images and the rest.
struct FoundFiles {
  void add(const fs::path& file) {
    static const std::set<std::string> kReadable{".jpg", ".jpeg", ".png"};
    static const std::set<std::string> kOtherImages{".bmp",  ".gif",  ".webp", ".tif", ".tiff", ".heic",
                                                    ".heif", ".avif", ".jxl",  ".ppm", ".pgm"};
    static const std::set<std::string> kSystemFiles{"thumbs.db", "desktop.ini"};
    const std::string extension = lower_case(file.extension());
    if (kReadable.contains(extension)) return images.push_back(file);
    std::string start(4, 0);
    if (std::error_code error; fs::is_regular_file(file, error))
      std::ifstream(file, std::ios::binary).read(start.data(), 4);
    if (start.starts_with("\xFF\xD8\xFF") || start == "\x89PNG") return images.push_back(file);
    if (!kSystemFiles.contains(lower_case(file.filename())))
      (kOtherImages.contains(extension) ? unsupported : unknown).push_back(file);
  }

  void add_all(const fs::path& folder, int depth = 0) {
    if (depth > 16) refuse("{} is nested too deeply; is there a loop of symbolic links?", folder.string());
    for (const fs::path& entry : visible_entries(folder)) {
      std::error_code error;
      fs::is_directory(entry, error) ? add_all(entry, depth + 1) : add(entry);
    }
  }

  std::vector<fs::path> images;
  /// Images in unsupported formats, which are an error.
  std::vector<fs::path> unsupported;
  /// Files of unknown type, which are skipped with a warning.
  std::vector<fs::path> unknown;
};

/// Text for a message that counts the files and names the first few with each extension.
std::string describe_files(const std::vector<fs::path>& files, const char* noun, const fs::path& split) {
  constexpr size_t kMaxPerExtension = 5, kMaxNames = 50;
  std::map<std::string, size_t> counts;
  std::vector<std::string> names;
  for (const fs::path& file : files) {
    if (++counts[lower_case(file.extension())] <= kMaxPerExtension && names.size() < kMaxNames)
      names.push_back(file.lexically_relative(split));
  }
  if (names.size() < files.size()) names.push_back(fmt::format("and {} more", files.size() - names.size()));
  return fmt::format("{} {}{} in {} {} neither JPEG nor PNG ({})", files.size(), noun,
                     files.size() == 1 ? "" : "s", split.string(), files.size() == 1 ? "is" : "are",
                     fmt::join(names, ", "));
}

/// The names of the class folders in a split's folder; none if the path is empty.
std::set<std::string> classes_in(const fs::path& split) {
  std::set<std::string> names;
  for (const fs::path& entry : split.empty() ? std::vector<fs::path>() : visible_entries(split)) {
    if (fs::is_directory(entry)) names.insert(entry.filename());
  }
  return names;
}

fs::path existing_split_folder(const fs::path& folder, SplitName wanted) {
  fs::path split = split_folder(folder, wanted);
  if (!split.empty()) return split;
  if (wanted == SplitName::train) refuse("{} has no train folder", folder.string());
  const bool has_other =
      !split_folder(folder, wanted == SplitName::test ? SplitName::val : SplitName::test).empty();
  refuse("{} has no {} folder; give --eval-split {}", folder.string(),
         wanted == SplitName::test ? "test" : "val",
         !has_other                  ? "train[-10%:] with --train-split train[:90%], or --eval-split none"
         : wanted == SplitName::test ? "val"
                                     : "test");
}

bool holds_class_folders(const fs::path& folder) {
  return std::ranges::any_of(std::array{SplitName::train, SplitName::test, SplitName::val},
                             [&](SplitName split) { return !split_folder(folder, split).empty(); });
}

/// Whether the split has a folder for one of the training classes. An unlabelled test set has none.
bool has_labelled_split(const Split& split) {
  const std::set<std::string> known = classes_in(split_folder(split.folder, SplitName::train));
  return std::ranges::any_of(classes_in(split_folder(split.folder, split.name)),
                             [&](const std::string& name) { return known.empty() || known.contains(name); });
}

/// Lists the images in a split's range. The classes are those of the training split, followed by any that
/// only this split has.
ImageList list_images(const Split& wanted) {
  const bool train = wanted.name == SplitName::train;
  const fs::path split = existing_split_folder(wanted.folder, wanted.name);
  FoundFiles found;
  for (const fs::path& entry : visible_entries(split)) {
    if (!fs::is_directory(entry)) found.add(entry);
  }
  if (!found.images.empty()) {
    refuse("{} is not in a class folder{}", found.images.front().string(),
           train ? "" : "; if this split has no labels, name another --eval-split, or none");
  }
  const std::set<std::string> own = classes_in(split);
  std::set<std::string> known = classes_in(split_folder(wanted.folder, SplitName::train));
  if (known.empty()) known = own;

  ImageList list{{known.begin(), known.end()}, {}};
  std::map<std::string, int64_t> labels;
  for (const std::string& name : known) labels.emplace(name, labels.size());
  std::vector<std::string> empty;
  for (const std::string& name : own) {
    found.add_all(split / name);
    if (found.images.empty()) {
      empty.push_back(name);
      continue;
    }
    const int64_t label = labels.emplace(name, labels.size()).first->second;
    if (!known.contains(name)) list.class_names.push_back(name);
    for (fs::path& file : std::exchange(found.images, {})) list.images.push_back({std::move(file), label});
  }
  if (!found.unsupported.empty())
    refuse("{}; convert or remove them", describe_files(found.unsupported, "image", split));
  if (!found.unknown.empty())
    tachy::detail::warn_once(describe_files(found.unknown, "file", split) + ", and skipped");
  if (list.images.empty())
    refuse("{} must hold a folder of JPEG or PNG images for each class", split.string());
  if (train && own.size() - empty.size() == 1) {
    refuse("{} holds only the class '{}'; it needs a folder of images for each class", split.string(),
           list.class_names[list.images.front().label]);
  }
  if (train && !empty.empty())
    tachy::detail::warn_once(
        fmt::format("{} has no images of '{}'", split.string(), fmt::join(empty, "', '")));
  // A fixed shuffle, so that a range has images of every class. Stored runs depend on this order.
  RandomStream random(0);
  for (int64_t i = std::ssize(list.images); i-- > 1;)
    std::swap(list.images[i], list.images[random.integer(i + 1)]);
  const auto [begin, end] = wanted.nonempty_range_in(std::ssize(list.images));
  return {std::move(list.class_names), {list.images.begin() + begin, list.images.begin() + end}};
}

Samples read_images(const ImageList& list, const Preprocessing& preprocessing) {
  Samples samples{.shape = {}, .classes = std::ssize(list.class_names), .class_names = list.class_names};
  for (const auto& [file, label] : list.images) {
    detail::Image image =
        parse_file(file, [&](std::string_view bytes) { return detail::decode_image(bytes, preprocessing); });
    if (preprocessing.image_size > 0) image = detail::resize_and_crop(image, preprocessing.image_size);
    if (samples.pixels.empty()) {
      samples.shape = image.shape;
      const size_t bytes = list.images.size() * image.pixels.size();
      require_memory(static_cast<double>(bytes), "the images (a smaller image size takes less)");
      samples.pixels.reserve(bytes);
    }
    if (image.shape != samples.shape) {
      refuse("{} is {}x{} and {} is {}x{}; give an {}", file.string(), image.shape[2], image.shape[1],
             list.images.front().file.string(), samples.shape[2], samples.shape[1],
             tachy::detail::option_name("image_size"));
    }
    samples.pixels.insert(samples.pixels.end(), image.pixels.begin(), image.pixels.end());
    samples.labels.push_back(label);
  }
  return samples;
}

SplitSize class_folders_size(const Split& split, const Preprocessing& preprocessing) {
  const ImageList list = list_images(split);
  return {read_images({{}, {list.images.front()}}, preprocessing).shape, std::ssize(list.images),
          std::ssize(list.class_names)};
}

/// Counts the files that both splits list, following symbolic links to folders.
int64_t shared_files(const Split& a, const Split& b) {
  const auto real_paths = [](const Split& split) {
    std::set<fs::path> paths;
    for (const auto& [file, label] : list_images(split).images)
      paths.insert(fs::canonical(file.parent_path()) / file.filename());
    return paths;
  };
  const std::set<fs::path> in_b = real_paths(b);
  return std::ranges::count_if(real_paths(a), [&](const fs::path& path) { return in_b.contains(path); });
}

}  // namespace

Format class_folders_format() {
  const auto read = [](const Split& split, const Preprocessing& preprocessing) {
    return read_images(list_images(split), preprocessing);
  };
  return {"train folder of images by class",
          holds_class_folders,
          read,
          class_folders_size,
          has_labelled_split,
          shared_files};
}

}  // namespace tachy::vision::formats
