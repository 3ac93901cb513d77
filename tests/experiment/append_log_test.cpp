// A run writes the rows of an AppendLog once, to pieces beside its checkpoint.

#include <deque>

#include <tachy/experiment/append_log.h>
#include <tachy/experiment/run.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

namespace fs = std::filesystem;
using experiment::AppendLog;

constexpr int64_t kTapeWidth = 8192;
constexpr int64_t kTapeRowBytes = kTapeWidth * sizeof(float);

/// Keeps the latest 40 rows, each filled with the number of its step plus `offset`.
struct Tape : experiment::Trainer {
  Tape() : Trainer({}) {
    add_counter("steps", count);
    add_hooks("tape.", experiment::Role::experience,
              {[this] {
                 std::vector<Tensor> parts{zeros({0, kTapeWidth})};
                 parts.insert(parts.end(), rows.begin(), rows.end());
                 return AppendLog(count - std::ssize(rows), parts).named("rows");
               },
               [this](const NamedTensors& saved) {
                 const AppendLog log(saved, "rows");
                 rows.clear();
                 for (int64_t i = log.first(); i < log.end(); ++i)
                   log.copy_to(rows.emplace_back(zeros({1, kTapeWidth})), i);
               },
               [](const NamedTensors& saved) { AppendLog(saved, "rows").shape(); }});
  }

  void step() override {
    rows.push_back(full({1, kTapeWidth}, offset + static_cast<double>(count++)));
    if (rows.size() > 40) rows.pop_front();
  }
  int64_t steps() const override { return count; }
  int64_t updates() const override { return 0; }

  experiment::Job job(int64_t last, int64_t checkpoint_every = 10) {
    return {.trainer = *this,
            .options = {.steps = last, .checkpoint_every = checkpoint_every},
            .config = "seed = 0\n"};
  }

  int64_t count = 0;
  double offset = 0;
  std::deque<Tensor> rows;
};

struct TapeRun {
  /// Checks that the checkpoint in `where` has the rows of the steps before `end`.
  static void check_rows(const fs::path& where, int64_t end, double offset = 0) {
    Tape loaded;
    loaded.load_checkpoint(where / "checkpoint.safetensors");
    REQUIRE(loaded.count == end);
    REQUIRE(std::ssize(loaded.rows) == std::min<int64_t>(end, 40));
    for (int64_t i = end - std::ssize(loaded.rows); const Tensor& row : loaded.rows)
      CHECK(all(row == offset + static_cast<double>(i++)).item<bool>());
  }

  std::vector<fs::path> pieces() const {
    std::vector<fs::path> paths(fs::directory_iterator(folder / "experience.tachy"), {});
    std::ranges::sort(paths);
    return paths;
  }

  Scratch scratch;
  fs::path folder = scratch / "run";
  experiment::Launch launch{.folder = folder, .quiet = true};
  Tape tape;
};

int64_t bytes_written_so_far() {
  const std::string counts = contents_of("/proc/self/io");
  return std::stoll(counts.substr(counts.find("wchar:") + 6));
}

TEST_CASE("a log is the same rows however it is cut") {
  const Tensor all_rows = reshape(arange(20, DType::float32), {10, 2});
  const NamedTensors state = AppendLog(95, split(all_rows, {3, 0, 6, 1}, 0)).named("x");
  CHECK(state.size() == 4);
  check_close(state.at("x[104:]"), {18, 19}, 0);
  CHECK(AppendLog::names_in(state) == std::vector<std::string>{"x"});
  const AppendLog log(state, "x");
  CHECK(log.shape() == all_rows.shape());
  for (int64_t first = 0; first <= 10; ++first) {
    for (int64_t end = first; end <= 10; ++end) {
      const Tensor copy = zeros({end - first, 2});
      log.copy_to(copy, 95 + first);
      CHECK(copy.to_vector<float>() == slice(all_rows, 0, first, end).to_vector<float>());
    }
  }
  CHECK_ERROR(log.rows(94, 96), "lacks the rows 94 to 96");
  NamedTensors broken = state;
  broken["x[104:]"] = zeros({1, 3});
  CHECK_ERROR(AppendLog(broken, "x"), "in the tensor 'x', the rows from 104 on have another shape");
  broken.erase("x[98:]");
  CHECK_ERROR(AppendLog(broken, "x"), "row 104 follows row 97");
}

