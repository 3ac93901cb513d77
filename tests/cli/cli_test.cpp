#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <thread>

#include <tachy/tachy.h>

#include "cli/fixture.h"

namespace tachy::testing {
namespace {

using namespace std::chrono_literals;

const std::string kTrain =
    "rl train --algo sac --env LunarLanderContinuous-v3 --no-preset --net-arch 16,16 --batch-size 16 --steps "
    "1000 "
    "--log-every 100 --eval-every 300 --eval-episodes 2 --seed 5 ";

TEST_CASE_FIXTURE(Fixture, "train, then eval repeats its score, and its config repeats the run") {
  check_mentions(succeed(kTrain + "--out a"), "over 2 episodes");
  CHECK(summary("a")["steps"] == 1000);
  CHECK(summary("a")["updates"] == 900);
  CHECK(summary("a")["device"] == "cpu");
  CHECK(json::parse(succeed("rl eval a --episodes 2 --json")) == summary("a")["eval"]);
  CHECK(json::parse(succeed("rl eval a/model.safetensors --episodes 2 --seed 6 --json")) !=
        summary("a")["eval"]);

  const Finished again = run("rl train --config a/config.toml --threads 1 --out b --quiet");
  CHECK((again.status == 0 && again.out.empty() && again.err.empty()));
  CHECK(summary("b")["threads"] == 1);
  check_same_runs("a", "b");
}

TEST_CASE_FIXTURE(Fixture, "flags override the config file, which overrides the preset") {
  write_file(folder / "c.toml", "env = 'Pendulum-v1'\nsteps = 7\nbatch-size = 5\neval_episodes = 0");
  succeed("rl train --config c.toml --batch-size 6");
  const experiment::Settings tuned = experiment::read_config(folder / "runs/Pendulum-v1-1/config.toml");
  CHECK(std::vector{tuned.at("steps"), tuned.at("batch_size"), tuned.at("net_arch")} ==
        experiment::OptionValue::List{7, 6, {64, 64}});
  succeed("rl train --config c.toml --no-preset");
  CHECK(experiment::read_config(folder / "runs/Pendulum-v1-2/config.toml").at("net_arch") == "256,256");
  CHECK(summary("runs/Pendulum-v1-2")["eval"].is_null());
}

TEST_CASE_FIXTURE(Fixture, "437 steps, a new process and 563 more are the same as 1,000") {
  succeed(kTrain + "--out whole");
  check_mentions(run(kTrain + "--out \"it's\" --stop-after 437").err, "tachy resume 'it'\\''s'");
  CHECK(summary("it's")["steps"] == 437);
  check_refused("resume \"it's\" --stop-after 400", "already at step 437");
  succeed("resume \"it's\" --threads 1");
  check_same_runs("whole", "it's");

  succeed(kTrain + "--out longer --steps 600");
  succeed("resume longer --steps 1000");
  check_same_runs("whole", "longer");
}

TEST_CASE_FIXTURE(Fixture, "Ctrl-C and SIGTERM write a checkpoint and exit") {
  for (const int signal : {SIGINT, SIGTERM}) {
    const std::string name = std::to_string(signal);
    const Process process(folder, fmt::format("{}--steps 1e9 --out {}", kTrain, name));
    wait_for(name + "/metrics.csv");
    std::this_thread::sleep_for(20ms);
    kill(process.id(), signal);
    const Finished finished = process.wait();
    CHECK(finished.status == 128 + signal);
    const int64_t steps = summary(name)["steps"];
    check_mentions(finished.err, "stopped at step " + std::to_string(steps));
    const std::string rest = " --stop-after " + std::to_string(steps + 150);
    succeed(fmt::format("resume {}{}", name, rest));
    succeed(fmt::format("{}--steps 1e9 --overwrite --out whole{}", kTrain, rest));
    check_same_runs("whole", name);
  }
}

TEST_CASE_FIXTURE(Fixture, "a failure to write, or a NaN, ends with status 1 and keeps the checkpoint") {
  succeed(kTrain + "--out a --stop-after 200");
  const std::string checkpoint = contents_of(folder / "a/checkpoint.safetensors");
  const Finished cramped = run("resume a", "ulimit -f 20;");
  CHECK(cramped.status == 1);
  check_mentions(cramped.err, "cannot write a/checkpoint.safetensors: File too large");
  CHECK(contents_of(folder / "a/checkpoint.safetensors") == checkpoint);
  CHECK(run("info >/dev/full").status == 1);

  const Finished diverged = run(kTrain + "--out b --learning-rate 1e30 --checkpoint-every 50");
  CHECK(diverged.status == 1);
  check_mentions(diverged.err, "step 101: actor_loss is");
  check_mentions(diverged.err, "checkpoint of step 100 stays");
  check_mentions(run("rl eval b --episodes 1").err, "unfinished: this is its model at step 100 of 1000");
}

TEST_CASE_FIXTURE(Fixture, "bad input gets one line and status 2, and leaves no folder") {
  check_refused("", "name a command");
  check_refused("rl trian", "did you mean 'train'");
  check_refused("rl train", "name an environment");
  check_refused("rl train --env pendulum-v0 --out x", "did you mean 'Pendulum-v1'");
  check_refused("rl train --env LunarLander-v3 --out x", "SAC needs continuous actions");
  const std::vector<std::pair<std::string, std::string>> flags{
      {"--algo sca", "did you mean 'sac'"},
      {"--learning_rate 1", "did you mean '--learning-rate'"},
      {"--net-arch 64 64", "'64' belongs to no flag"},
      {"--lr 1", "did you mean '--learning-rate'"},
      {"--preset=banana", "preset"},
      {"--config ''", "needs a path"},
      {"--gamma 2", "gamma must be"},
      {"--steps -5", "steps must be at least 1"},
      {"--steps", "--steps"},
      {"--stop-after soon", "whole number"},
      {"--buffer-size 1e13 --steps 1e13", "not enough memory"},
      {"--net-arch 1e7,1e7", "not enough memory"},
      {"--device cuda", "not available"},
      {"--precision tf32", "not available"},
      {"--config none.toml", "cannot read none.toml"},
  };
  for (const auto& [flag, cause] : flags) check_refused(fmt::format("{}--out x {}", kTrain, flag), cause);
  check_refused("resume x", "nothing to resume");
  check_refused("rl eval x", "cannot read x");
  CHECK(std::filesystem::is_empty(folder.path()));

  succeed(kTrain + "--out a --steps 1");
  check_refused(kTrain + "--out a", "already holds a run");
  check_refused(kTrain + "--out a --overwrite --tau 7", "tau must be");
  check_refused(kTrain + "--out a/config.toml", "is a file");
  check_refused("rl eval a/checkpoint.safetensors", "it is a checkpoint");
  check_refused("rl eval a --env Pendulum-v1", "the policy takes 8 numbers");
  CHECK(summary("a")["steps"] == 1);
}

TEST_CASE_FIXTURE(Fixture, "info and help describe the build") {
  const json info = json::parse(succeed("info --json"));
  CHECK(info["cuda"]["built"] == !cuda_status().module.empty());
  CHECK(info["cuda"]["devices"] == cuda_status().devices.size());
  CHECK(info["cpu"]["threads"] == available_cpus());
  check_mentions(run("info", "TACHY_SIMD=baseline").out, "instruction set  baseline");
  check_mentions(succeed("rl train --help"), "Discount factor [0.99]");
  const std::string help = succeed("rl train --algo sac --algo ppo --help");
  check_mentions(help, "Epochs of minibatch updates on each rollout [10]");
  check_mentions(help, "--[no-]normalize-obs ");
  CHECK(help.find("--buffer-size") == std::string::npos);
  check_refused("rl train --help --algo=pop", "did you mean");
}

TEST_CASE_FIXTURE(Fixture, "a run stored in format version 1 still opens") {
  const char* stored_run = "run-v1";
  SUBCASE("of SAC") {}
  SUBCASE("of DQN") { stored_run = "dqn-v1"; }
  std::filesystem::copy(golden(stored_run), folder / "old");
  const double stored = summary("old")["eval"]["return_mean"];
  const double score = json::parse(succeed("rl eval old --episodes 2 --json"))["return_mean"];
  CHECK(score == doctest::Approx(stored).epsilon(1e-3));
  succeed("rl train --config old/config.toml --out again");
  succeed("resume old");
  CHECK(summary("old")["steps"] == 80);
  // Another instruction set rounds differently, so the two need only be close.
  const NamedTensors expected = load_safetensors(folder / "again/checkpoint.safetensors").tensors;
  for (const auto& [name, tensor] : load_safetensors(folder / "old/checkpoint.safetensors").tensors) {
    // Format 1 did not keep the episodes before its checkpoint.
    if (name != "envs.recent_episodes") check_close(tensor, expected.at(name), 1e-3);
  }
}

}  // namespace
}  // namespace tachy::testing
