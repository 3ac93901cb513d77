#include <protozero/pbf_reader.hpp>

#include <bit>
#include <cstring>
#include <map>

#include <tachy/experiment/run/metrics_file.h>

#include "support/errors.h"
#include "support/files.h"

namespace tachy::testing {
namespace {

namespace fs = std::filesystem;
using Scalars = std::map<std::string, std::vector<std::pair<int64_t, float>>>;

/// An independent CRC-32C, computed a bit at a time.
uint32_t crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc & 1) != 0 ? (crc >> 1) ^ 0x82F63B78 : crc >> 1;
  }
  return ~crc;
}

/// Takes `size` bytes and their checksum from the front.
std::string_view take_checked(std::string_view& rest, size_t size) {
  REQUIRE(rest.size() >= size + 4);
  const std::string_view bytes = rest.substr(0, size);
  uint32_t stored = 0;
  std::memcpy(&stored, rest.data() + size, 4);
  CHECK(std::rotl(stored - 0xA282EAD8, 15) == crc32c(bytes));
  rest.remove_prefix(size + 4);
  return bytes;
}

struct Events {
  /// Opens the metrics after step `last`, and adds the rows of the steps up to `end`.
  void log(int last, int end) const {
    const experiment::detail::Columns columns{{"step", "updates", "train_seconds", "loss", "eval_score"},
                                              {"eval_score"}};
    experiment::detail::MetricsFile metrics(scratch.path(), columns, "id", last);
    for (int step = last + 1; step <= end; ++step)
      metrics.append(columns, {step, std::nullopt, 0.5 * step, 0.25 * step,
                               step % 2 == 0 ? std::optional(-1.0 * step) : std::nullopt});
  }

  std::vector<fs::path> files() const {
    std::vector<fs::path> paths;
    for (const auto& entry : fs::directory_iterator(scratch.path())) {
      if (entry.path().filename().string().starts_with("events.out.tfevents.")) paths.push_back(entry);
    }
    return paths;
  }

  void check_four_steps() const {
    REQUIRE(files().size() == 1);
    const std::string bytes = contents_of(files()[0]);
    Scalars scalars;
    std::vector<double> times;
    for (std::string_view rest = bytes; !rest.empty();) {
      uint64_t size = 0;
      std::memcpy(&size, take_checked(rest, 8).data(), 8);
      const std::string_view message = take_checked(rest, size);
      protozero::pbf_reader event(message.data(), message.size());
      REQUIRE(event.next(1));
      times.push_back(event.get_double());
      if (!event.next(2)) continue;
      const int64_t step = event.get_int64();
      CHECK(times.back() - times.front() == doctest::Approx(0.5 * step));
      REQUIRE(event.next(5));
      for (protozero::pbf_reader summary = event.get_message(); summary.next(1);) {
        protozero::pbf_reader value = summary.get_message();
        REQUIRE(value.next(1));
        const std::string tag = value.get_string();
        REQUIRE(value.next(2));
        scalars[tag].emplace_back(step, value.get_float());
      }
    }
    CHECK(scalars == Scalars{{"time/train_seconds", {{1, 0.5}, {2, 1}, {3, 1.5}, {4, 2}}},
                             {"train/loss", {{1, 0.25}, {2, 0.5}, {3, 0.75}, {4, 1}}},
                             {"eval/score", {{2, -2}, {4, -4}}}});
  }

  Scratch scratch;
};

TEST_CASE_FIXTURE(Events, "the event file has each cell of the metrics, at its step and training time") {
  CHECK(crc32c("123456789") == 0xE3069283);  // the standard's check value
  log(0, 4);
  check_four_steps();
}

TEST_CASE_FIXTURE(Events, "a resume leaves each step in the event file once") {
  log(0, 3);
  const fs::path first = files().at(0);
  SUBCASE("with a row past the checkpoint") {}
  SUBCASE("with a torn record") { fs::resize_file(first, fs::file_size(first) - 7); }
  SUBCASE("with rows past the new end") { log(3, 9); }
  SUBCASE("with no event file") { fs::remove(first); }
  SUBCASE("after a spreadsheet") {
    write_file(scratch / "metrics.csv",
               "\xEF\xBB\xBFstep;train_seconds;loss;eval_score\r\n1;0,5;0,25;\r\n\"2\";1;0,5;-2");
  }
  log(2, 4);
  check_four_steps();
}

}  // namespace
}  // namespace tachy::testing