TEST_CASE_FIXTURE(TapeRun, "a small log stays in the checkpoint") {
  start_run(tape.job(31), launch);
  CHECK(!fs::exists(folder / "experience.tachy"));
  check_rows(folder, 31);
}

TEST_CASE_FIXTURE(TapeRun, "after a wrap and a resume, a run writes only new rows, and keeps few old ones") {
  start_run(tape.job(50), launch);
  Tape second;
  const int64_t before = bytes_written_so_far();
  experiment::SavedRun(folder).resume(second.job(98, 8), launch);
  CHECK(bytes_written_so_far() - before < (48 + 8) * kTapeRowBytes);
  check_rows(folder, 98);
  auto stored = static_cast<int64_t>(fs::file_size(folder / "checkpoint.safetensors"));
  for (const fs::path& piece : pieces()) stored += static_cast<int64_t>(fs::file_size(piece));
  CHECK(stored < 44 * kTapeRowBytes);

  // The checkpoint's own tensors do not depend on the earlier ones, and save_checkpoint() needs no pieces.
  start_run(tape.job(98, 0), {.folder = scratch / "once", .quiet = true});
  CHECK(identical(load_safetensors(folder / "checkpoint.safetensors").tensors,
                  load_safetensors(scratch / "once/checkpoint.safetensors").tensors));
  second.save_checkpoint(scratch / "alone/checkpoint.safetensors");
  check_rows(scratch / "alone", 98);
}

TEST_CASE_FIXTURE(TapeRun, "a piece that is damaged, exchanged or missing is named") {
  start_run(tape.job(50), launch);
  const fs::path piece = pieces().at(1);
  const std::string name = "run/experience.tachy/" + piece.filename().string();
  std::string bytes = contents_of(piece);
  bytes.back() ^= 1;
  write_file(piece, bytes);
  CHECK_ERROR(experiment::SavedRun{folder}, name + ": it is damaged");
  write_file(piece, contents_of(pieces().at(0)));
  CHECK_ERROR(experiment::SavedRun{folder}, name + " holds another piece");
  fs::remove(piece);
  CHECK_ERROR(experiment::SavedRun{folder}, name + " is missing");
}

TEST_CASE_FIXTURE(TapeRun, "a run writes again the rows that were deleted or loaded under it") {
  experiment::Job job = tape.job(60);
  double offset = 0;
  std::function<void()> meddle = [&] { fs::remove(pieces().at(2)); };
  SUBCASE("deleted") {}
  SUBCASE("loaded") {
    meddle = [&] {
      Tape other;
      tape.offset = other.offset = offset = 0.5;
      other.learn(55);
      tape.load_state(other.state());
    };
  }
  job.after_step = [&] {
    if (tape.count == 55) meddle();
    return true;
  };
  start_run(job, launch);
  check_rows(folder, 60, offset);
}

TEST_CASE_FIXTURE(TapeRun, "a NaN in a new row leaves the last checkpoint, and no piece but its own") {
  experiment::Job job = tape.job(60);
  std::vector<fs::path> before;
  job.after_step = [&] {
    if (tape.count == 51) before = pieces();
    tape.offset = tape.count == 57 ? NAN : 0;
    return true;
  };
  CHECK_ERROR(start_run(job, launch), "step 60: 'tape.rows[57:]' holds NaN");
  CHECK(pieces() == before);
  check_rows(folder, 50);
}

TEST_CASE_FIXTURE(TapeRun, "pieces follow their run when it is renamed or replaced, and other files stay") {
  write_file(folder / "experience.tachy/mine.safetensors", "mine");
  experiment::Job job = tape.job(60);
  job.after_step = [&] {
    if (tape.count == 45) fs::rename(folder, scratch / "moved");
    return true;
  };
  start_run(job, launch);
  launch.folder = folder = scratch / "moved";
  check_rows(folder, 60);

  Tape second;
  second.offset = 0.5;
  launch.overwrite = true;
  launch.stop_after = 45;
  start_run(second.job(50), launch);
  check_rows(folder, 45, 0.5);
  check_rows(folder / "replaced.tachy", 60);

  Tape third;
  start_run(third.job(5), launch);
  CHECK(!fs::exists(folder / "replaced.tachy"));
  CHECK(!fs::exists(folder / "replaced-later.tachy"));
  CHECK(pieces() == std::vector{folder / "experience.tachy/mine.safetensors"});
}

}  // namespace
}  // namespace tachy::testing
