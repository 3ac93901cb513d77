// A run's best model, and the columns of metrics.csv that appear while it runs.

#include <tachy/experiment/report.h>
#include <tachy/experiment/run.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

namespace fs = std::filesystem;

/// Its weight is its step, at which it scores as `marks` says. From step 4 on it also has a late metric, and
/// at step 5 a second score.
struct Pupil : experiment::Trainer {
  Pupil() : Trainer({"early"}), weight(add_tensor("weight", experiment::Role::weights, zeros({}))) {}

  void step() override {
    if (steps() == fails_after) throw Error("it broke");
    weight.assign(weight + 1);
    metrics_.add("early", 1);
    if (steps() >= 4) metrics_.record("late", weight.item<double>());
  }
  int64_t steps() const override { return weight.item<int64_t>(); }
  int64_t updates() const override { return 0; }

  experiment::Job job() {
    return {.trainer = *this,
            .options = {.steps = 7, .eval_every = eval_every, .checkpoint_every = 3, .log_every = 5},
            .config = "seed = 0\n",
            .score_names = {"mark", "extra"},
            .evaluate =
                [this](const std::function<bool()>&) {
                  const double mark = marks.at(steps() - 1);
                  return steps() == 5 ? std::vector{mark, 0.25} : std::vector{mark};
                },
            .best_score = "mark",
            .optional_scores = 1};
  }

  Tensor weight;
  std::vector<double> marks{-3, -0.1, NAN, 2, 123456789.5, 123456789.5, 1};
  int64_t eval_every = 1;
  int64_t fails_after = -1;
};

struct PupilRun {
  void resume(Pupil& again, int64_t stop_after = 0) const {
    experiment::SavedRun(folder).resume(again.job(), {folder, stop_after, true});
  }

  double best_step() const {
    return load_safetensors(folder / "best_model.safetensors").tensors.at("weight").item<double>();
  }

  /// metrics.csv without updates and train_seconds.
  std::string table() const {
    std::istringstream lines(contents_of(folder / "metrics.csv"));
    std::string text;
    for (std::string line; std::getline(lines, line);) {
      const size_t first = line.find(',');
      text += line.erase(first, line.find(',', line.find(',', first + 1) + 1) - first) + '\n';
    }
    return text;
  }

  void check_whole() const {
    CHECK(table() ==
          "step,early,late,eval_mark,eval_extra\n1,1,,-3,\n2,1,,-0.1,\n3,1,,NaN,\n4,1,4,2,\n"
          "5,1,5,1.234568e+08,0.25\n6,1,6,1.234568e+08,\n7,1,7,1,\n");
    CHECK(best_step() == 5);
    CHECK(std::distance(fs::directory_iterator(folder), {}) == 8);
  }

  Scratch scratch;
  fs::path folder = scratch / "run";
  experiment::Launch launch{.folder = folder, .quiet = true};
  Pupil pupil;
};

TEST_CASE("the best model and late columns are the same wherever a run was broken off") {
  for (int64_t step = 1; step <= 7; ++step) {
    for (const bool has_checkpoint : {true, false}) {
      CAPTURE(step);
      PupilRun run;
      (has_checkpoint ? run.launch.stop_after : run.pupil.fails_after) = step;
      if (has_checkpoint || step == 7) {
        start_run(run.pupil.job(), run.launch);
      } else {
        CHECK_ERROR(start_run(run.pupil.job(), run.launch), "it broke");
      }
      CHECK(run.best_step() == std::array{1, 2, 2, 4, 5, 5, 5}[step - 1]);
      CHECK(run.table().starts_with("step,early,eval_mark\n") == (step < 4));
      Pupil again;
      run.resume(again);
      run.check_whole();
    }
  }
}

TEST_CASE_FIXTURE(PupilRun, "the steps that a resume undoes leave neither a best model nor a column") {
  pupil.fails_after = 5;
  CHECK_ERROR(start_run(pupil.job(), launch), "it broke");
  Pupil again;
  again.marks[3] = -1;
  resume(again, 4);
  CHECK(best_step() == 2);
  CHECK(table() == "step,early,late,eval_mark\n1,1,,-3\n2,1,,-0.1\n3,1,,NaN\n4,1,4,-1\n");
}

TEST_CASE_FIXTURE(PupilRun, "a checkpoint holds a late metric that no row has yet") {
  Pupil again;
  pupil.eval_every = again.eval_every = 0;
  launch.stop_after = 4;
  start_run(pupil.job(), launch);
  CHECK(!fs::exists(folder / "best_model.safetensors"));
  resume(again);
  CHECK(table() == "step,early,late,eval_mark\n5,1,4.5,\n7,1,6.5,1\n");

  // A report takes runs with the column and without it.
  Pupil brief;
  start_run(brief.job(), {scratch / "brief", 2, true});
  check_mentions(experiment::Report({folder, scratch / "brief"}, {.metric = "late"}).table(), "6.5");
}

TEST_CASE_FIXTURE(PupilRun, "a metric may be declared during a run") {
  experiment::Job job = pupil.job();
  job.after_step = [&] {
    if (pupil.steps() == 6) pupil.metrics().declare("mine");
    if (pupil.steps() == 7) pupil.metrics().add("mine", 9);
    return true;
  };
  start_run(job, launch);
  CHECK(table().starts_with("step,early,mine,late,eval_mark,eval_extra\n1,1,,,-3,\n"));
  CHECK(table().ends_with("\n7,1,9,7,1,\n"));
}

TEST_CASE_FIXTURE(PupilRun, "a best model goes with its run, and the user's own file of that name stays") {
  start_run(pupil.job(), launch);
  launch.overwrite = true;
  Pupil worse;
  worse.marks = {0, 0, 1, 0, 0, 0, 0};
  start_run(worse.job(), launch);
  CHECK(best_step() == 3);

  fs::create_directory(scratch / "kept");
  fs::copy(folder / "best_model.safetensors", scratch / "kept");
  CHECK_ERROR(start_run(Pupil().job(), {scratch / "kept"}), "holds a best_model.safetensors");

  worse.save_model(folder / "best_model.safetensors");
  Pupil unevaluated;
  experiment::Job job = unevaluated.job();
  job.evaluate = nullptr;
  start_run(job, launch);
  CHECK(best_step() == 7);
  fs::rename(folder / "best_model.safetensors", scratch / "kept/best_model.safetensors");
  launch.folder = folder = scratch / "kept";
  start_run(Pupil().job(), launch);
  CHECK(best_step() == 7);
}

}  // namespace
}  // namespace tachy::testing
