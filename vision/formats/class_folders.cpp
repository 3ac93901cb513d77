// train/CLASS/image.jpg, and the same under test/ or val/.

#include <algorithm>
#include <cctype>
#include <set>

#include <tachy/core/device.h>
#include <tachy/vision/formats/files.h>
#include <tachy/vision/formats/formats.h>

namespace tachy::vision::formats {
namespace {

namespace fs = std::filesystem;

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// Empty if there is none.
fs::path split_folder(const fs::path& folder, bool train) {
  const std::vector<fs::path> entries = visible_entries(folder);
  using Names = std::vector<std::string>;
  for (const std::string& name :
       train ? Names{"train", "training"} : Names{"test", "testing", "val", "valid", "validation"}) {
    for (const fs::path& entry : entries) {
      if (lower_case(entry.filename()) == name && fs::is_directory(entry)) return entry;
    }
  }
  return {};
}

std::set<std::string> classes_in(const fs::path& split) {
  std::set<std::string> names;
  for (const fs::path& entry : visible_entries(split)) {
    if (fs::is_directory(entry)) names.insert(entry.filename());
  }
  return names;
}

/// Pictures of kinds that cannot be read count too, so that they are refused and not silently left out.
void find_pictures(const fs::path& folder, std::vector<fs::path>& found, int depth = 0) {
  static const std::set<std::string> kEndings{".jpg", ".jpeg", ".jfif", ".png",  ".bmp", ".gif", ".webp",
                                              ".tif", ".tiff", ".heic", ".avif", ".ppm", ".pgm"};
  if (depth > 16) refuse("{} is nested too deeply; does a link lead in a circle?", folder.string());
  for (const fs::path& entry : visible_entries(folder)) {
    if (std::error_code error; fs::is_directory(entry, error)) {
      find_pictures(entry, found, depth + 1);
    } else if (kEndings.contains(lower_case(entry.extension()))) {
      found.push_back(entry);
    }
  }
}

}  // namespace

bool holds_class_folders(const fs::path& folder) {
  return !split_folder(folder, true).empty() || !split_folder(folder, false).empty();
}

Samples read_class_folders(const fs::path& folder, bool train, int64_t image_size) {
  const fs::path split = split_folder(folder, train);
  if (split.empty()) refuse("{} has no {} folder", folder.string(), train ? "train" : "test or val");
  const std::set<std::string> classes = classes_in(split);
  if (classes.empty()) refuse("{} must hold a folder of images for each class", split.string());
  if (const fs::path other = split_folder(folder, !train); !other.empty()) {
    std::vector<std::string> odd;
    const std::set<std::string> others = classes_in(other);
    std::ranges::set_symmetric_difference(classes, others, std::back_inserter(odd));
    if (!odd.empty() && !others.empty())
      refuse("the class '{}' is missing from {}", odd[0],
             (classes.contains(odd[0]) ? other : split).string());
  }

  Samples samples{.shape = {}, .classes = 0};
  std::vector<fs::path> files;
  for (const std::string& name : classes) {
    find_pictures(split / name, files);
    if (files.size() == samples.labels.size()) refuse("{} holds no JPEG or PNG", (split / name).string());
    samples.labels.resize(files.size(), samples.classes++);
  }
  for (const fs::path& file : files) {
    Image image = parse_file(file, decode_image);
    if (image_size > 0) image = fit_square(image, image_size);
    if (samples.pixels.empty()) {
      samples.shape = image.shape;
      require_memory(static_cast<double>(files.size() * image.pixels.size()),
                     "the images (a smaller --image-size takes less)");
      samples.pixels.reserve(files.size() * image.pixels.size());
    }
    if (image.shape != samples.shape) {
      refuse("{} is {}x{} and {} is {}x{}; give an --image-size", file.string(), image.shape[2],
             image.shape[1], files.front().string(), samples.shape[2], samples.shape[1]);
    }
    samples.pixels.insert(samples.pixels.end(), image.pixels.begin(), image.pixels.end());
  }
  return samples;
}

}  // namespace tachy::vision::formats
