// What kills, full disks and other processes may do to a run's folder.

#include <fmt/core.h>
#include <sched.h>
#include <sys/resource.h>

#include <csignal>

#include <tachy/core/cpu.h>

#include "cli/fixture.h"

namespace tachy::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

const std::string kTiny =
    "rl train --env Pendulum-v1 --no-preset --net-arch 4 --batch-size 4 --learning-starts 2 --eval-episodes "
    "0 "
    "--threads 1 --quiet ";
const std::string kShort = kTiny + "--steps 6 --log-every 2 --checkpoint-every 3 ";

/// The contents of the files directly in a folder, by name.
std::map<std::string, std::string> files_in(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().filename()] = contents_of(entry);
  }
  return files;
}

const bool kIsBrief = std::getenv("TACHY_TEST_BRIEFLY") != nullptr;

size_t count_in(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

TEST_CASE_FIXTURE(
    Fixture,
    "after a full disk or a kill at each write, a run resumes to the same result as an uninterrupted one" *
        doctest::skip(kIsBrief)) {
  succeed(kShort + "--out whole");
  for (const std::string fault : {"FULL_FROM", "KILL_AT"}) {
    int call = 1;
    for (;; ++call) {
      CAPTURE(fault);
      CAPTURE(call);
      fs::remove_all(folder / "cut");
      const Finished cut = run(kShort + "--out cut", with_fault(fault, call));
      if (cut.status == 0) break;
      CHECK(cut.status == (fault == "KILL_AT" ? 128 + SIGKILL : 1));
      if (fault == "FULL_FROM") check_mentions(cut.err, "cannot write cut/");
      succeed(fs::exists(folder / "cut/checkpoint.safetensors") ? "resume cut" : kShort + "--out cut");
      check_same_runs("whole", "cut");
      CHECK(count_in(folder / "cut") == count_in(folder / "whole"));
      // The writes of further tensors into the same file are all alike.
      if (std::getenv("TACHY_TEST_THOROUGHLY") == nullptr) call += call % 7;
    }
    CHECK(call > 100);
  }
}

TEST_CASE_FIXTURE(Fixture, "a kill or a full disk loses no piece, best model or late column" *
                               doctest::skip(kIsBrief)) {
  const std::string train =
      "rl train --algo dqn --env BitFlipping-v0 --no-preset --net-arch 4 --batch-size 4 --threads 1 --quiet ";
  std::string options =
      "--steps 24 --learning-starts 2 --log-every 10 --eval-every 20 --eval-episodes 1 --checkpoint-every "
      "12 ";
  int first_stop = 12;
  SUBCASE("as the columns appear") {}
  SUBCASE("as the buffer wraps") {
    options =
        "--steps 3400 --buffer-size 2900 --learning-starts 3380 --eval-episodes 0 --checkpoint-every 2900 ";
    first_stop = 2900;
  }
  succeed(train + options + "--out whole");
  succeed(train + options + fmt::format("--out begun --stop-after {}", first_stop));
  const auto pieces = [&](const std::string& name) {
    const fs::path path = folder / name / "experience.tachy";
    return fs::exists(path) ? files_in(path) : std::map<std::string, std::string>();
  };
  CHECK(pieces("whole").empty() == (first_stop == 12));
  const auto cut_at = [&](const std::string& fault, int call) {
    fs::remove_all(folder / "cut");
    fs::copy(folder / "begun", folder / "cut", fs::copy_options::recursive);
    return run("resume cut --quiet", with_fault(fault, call)).status;
  };
  const bool is_thorough = std::getenv("TACHY_TEST_THOROUGHLY") != nullptr;
  // The first 40 calls reach the checkpoint, and the writes of its tensors are all alike.
  for (int call = 1;; call += is_thorough ? 1 : call < 40 ? 3 : 61) {
    const std::string fault = call % 4 == 0 ? "FULL_FROM" : "KILL_AT";
    CAPTURE(fault);
    CAPTURE(call);
    if (cut_at(fault, call) == 0) break;
    succeed("resume cut --quiet");
    check_same_runs("whole", "cut");
    CHECK((pieces("cut") == pieces("whole")));
    CHECK(count_in(folder / "cut") == count_in(folder / "whole"));
  }
}

TEST_CASE_FIXTURE(Fixture, "kill -9 at random moments leaves a run that resumes to the same result" *
                               doctest::skip(kIsBrief)) {
  // With a checkpoint at every step, nearly all of the time goes on writing files.
  const std::string train = kTiny + "--steps 1e9 --log-every 1 --checkpoint-every 1 ";
  RandomStream random(0);
  for (int turn = 0; turn < 200; ++turn) {
    const Process process(folder, turn == 0 ? train + "--out killed" : "resume killed");
    // From the moment at which it writes its config, and so has begun to change the folder.
    wait_for("killed/config.toml");
    std::this_thread::sleep_for(std::chrono::microseconds(random.integer(20'000)));
    kill(process.id(), SIGKILL);
    REQUIRE(process.wait().status == 128 + SIGKILL);
    fs::remove(folder / "killed/config.toml");
  }
  const std::string rest = fmt::format(" --stop-after {}", summary("killed")["steps"].get<int64_t>() + 205);
  succeed("resume killed" + rest);
  succeed(train + "--checkpoint-every 0 --out whole" + rest);
  check_same_runs("whole", "killed");
  CHECK(count_in(folder / "killed") == count_in(folder / "whole"));
}

TEST_CASE_FIXTURE(Fixture, "a run stays whole until the one that overwrites it has finished") {
  succeed(kShort + "--seed 1 --out new");
  succeed(kShort + "--out old");
  const auto old = files_in(folder / "old");
  const auto afresh = [&] {
    fs::remove_all(folder / "a");
    fs::copy(folder / "old", folder / "a");
  };
  const std::string overwrite = kShort + "--seed 1 --overwrite --out a ";

  SUBCASE("a divergence or a full disk") {
    afresh();
    CHECK(run(overwrite + "--learning-rate 1e30").status == 1);
    CHECK(files_in(folder / "a") == old);
    const Finished full = run(overwrite, with_fault("FULL_FROM", 120));
    check_mentions(full.err, "a still holds the earlier run");
    CHECK(files_in(folder / "a") == old);
    check_mentions(run("resume a").err, "resume a/replacement.tachy");
    check_same_runs("old", "a");
    succeed("resume a/replacement.tachy");
    succeed("resume a");
    check_same_runs("new", "a");
  }
  SUBCASE("a kill, up to the last rename") {
    int last = 1;
    for (int stride = 512; stride > 0; stride /= 2) {
      afresh();
      if (run(overwrite, with_fault("KILL_AT", last + stride)).status != 0) last += stride;
    }
    for (int call = last; call > 0; call -= last - call < 20 ? 1 : 40) {
      CAPTURE(call);
      afresh();
      run(overwrite, with_fault("KILL_AT", call));
      if (fs::exists(folder / "a/replacement.tachy")) CHECK(files_in(folder / "a") == old);
      const bool has_begun = !fs::exists(folder / "a/replacement.tachy") ||
                             fs::exists(folder / "a/replacement.tachy/checkpoint.safetensors");
      succeed(has_begun ? "resume a" : overwrite);
      check_same_runs("new", "a");
      CHECK(count_in(folder / "a") == old.size());
    }
  }
  SUBCASE("a stop on request") {
    afresh();
    succeed(overwrite + "--stop-after 3");
    CHECK(summary("a")["steps"] == 3);
    CHECK(files_in(folder / "a/replaced.tachy") == old);
    succeed("resume a");
    check_same_runs("new", "a");
    CHECK(count_in(folder / "a") == old.size());
  }
}

TEST_CASE_FIXTURE(Fixture, "a sweep stays whole until the one that overwrites it has finished") {
  succeed(kShort + "--seeds 0-1 --out s");
  const auto old = files_in(folder / "s/seed-1");
  CHECK(run(kShort + "--seeds 1-2 --learning-rate 1e30 --overwrite --out s").status == 1);
  CHECK(files_in(folder / "s/seed-1") == old);
  CHECK(run("report s").status == 0);

  const Process process(folder, kTiny + "--seeds 1-2 --steps 1e9 --checkpoint-every 0 --overwrite --out s");
  while (fs::exists(folder / "s/replacement.tachy/error.txt")) std::this_thread::sleep_for(1ms);
  wait_for("s/replacement.tachy/seed-1/metrics.csv");
  kill(process.id(), SIGKILL);
  process.wait();
  CHECK(files_in(folder / "s/seed-1") == old);
  CHECK(files_in(folder / "s").size() == 1);

  for (int i = 0; i < 100 && run("resume s --steps 9").status != 0; ++i) continue;  // its children are dying
  CHECK(summary("s/seed-1")["steps"] == 9);
  CHECK(summary("s/seed-2")["steps"] == 9);
  CHECK(count_in(folder / "s") == 3);
}

TEST_CASE_FIXTURE(Fixture, "only what tachy wrote is ever removed") {
  const std::vector<std::string> names{"error.txt", "config.toml.tmp", "checkpoint.safetensors.tmp",
                                       ".replaced/notes", "events.out.tfevents.1.mine"};
  const auto plant = [&](const std::string& run) {
    for (const std::string& name : names) write_file(folder / run / name, "mine");
  };
  const auto check_kept = [&](const std::string& run) {
    for (const std::string& name : names) CHECK(contents_of(folder / run / name) == "mine");
  };
  plant("a");
  succeed(kShort + "--out a --stop-after 3");
  succeed("resume a");
  succeed(kShort + "--out a --overwrite");
  check_kept("a");
  CHECK(run("report a").err.find("failed") == std::string::npos);

  plant("s/seed-0");
  CHECK(run(kShort + "--seeds 0 --learning-rate 1e30 --out s").status == 1);
  check_mentions(run("report s").err, "lower learning rate");
  succeed(kShort + "--seeds 0 --overwrite --out s");
  check_kept("s/seed-0");

  write_file(folder / "b/model.safetensors", "mine");
  check_refused(kShort + "--out b --overwrite", "holds a model.safetensors");
  CHECK(contents_of(folder / "b/model.safetensors") == "mine");
}

TEST_CASE_FIXTURE(Fixture, "the runs of a sweep that is renamed follow it, and so does the hint to resume") {
  std::string loud = kTiny + "--seeds 0-1 --jobs 1 --steps 4000 --stop-after 3000 --out s";
  const Process process(folder, loud.erase(loud.find("--quiet"), std::string("--quiet").size()));
  wait_for("s/seed-0/metrics.csv");
  kill(process.id(), SIGSTOP);
  fs::rename(folder / "s", folder / "moved");
  succeed(kShort + "--seeds 0-1 --out s");
  kill(process.id(), SIGCONT);
  const Finished finished = process.wait();
  CHECK(finished.status == 0);
  check_mentions(finished.err, "tachy resume moved\n");
  for (const std::string seed : {"0", "1"}) {
    CHECK(summary("moved/seed-" + seed)["steps"] == 3000);
    CHECK(summary("s/seed-" + seed)["steps"] == 6);
  }
}

TEST_CASE_FIXTURE(Fixture, "errors name the folder of a sweep's run as the user knows it") {
  succeed(kShort + "--seeds 0 --stop-after 3 --out s");
  write_file(folder / "s/seed-0/checkpoint.safetensors", contents_of(folder / "s/seed-0/model.safetensors"));
  check_mentions(run("resume s").err, ": s/seed-0/checkpoint.safetensors is not a tachy checkpoint");
  fs::create_directories(folder / "t/seed-0/.metrics.tachy");
  check_mentions(run(kShort + "--seeds 0 --out t").err, " t/seed-0/.metrics.tachy");
}

TEST_CASE_FIXTURE(Fixture, "runs that start together without --out get a folder each") {
  std::vector<std::unique_ptr<Process>> processes(6);
  for (auto& process : processes) process = std::make_unique<Process>(folder, kShort + "--net-arch 512,512");
  for (const auto& process : processes) CHECK(process->wait().status == 0);
  CHECK(count_in(folder / "runs") == processes.size());
}

TEST_CASE_FIXTURE(Fixture, "closed standard streams put no text into a run's files") {
  succeed(kShort + "--eval-episodes 1 --eval-every 2 --out open");
  std::string loud = kShort + "--eval-episodes 1 --eval-every 2 --overwrite --out closed ";
  loud.erase(loud.find("--quiet"), std::string("--quiet").size());
  for (const std::string closing : {"2>&- <&-", "2>&- >&-", "2>&- >&- <&-"}) {
    run(loud + closing);
    check_same_runs("open", "closed");
    fs::remove_all(folder / "closed");
  }
}

TEST_CASE_FIXTURE(Fixture, "a run whose environments stepped past its budget resumes") {
  const std::string train = kTiny + "--steps 10 --n-envs 3 ";
  succeed(train + "--out a");
  succeed("resume a");
  CHECK(summary("a")["steps"] == 12);
  check_refused("resume a --steps 9", "already at step 12");
  succeed(train + "--seeds 0 --out s");
  succeed("resume s --steps 10");
}

TEST_CASE_FIXTURE(Fixture, "every path may start with a ~ that no shell has expanded") {
  const auto at_home = [&](const std::string& arguments) {
    const Finished finished = run(arguments, "export HOME=$PWD/home;");
    CHECK_MESSAGE(finished.status == 0, finished.err);
  };
  at_home(kShort + "--out=~/a --stop-after 3");
  at_home("resume '~/a'");
  at_home("rl train --config=~/a/config.toml --seeds 0 --out=~/s");
  at_home("rl eval '~/a' --episodes 1");
  at_home("report '~/a' '~/s' --out=~/page.html --csv=~/rows.csv");
  at_home("export '~/a' --out=~/a.onnx");
  CHECK(count_in(folder / "home") == 5);
  CHECK(count_in(folder.path()) == 1);
}

TEST_CASE_FIXTURE(Fixture,
                  "a run resumes in 1.2 times the memory that it trained in" * doctest::skip(kIsBrief)) {
  const auto peak = [&](const std::string& arguments) {
    const Process process(folder, arguments);
    int status = 0;
    rusage usage{};
    wait4(process.id(), &status, 0, &usage);
    CHECK(status == 0);
    return static_cast<double>(usage.ru_maxrss);
  };
  const double trained = peak(kTiny + "--net-arch 1024,1024 --steps 4 --stop-after 3 --out a");
  CHECK(peak("resume a") < 1.2 * trained);
}

TEST_CASE_FIXTURE(Fixture, "a launcher's rank of -1 means a single process") {
  CHECK(run(kShort + "--out a", "LOCAL_RANK=-1").status == 0);
  CHECK(run(kShort + "--out b", "RANK=-1 LOCAL_RANK=-1 WORLD_SIZE=1").status == 0);
}

TEST_CASE_FIXTURE(Fixture,
                  "Open MPI's default binding is undone in version 5 as in 4, and the user's is kept") {
  const auto threads = [&](const std::string& variables) {
    const std::string before =
        "export OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_LOCAL_SIZE=1 " + variables + ";";
    const std::string bound = fmt::format("taskset -c {}", sched_getcpu());
    return json::parse(Process(folder, "info --json", before, bound).wait().out)["cpu"]["threads"].get<int>();
  };
  CHECK(threads("OMPI_MCA_orte_bound_at_launch=1") == available_cpus());
  CHECK(threads("PRTE_LAUNCHED=1") == available_cpus());
  CHECK(threads("PRTE_LAUNCHED=1 PRTE_MCA_hwloc_default_binding_policy=core") == 1);
}

TEST_CASE_FIXTURE(Fixture, "a name like no other gets no suggestion") {
  for (const char* words : {"--freeze", "--algo impala", "--activation maxout", "--env Breakout-v5"}) {
    const Finished finished = run(kShort + "--out a " + words);
    CHECK(finished.status == 2);
    CHECK_MESSAGE(finished.err.find("did you mean") == std::string::npos, finished.err);
  }
}

}  // namespace
}  // namespace tachy::testing
