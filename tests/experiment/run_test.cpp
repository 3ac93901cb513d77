#include <nlohmann/json.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include <tachy/experiment/report.h>
#include <tachy/experiment/run.h>
#include <tachy/experiment/run/run_store.h>
#include <tachy/experiment/sweep.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

using namespace experiment;

/// A trainer whose one weight is the number of steps taken.
struct Counter : Trainer {
  Counter() : Trainer({"count", "=never, \"ever\""}) {}

  void step() override {
    weight.assign(weight + 1);
    metrics_.add("count", weight.item<double>());
    if (after_step) after_step();
  }
  int64_t steps() const override { return weight[0].item<int64_t>(); }
  int64_t updates() const override { return 2 * steps(); }
  NamedTensors state() const override {
    return {{"weight", weight}, {"other", other}, {"metrics", metrics_.state()}};
  }
  void load_state(const NamedTensors& values) override {
    weight.assign(values.at("weight"));
    metrics_.load_state(values.at("metrics"));
  }
  TensorFile model() const override { return {{{"weight", weight}}}; }

  Job job() {
    return {*this,
            {.steps = 25, .eval_every = 15, .checkpoint_every = 10, .log_every = 10},
            "steps = 25\n",
            {"score"},
            [this](const std::function<bool()>& interrupted) {
              if (in_evaluation) in_evaluation();
              return interrupted() ? std::vector<double>() : std::vector{0.5 * steps()};
            }};
  }

  Tensor weight = zeros({1});
  Tensor other = zeros({});
  std::function<void()> after_step;
  std::function<void()> in_evaluation;
};

struct Fixture {
  Summary resume() const {
    Counter fresh;
    return SavedRun(launch.folder).resume(fresh.job(), {.folder = launch.folder, .quiet = true});
  }

  /// metrics.csv without its third column, train_seconds.
  std::string metrics() const {
    std::istringstream lines(contents_of(launch.folder / "metrics.csv"));
    std::string text;
    for (std::string line; std::getline(lines, line);) {
      const size_t first = line.find(',', line.find(',') + 1);
      text += line.erase(first, line.find(',', first + 1) - first) + '\n';
    }
    return text;
  }

  void check_whole_run() const {
    CHECK(metrics() ==
          "step,updates,count,\"'=never, \"\"ever\"\"\",eval_score\n"
          "10,20,5.5,,\n15,30,13,,7.5\n20,40,18,,\n25,50,23,,12.5\n");
    const auto summary = nlohmann::json::parse(contents_of(launch.folder / "summary.json"));
    CHECK(summary["steps"] == 25);
    CHECK(summary["updates"] == 50);
    CHECK(summary["eval"]["score"] == 12.5);
    const std::map<std::string, double> seconds = summary["seconds"];
    CHECK(seconds.at("total") ==
          doctest::Approx(seconds.at("train") + seconds.at("eval") + seconds.at("other")));
    check_close(load_safetensors(launch.folder / "model.safetensors").tensors.at("weight"), {25});
  }

  Scratch scratch;
  Launch launch{.folder = scratch / "a/run", .quiet = true};
  Counter counter;
};

TEST_CASE_FIXTURE(Fixture, "a run fills its folder, and resuming a finished one changes nothing") {
  CHECK(start_run(counter.job(), launch).finished);
  check_whole_run();
  std::filesystem::remove(launch.folder / "model.safetensors");
  CHECK(resume().finished);
  check_whole_run();
}

TEST_CASE("a run that stops at any step resumes to the same rows") {
  for (int64_t step = 1; step < 25; ++step) {
    Fixture f;
    f.launch.stop_after = step;
    const Summary stopped = start_run(f.counter.job(), f.launch);
    CHECK((stopped.steps == step && !stopped.finished));
    CHECK(f.resume().seconds.train > stopped.seconds.train);
    f.check_whole_run();
  }
}

TEST_CASE("a signal, in training or in evaluation, stops a run where it can resume") {
  for (const int signal : {SIGINT, SIGTERM}) {
    for (const int64_t step : {7, 15, 25}) {
      Fixture f;
      (step == 7 ? f.counter.after_step : f.counter.in_evaluation) = [&] {
        if (f.counter.steps() == step) std::raise(signal);
      };
      const Summary stopped = start_run(f.counter.job(), f.launch);
      CHECK((stopped.steps == step && stopped.signal == signal && !stopped.finished));
      f.resume();
      f.check_whole_run();
    }
  }
}

TEST_CASE_FIXTURE(Fixture, "a crash loses only the steps since the checkpoint, and repeats no row") {
  counter.after_step = [&] {
    if (counter.steps() == 17) throw Error("step 17: it broke");
  };
  CHECK_ERROR(start_run(counter.job(), launch), "step 17: it broke\nThe checkpoint of step 10 stays");
  std::ofstream(launch.folder / "metrics.csv", std::ios::app) << "2";
  resume();
  check_whole_run();
}

