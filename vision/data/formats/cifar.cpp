// CIFAR-10 and CIFAR-100, as records of a label (after a coarse one, for CIFAR-100) and the pixels, or
// pickled.

#include <optional>

#include <tachy/vision/data/formats/files.h>
#include <tachy/vision/data/formats/formats.h>
#include <tachy/vision/data/formats/pickle.h>

namespace tachy::vision::formats {
namespace {

namespace fs = std::filesystem;

constexpr size_t kImageBytes = size_t{3} * 32 * 32;

struct Edition {
  std::vector<std::string> files(bool train) const {
    if (classes == 100) return {(train ? "train" : "test") + ending};
    if (!train) return {"test_batch" + ending};
    std::vector<std::string> names;
    for (int i = 1; i <= 5; ++i) names.push_back(fmt::format("data_batch_{}{}", i, ending));
    return names;
  }

  int64_t classes;
  /// ".bin", or nothing for the pickled form.
  std::string ending;
};

std::optional<Edition> edition_in(const fs::path& folder) {
  for (const Edition& edition :
       {Edition{10, ".bin"}, Edition{100, ".bin"}, Edition{10, ""}, Edition{100, ""}}) {
    for (const bool train : {true, false}) {
      if (fs::is_regular_file(folder / edition.files(train).front())) return edition;
    }
  }
  return std::nullopt;
}

void add_label(int64_t label, Samples& samples) {
  if (label < 0 || label >= samples.classes)
    refuse("the label {} is out of range for {} classes", label, samples.classes);
  samples.labels.push_back(label);
}

}  // namespace

void parse_cifar_binary(std::string_view bytes, Samples& samples) {
  const size_t label_bytes = samples.classes == 100 ? 2 : 1;
  const size_t record = label_bytes + kImageBytes;
  if (bytes.empty() || bytes.size() % record != 0)
    refuse("it is cut short: {} bytes are not whole records of {}", bytes.size(), record);
  for (; !bytes.empty(); bytes.remove_prefix(record)) {
    add_label(static_cast<uint8_t>(bytes[label_bytes - 1]), samples);
    samples.pixels.insert(samples.pixels.end(), bytes.begin() + label_bytes, bytes.begin() + record);
  }
}

void parse_cifar_pickle(std::string_view bytes, Samples& samples) {
  const Pickle pickle(bytes);
  const Pickle::Node& labels = pickle.entry(pickle.root(), samples.classes == 100 ? "fine_labels" : "labels");
  // The state of a NumPy array is its version, shape, type, whether it is in Fortran's order, and its bytes.
  const Pickle::Node& state = pickle.item(pickle.entry(pickle.root(), "data"), 2);
  const std::string_view pixels = pickle.item(state, 4).text;
  const size_t count = labels.items.size();
  if (count == 0 || pixels.size() != count * kImageBytes || pickle.item(state, 3).integer != 0 ||
      pickle.item(pickle.item(state, 1), 1).integer != kImageBytes) {
    refuse("its data is not a row of {} bytes for each of its {} labels", kImageBytes, count);
  }
  for (size_t i = 0; i < count; ++i) {
    if (pickle.item(labels, i).kind != Pickle::Node::Kind::integer)
      refuse("its labels are not a list of integers");
    add_label(pickle.item(labels, i).integer, samples);
  }
  samples.pixels.insert(samples.pixels.end(), pixels.begin(), pixels.end());
}

bool holds_cifar(const fs::path& folder) { return edition_in(folder).has_value(); }

Extent cifar_extent(const fs::path& folder, bool train) {
  const Edition edition = edition_in(folder).value();
  Extent extent{{3, 32, 32}, 0, edition.classes};
  for (const std::string& name : edition.files(train)) {
    if (fs::is_regular_file(folder / name))
      extent.count += static_cast<int64_t>(fs::file_size(folder / name) / kImageBytes);
  }
  return extent;
}

Samples read_cifar(const fs::path& folder, bool train) {
  const Edition edition = edition_in(folder).value();
  Samples samples{{3, 32, 32}, edition.classes};
  const auto parse = edition.ending.empty() ? parse_cifar_pickle : parse_cifar_binary;
  for (const std::string& name : edition.files(train))
    parse_file(folder / name, [&](std::string_view bytes) { parse(bytes, samples); });
  return samples;
}

}  // namespace tachy::vision::formats
