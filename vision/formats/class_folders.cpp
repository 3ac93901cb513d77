// train/CLASS/image.jpg, and the same under test/ or val/.

#include <algorithm>
#include <cctype>
#include <fstream>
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

/// Empty if there is none. The test split falls back on the validation one.
fs::path split_folder(const fs::path& folder, Split split) {
  static const std::vector<std::string> kNames[] = {
      {"train", "training"}, {"test", "testing"}, {"val", "valid", "validation"}};
  const std::vector<std::string>& names = kNames[static_cast<int>(split)];
  for (const fs::path& entry : visible_entries(folder)) {
    if (std::ranges::count(names, lower_case(entry.filename())) > 0 && fs::is_directory(entry)) return entry;
  }
  return split == Split::test ? split_folder(folder, Split::val) : fs::path();
}

/// Pictures of kinds that cannot be read count too, so that they are refused and not silently left out.
bool is_picture(const fs::path& file) {
  static const std::set<std::string> kEndings{".jpg",  ".jpeg", ".png",  ".bmp",  ".gif", ".webp", ".tif",
                                              ".tiff", ".heic", ".heif", ".avif", ".jxl", ".ppm",  ".pgm"};
  if (kEndings.contains(lower_case(file.extension()))) return true;
  std::string start(4, 0);
  if (std::error_code error; fs::is_regular_file(file, error))
    std::ifstream(file, std::ios::binary).read(start.data(), 4);
  return start.starts_with("\xFF\xD8\xFF") || start == "\x89PNG";
}

std::set<std::string> classes_in(const fs::path& split) {
  std::set<std::string> names;
  for (const fs::path& entry : visible_entries(split)) {
    if (fs::is_directory(entry)) names.insert(entry.filename());
  }
  return names;
}

/// Labels are numbered within each split, so both must have the same classes. Training can do without a test
/// folder that has none of them, such as the unlabelled one of a competition.
void check_same_classes(const fs::path& split, const fs::path& other, bool train) {
  const std::set<std::string> classes = classes_in(split);
  const std::set<std::string> others = classes_in(other);
  std::vector<std::string> odd;
  std::ranges::set_symmetric_difference(classes, others, std::back_inserter(odd));
  if (odd.empty() || others.empty() || (train && odd.size() == classes.size() + others.size())) return;
  const bool plain = std::ranges::all_of(odd[0], [](unsigned char letter) { return letter < 128; });
  refuse("the class '{}' is missing from {}{}", odd[0], (classes.contains(odd[0]) ? other : split).string(),
         plain ? "" : ", or its accents are encoded differently there");
}

void find_pictures(const fs::path& folder, std::vector<fs::path>& found, int depth = 0) {
  if (depth > 16) refuse("{} is nested too deeply; does a link lead in a circle?", folder.string());
  for (const fs::path& entry : visible_entries(folder)) {
    if (std::error_code error; fs::is_directory(entry, error)) {
      find_pictures(entry, found, depth + 1);
    } else if (is_picture(entry)) {
      found.push_back(entry);
    }
  }
}

}  // namespace

bool holds_class_folders(const fs::path& folder) {
  return !split_folder(folder, Split::train).empty() || !split_folder(folder, Split::test).empty();
}

Samples read_class_folders(const fs::path& folder, Split wanted, int64_t image_size) {
  const bool train = wanted == Split::train;
  const fs::path split = split_folder(folder, wanted);
  if (split.empty())
    refuse("{} has no {}", folder.string(),
           train                  ? "train folder"
           : wanted == Split::val ? "val folder"
                                  : "test or val folder; name another --eval-split, or --eval-split none");
  for (const fs::path& entry : visible_entries(split)) {
    if (fs::is_directory(entry) || !is_picture(entry)) continue;
    refuse("{} is in no class's folder{}", entry.string(),
           train ? "" : "; if this split has no labels, name another --eval-split, or none");
  }
  const std::set<std::string> classes = classes_in(split);
  if (classes.empty()) refuse("{} must hold a folder of images for each class", split.string());
  if (const fs::path other = split_folder(folder, train ? Split::test : Split::train); !other.empty())
    check_same_classes(split, other, train);

  if (classes.size() == 1)
    refuse("{} holds only the class '{}'; it needs a folder for each class", split.string(),
           *classes.begin());

  Samples samples{.shape = {}, .names = {classes.begin(), classes.end()}};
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