TEST_CASE("an evaluation that fails loses no training") {
  for (const int64_t step : {15, 25}) {
    Fixture f;
    f.counter.in_evaluation = [&] {
      if (f.counter.steps() == step) throw Error("it broke");
    };
    CHECK_ERROR(start_run(f.counter.job(), f.launch),
                "checkpoint of step " + std::to_string(step) + " stays");
    f.resume();
    f.check_whole_run();
  }
}

TEST_CASE("neither a NaN nor a full disk destroys the last good checkpoint") {
  for (const bool disk : {false, true}) {
    Fixture f;
    std::optional<FileSizeLimit> limit;
    f.counter.after_step = [&] {
      if (f.counter.steps() == 12) disk ? void(limit.emplace(600)) : f.counter.other.assign(NAN);
    };
    CHECK_ERROR(start_run(f.counter.job(), f.launch),
                disk ? "checkpoint.safetensors: File too large" : "step 20: 'other' holds NaN");
    limit.reset();
    f.resume();
    f.check_whole_run();
  }
}

TEST_CASE_FIXTURE(Fixture,
                  "a folder that holds a run is replaced only on request, and never by two at once") {
  counter.after_step = [&] { CHECK_ERROR(resume(), "another run is writing"); };
  start_run(counter.job(), launch);
  write_file(launch.folder / "notes.txt", "mine");
  Counter second;
  CHECK_ERROR(start_run(second.job(), launch), "already holds a run");
  check_whole_run();
  launch.overwrite = true;
  start_run(second.job(), launch);
  check_whole_run();
  CHECK(contents_of(launch.folder / "notes.txt") == "mine");
}

TEST_CASE_FIXTURE(Fixture, "a missing, damaged, foreign or newer checkpoint is refused") {
  CHECK_ERROR(resume(), "nothing to resume");
  start_run(counter.job(), launch);
  const std::filesystem::path path = launch.folder / "checkpoint.safetensors";
  std::string bytes = contents_of(path);
  TensorFile newer = load_safetensors(path);
  bytes.back() ^= 1;
  write_file(path, bytes);
  CHECK_ERROR(resume(), "checksum");
  write_file(path, bytes.substr(0, bytes.size() - 5));
  CHECK_ERROR(resume(), "cut short");
  write_file(path, contents_of(launch.folder / "model.safetensors"));
  CHECK_ERROR(resume(), "not a tachy checkpoint: it is a model");
  write_file(path, contents_of(golden("types.safetensors")));
  CHECK_ERROR(resume(), "another program wrote it");
  newer.metadata["format_version"] = "3";
  save_safetensors(path, newer);
  CHECK_ERROR(resume(), "use a newer tachy");
}

TEST_CASE_FIXTURE(Fixture, "a checkpoint whose header gives a tensor another type or shape is refused") {
  launch.stop_after = 5;
  start_run(counter.job(), launch);
  const std::filesystem::path path = launch.folder / "checkpoint.safetensors";
  const std::string bytes = contents_of(path);
  for (const auto& [from, to] :
       {std::pair<std::string, std::string>("F64", "I64"), {"\"shape\":[1]", "\"shape\":[ ]"}}) {
    write_file(path, std::string(bytes).replace(bytes.find(from), from.size(), to));
    CHECK_ERROR(resume(), "checksum");
  }
}

TEST_CASE_FIXTURE(Fixture, "a run writes only to the folder that it locked") {
  counter.after_step = [&] {
    if (counter.steps() != 12) return;
    std::filesystem::rename(launch.folder, scratch / "moved");
    Counter second;
    start_run(second.job(), {.folder = launch.folder, .stop_after = 3, .quiet = true});
  };
  CHECK(std::filesystem::equivalent(start_run(counter.job(), launch).folder, scratch / "moved"));
  CHECK(SavedRun(launch.folder).step() == 3);
  launch.folder = scratch / "moved";
  check_whole_run();
}

TEST_CASE_FIXTURE(Fixture, "a trainer that has fallen behind its folder is refused") {
  launch.stop_after = 5;
  experiment::detail::run_embedded(counter.job(), launch, false);
  launch.stop_after = 0;
  SavedRun stale(launch.folder);
  std::string cause = "is now at step 25";
  SUBCASE("by a resume") { resume(); }
  SUBCASE("by another run") {
    Counter second;
    start_run(second.job(), {.folder = launch.folder, .quiet = true, .overwrite = true});
    cause = "holds another run";
  }
  CHECK_ERROR(experiment::detail::run_embedded(counter.job(), launch, true), cause);
  CHECK_ERROR(std::move(stale).resume(counter.job(), launch), cause);
  check_whole_run();
}

