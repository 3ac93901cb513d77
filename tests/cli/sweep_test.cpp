#include <csignal>

#include <tachy/experiment/sweep/grid.h>

#include "cli/fixture.h"

namespace tachy::testing {
namespace {

namespace fs = std::filesystem;

const std::string kTrainSweep =
    "rl train --env Pendulum-v1 --no-preset --batch-size 4 --eval-episodes 1 --log-every 50 ";
const std::string kSmall = kTrainSweep + "--net-arch 8 --steps 150 ";

TEST_CASE("seeds are read as people write them") {
  using experiment::detail::parse_seeds;
  CHECK(parse_seeds("0-2") == std::vector<int64_t>{0, 1, 2});
  CHECK(parse_seeds(" 7, 10 - 11,3 ") == std::vector<int64_t>{7, 10, 11, 3});
  for (const char* text :
       {"", "-1", "3-1", "1-", "1,,2", "1,", "1.5", "1-2-3", "1 2", "0..4", "99999999999999999999"})
    CHECK_ERROR(parse_seeds(text), "must look like 0-4");
  CHECK_ERROR(parse_seeds("0-9223372036854775807"), "at most");
}

TEST_CASE_FIXTURE(Fixture, "each seed of a sweep gives the same result as a single run, also after a stop") {
  succeed(kSmall + "--seed 2 --out alone");
  check_mentions(succeed(kSmall + "--seeds 0-2 --out whole"), "3 of 3 runs finished");
  check_same_runs("alone", "whole/seed-2");
  CHECK(!identical(load_safetensors(folder / "whole/seed-0/model.safetensors").tensors,
                   load_safetensors(folder / "whole/seed-1/model.safetensors").tensors));

  check_mentions(run(kSmall + "--seeds 0-2 --jobs 3 --out cut --stop-after 120").err,
                 "to continue: tachy resume cut");
  fs::remove_all(folder / "cut/seed-1");
  succeed("resume cut --stop-after 120");
  succeed("resume cut --jobs 1");
  for (const std::string seed : {"0", "1", "2"}) check_same_runs("whole/seed-" + seed, "cut/seed-" + seed);

  succeed("resume cut --steps 200 --stop-after 160");
  succeed("resume cut");
  CHECK(summary("cut/seed-2")["steps"] == 200);
}

TEST_CASE_FIXTURE(Fixture,
                  "a grid runs each combination, flags override it, and a run that diverges ends no other") {
  write_file(folder / "grid.toml",
             "\xEF\xBB\xBFsteps = 1.5e2\r\nbuffer-size = 500_000\r\nlearning_starts = 5e1\r\nseeds = "
             "[3]\r\ngamma = [0.5, 0.9]\r\n"
             "net_arch = [[4, 4], [8]]\r\n[grid]\r\nlearning_rate = [1e30, 1e-3]\r\n");
  const Finished finished = run(kTrainSweep + "--config grid.toml --gamma 0.7 --out s --quiet");
  CHECK(finished.status == 1);
  check_mentions(finished.err, "tachy: learning_rate=1e+30,net_arch=8/seed-3: step ");
  check_mentions(contents_of(folder / "s/learning_rate=1e+30,net_arch=4x4/seed-3/error.txt"),
                 "lower learning rate");
  succeed(kSmall +
          "--learning-rate 1e-3 --gamma 0.7 --seed 3 --learning-starts 50 --buffer-size 5e5 --out alone");
  check_same_runs("alone", "s/learning_rate=0.001,net_arch=8/seed-3");
  CHECK(summary("s/learning_rate=0.001,net_arch=4x4/seed-3")["finished"] == true);

  check_refused(kSmall + "--seeds 0-1 --out s", "already holds a sweep");
  check_refused(kSmall + "--out s", "already holds a sweep");
  check_refused(kSmall + "--seeds 0-1 --out alone", "already holds a run");
  write_file(folder / "s/notes.txt", "mine");
  succeed(kSmall + "--seeds 0 --out s --overwrite");
  CHECK(std::distance(fs::directory_iterator(folder / "s"), {}) == 3);
}

TEST_CASE_FIXTURE(Fixture, "a sweep that cannot run is refused, and leaves nothing in the way") {
  const auto check_config = [&](const std::string& text, const std::string& cause) {
    write_file(folder / "c.toml", text);
    check_refused(kTrainSweep + "--out s --config c.toml", cause);
  };
  check_config("steps = 5\n\ngama = 0.9", "c.toml, line 3: unknown option 'gama'; did you mean 'gamma'");
  check_config("[grid]\n# two\ntau = [0.1, 0.2]\nlr = [1, 2]", "c.toml, line 4: unknown option 'lr'");
  check_config("tau = 0.1\n[grid]\ntau = [0.1, 0.2]", "line 3: 'tau' is given twice");
  check_config("[sac]\ntau = 0.1", "line 1: 'sac' must be a number");
  check_config("tau = []", "line 1: the list of values for tau is empty");
  check_config("seeds = \"4-2\"", "line 1: seeds must look like");
  check_config("seeds = 5", "line 1: seeds must be a list");
  check_config("jobs = 2", "give it as a flag");
  check_config("[grid]\nnet_arch = [32, 64]", "line 2: in the grid, net_arch must be a list of lists");
  check_config("tau = [0.1, 0.1]", "none twice");
  check_config("gamma = [0.5, 2]", "at most 1, not 2 (at gamma=2)");
  check_config("algo = [\"sac\", \"ppo\"]\ntau = 0.1", "ppo does not use the option tau");
  check_refused(kSmall + "--seeds 0,1,0 --out s", "given twice");
  check_refused(kSmall + "--seeds 0-1 --seed 3 --out s", "not both");
  check_refused(kSmall + "--seeds 0-1 --algo dqn --quiet --out s", "DQN needs discrete actions");
  succeed(kSmall + "--seeds 0-1 --out s");
}

TEST_CASE_FIXTURE(Fixture, "a request that is refused leaves a sweep unchanged, and more seeds join it") {
  fs::create_directory(folder / "s");
  write_file(folder / "s/config.toml", "seeds = [0, 1]");
  succeed(kSmall + "--config s/config.toml --out s --stop-after 120");
  check_refused(kSmall + "--seeds 0-2 --algo dqn --quiet --overwrite --out s", "DQN needs discrete actions");
  check_refused("resume s --steps 100", "seed-0 is already at step 120");
  check_refused(kSmall + "--seeds 2 --gamma 0.5 --out s", "already holds a sweep");
  CHECK(summary("s/seed-1")["steps"] == 120);

  check_mentions(succeed(kSmall + "--seeds 2 --out s"), "3 of 3 runs finished");
  fs::remove_all(folder / "s/seed-1");
  const Finished report = run("report s");
  check_mentions(report.out + report.err, "s/seed-1: is in its sweep, but has not begun");
  succeed(kSmall + "--config s/config.toml --out s --overwrite");
  CHECK(contents_of(folder / "s/config.toml") == "seeds = [0, 1]");
  CHECK(std::distance(fs::directory_iterator(folder / "s"), {}) == 4);
}

TEST_CASE_FIXTURE(Fixture, "a signal or a kill stops a sweep's processes, and it resumes") {
  for (const int signal : {SIGINT, SIGKILL}) {
    fs::remove_all(folder / "s");
    const Process process(
        folder,
        kSmall + "--seeds 0-2 --jobs 2 --steps 1e9 --checkpoint-every 0 --learning-starts 1e9 --out s");
    wait_for("s/seed-0/summary.json");
    wait_for("s/seed-1/summary.json");
    kill(process.id(), signal);
    CHECK(process.wait().status == 128 + signal);
    CHECK(!fs::exists(folder / "s/seed-2"));
    const int64_t steps =
        std::max(summary("s/seed-0")["steps"].get<int64_t>(), summary("s/seed-1")["steps"].get<int64_t>()) +
        10;
    succeed("resume s --steps " + std::to_string(steps));
    for (const std::string seed : {"0", "1", "2"}) CHECK(summary("s/seed-" + seed)["steps"] == steps);
  }
}

TEST_CASE_FIXTURE(Fixture, "a stored sweep of format 1 resumes, with each algorithm in mid-episode") {
  fs::copy(golden("sweep-v1"), folder / "old", fs::copy_options::recursive);
  succeed("resume old");
  for (const std::string algo : {"ppo", "trpo", "vpg", "td3", "ddpg"}) {
    const std::string run = "algo=" + algo + "/seed-0";
    succeed("rl train --config old/" + run + "/config.toml --out " + run);
    const NamedTensors fresh = load_safetensors(folder / run / "checkpoint.safetensors").tensors;
    const NamedTensors resumed = load_safetensors(folder / "old" / run / "checkpoint.safetensors").tensors;
    for (const auto& [name, tensor] : fresh) check_close(resumed.at(name), tensor, 1e-3);
  }
}

TEST_CASE_FIXTURE(Vision, "a sweep of classifiers resumes from any folder") {
  succeed("vision train --model mlp --data data --max-steps 3 --seeds 0-1 --stop-after 1 --out s");
  fs::remove_all(folder / "s/seed-1");
  check_refused("resume s --steps 5", "cannot change");
  CHECK(run("resume .", "cd s;").status == 0);
  succeed("vision train --model mlp --data data --max-steps 3 --seed 1 --out alone");
  check_same_runs("alone", "s/seed-1");
}

}  // namespace
}  // namespace tachy::testing
