// TFRecord's framing around the protobuf messages Event and Summary.

#include <fcntl.h>
#include <isa-l/crc.h>
#include <protozero/pbf_writer.hpp>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/experiment/run/metrics_file.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".tachy";

// Protobuf field numbers of Event, and on the second line of Summary and Summary.Value.
constexpr uint32_t kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5;
constexpr uint32_t kValue = 1, kTag = 1, kSimpleValue = 2;

/// CRC-32C, masked as TFRecord specifies.
uint32_t masked_crc(std::string bytes) {
  const uint32_t crc =
      ~crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size()), ~0U);
  return std::rotr(crc, 15) + 0xA282EAD8;
}

/// The bytes of `value`, which are little-endian on every machine that tachy builds for.
std::string bytes_of(auto value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

/// One TFRecord that holds an Event. `fill` adds every field but the wall time.
template <class Fill>
std::string record(double time, const Fill& fill) {
  std::string bytes;
  protozero::pbf_writer event(bytes);
  event.add_double(kWallTime, time);
  fill(event);
  const std::string size = bytes_of(uint64_t{bytes.size()});
  return size + bytes_of(masked_crc(size)) + bytes + bytes_of(masked_crc(bytes));
}

double train_seconds(const Row& row) { return row.size() > 2 ? row[2].value_or(0) : 0; }

std::string tag_of(const std::string& column) {
  if (column == "train_seconds") return "time/train_seconds";
  return column.starts_with("eval_") ? "eval/" + column.substr(5) : "train/" + column;
}

}  // namespace

EventFile::EventFile(const fs::path& folder, const std::vector<std::string>& columns,
                     const std::vector<Row>& rows)
    : tags_(columns.size()) {
  std::transform(columns.begin() + 1, columns.end(), tags_.begin() + 1, tag_of);
  const double now =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  start_ = now - (rows.empty() ? 0 : train_seconds(rows.back()));

  std::string bytes = record(start_, [](auto& event) { event.add_string(kFileVersion, "brain.Event:2"); });
  for (const Row& row : rows) bytes += record_of(row);

  // Rewrite the file in place, and not by a rename: a TensorBoard that is watching keeps the file and its
  // offset in it. A row's record has the same size each time, so that offset stays at the start of one.
  const std::vector<fs::path> earlier = all_in(folder);
  path_ = earlier.empty() ? folder / fmt::format("{}{:.0f}{}", kPrefix, now, kSuffix) : earlier.back();
  for (size_t i = 0; i + 1 < earlier.size(); ++i) fs::remove(earlier[i]);
  file_ = tachy::detail::Descriptor(path_, O_WRONLY | O_CREAT);
  if (!file_) tachy::detail::fail_to_write(path_);
  tachy::detail::write_fully(file_.number(), bytes, path_);
  if (::ftruncate(file_.number(), std::ssize(bytes)) != 0) tachy::detail::fail_to_write(path_);
}

void EventFile::append(const Row& row) const {
  tachy::detail::write_fully(file_.number(), record_of(row), path_);
}

std::vector<fs::path> EventFile::all_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPrefix) && name.ends_with(kSuffix)) paths.push_back(entry);
  }
  return paths;
}

std::string EventFile::record_of(const Row& row) const {
  return record(start_ + train_seconds(row), [&](protozero::pbf_writer& event) {
    event.add_int64(kStep, static_cast<int64_t>(row.front().value_or(0)));
    protozero::pbf_writer summary(event, kSummary);
    for (size_t i = 1; i < std::min(row.size(), tags_.size()); ++i) {
      if (!row[i]) continue;
      protozero::pbf_writer value(summary, kValue);
      value.add_string(kTag, tags_[i]);
      value.add_float(kSimpleValue, static_cast<float>(*row[i]));
    }
  });
}

}  // namespace tachy::experiment::detail