TEST_CASE_FIXTURE(Fixture, "a worker that a run has forked does not keep its folder locked") {
  std::array<int, 2> until_done{};
  REQUIRE(pipe(until_done.data()) == 0);
  const pid_t run = fork();
  if (run == 0) {
    close(until_done[1]);
    counter.after_step = [&] {
      if (counter.steps() != 12) return;
      if (char byte = 0; fork() == 0) _exit(static_cast<int>(read(until_done[0], &byte, 1)));
      usleep(50'000);  // for the worker to start
      std::raise(SIGKILL);
    };
    start_run(counter.job(), launch);
  }
  waitpid(run, nullptr, 0);
  CHECK_NOTHROW(resume());
  for (const int end : until_done) close(end);
  check_whole_run();
}

TEST_CASE_FIXTURE(Fixture, "rows that a spreadsheet has saved come back as they were, and its file is kept") {
  const std::string edited =
      "\xEF\xBB\xBF"
      "count;step;updates;train_seconds;note\r\n18;20;40;0;\r\n13;15;30;0;best\r\n6;10;20;0;\r\n";
  const auto edit = [&] { write_file(launch.folder / "metrics.csv", edited); };
  SUBCASE("between two processes") {
    launch.stop_after = 21;
    start_run(counter.job(), launch);
    edit();
    resume();
  }
  SUBCASE("during the run") {
    counter.after_step = [&] {
      if (counter.steps() == 21) edit();
    };
    start_run(counter.job(), launch);
  }
  check_whole_run();
  CHECK(contents_of(launch.folder / "metrics.edited.csv") == edited);
}

TEST_CASE_FIXTURE(Fixture, "without a journal, edited rows are put back under their columns") {
  launch.stop_after = 16;
  start_run(counter.job(), launch);
  std::filesystem::remove(launch.folder / ".metrics.tachy");
  write_file(launch.folder / "metrics.csv",
             "EVAL_SCORE;Count;Step;updates;train_seconds\r\n7,5;13;15;30;0\r\n;5,5;10;20;0");
  resume();
  check_whole_run();
  CHECK(std::filesystem::exists(launch.folder / "metrics.edited.csv"));
}

TEST_CASE_FIXTURE(Fixture, "a metric that is not finite is logged, and does not prevent a checkpoint") {
  const auto declare = [](Counter& each) {
    for (const char* name : {"nan", "low"}) each.metrics().declare(name);
  };
  declare(counter);
  counter.after_step = [&] {
    counter.metrics().add("nan", NAN);
    counter.metrics().add("low", -INFINITY);
  };
  launch.stop_after = 3;
  start_run(counter.job(), launch);
  Counter second;
  declare(second);
  SavedRun(launch.folder).resume(second.job(), {.folder = launch.folder, .quiet = true});
  check_mentions(metrics(), "\n10,20,5.5,,NaN,-inf,\n15,30,13,,,,7.5\n");
}

TEST_CASE_FIXTURE(Fixture, "a metric's name can be selected in a report, or is refused") {
  for (const char* name : {"step", "updates", "train_seconds", "count", ""})
    CHECK_ERROR(counter.metrics().declare(name), "empty or taken");
  for (const char* name : {"a\nb", "a\r", " a", "\xFF"})
    CHECK_ERROR(counter.metrics().declare(name), "one line of UTF-8");
  const std::vector<std::string> names{"-loss", "=1+1", "'-loss", "a;b", "@x,\"y\""};
  for (const std::string& name : names) counter.metrics().declare(name);
  counter.after_step = [&] {
    for (size_t i = 0; i < names.size(); ++i) counter.metrics().add(names[i], 1234.0 + i);
  };
  start_run(counter.job(), launch);
  for (size_t i = 0; i < names.size(); ++i)
    check_mentions(Report({launch.folder}, {.metric = names[i]}).table(), std::to_string(1234 + i));

  Counter second;
  second.metrics().declare("eval_score");
  CHECK_ERROR(start_run(second.job(), {.folder = scratch / "b"}), "taken by the evaluation");
}

TEST_CASE_FIXTURE(Fixture, "a sweep starts no more runs at a time than fit in memory") {
  const auto train = [&](const Settings& /*settings*/, const Launch& own) {
    if (!std::filesystem::create_directory(scratch / "busy")) throw Error("two runs at once");
    usleep(30'000);
    std::filesystem::remove(scratch / "busy");
    return start_run(Counter().job(), own);
  };
  const Runner runner{
      "test", [](Settings&) { return false; }, train, {}, [](const Settings&) { return 1e15; }};
  for (const SweepSummary::Run& run : start_sweep({.seeds = {0, 1, 2}}, runner, launch, 3).runs)
    CHECK(run.error.empty());
}

TEST_CASE("learn() counts from where it is, and a callback can end it") {
  Counter counter;
  counter.learn(3);
  counter.learn(4);
  CHECK(counter.steps() == 7);
  counter.learn(100, [&] { return counter.steps() < 9; });
  CHECK(counter.steps() == 9);
}

}  // namespace
}  // namespace tachy::testing
