#include <csignal>
#include <sstream>

#include "ranks/launch.h"

namespace tachy::testing {
namespace {

// 40 images in batches of 13 end each epoch with a batch of one, which is smaller than the number of ranks.
const std::string kVision =
    "vision train --data data --batch-size 13 --max-steps 5 --log-every 2 --learning-rate 0.01 ";
const std::string kRl = "rl train --no-preset --net-arch 8,8 --n-envs 4 --eval-episodes 0 --log-every 20 ";

TEST_CASE_FIXTURE(Ranks, "1, 2 and 3 ranks train the same classifier, dropout and uneven shards included") {
  for (const std::string model : {"mlp --augment", "wrn-10-1 --sync-batch-norm"}) {
    for (const int ranks : {1, 2, 3}) {
      const std::string out = std::to_string(ranks);
      CHECK(times_in(
                succeed_on(ranks, kVision + "--dropout 0.2 --overwrite --out " + out + " --model " + model),
                "over 21 samples") == 1);
      CHECK(summary(out)["ranks"] == ranks);
      check_close_runs("1", out, 2e-5);
    }
  }
  succeed_on(3, kVision + "--dropout 0.2 --model wrn-10-1 --out own");
  CHECK(max(abs(model("own").at("conv1.weight") - model("1").at("conv1.weight"))).item<double>() > 1e-4);

  const std::string eval = "vision eval own --json --batch-size 2 --eval-split 'test[:5]'";
  CHECK(json::parse(succeed(eval))["samples"] == 5);
  for (const int ranks : {2, 7}) CHECK(succeed_on(ranks, eval) == succeed(eval));
}

TEST_CASE_FIXTURE(Ranks, "every algorithm learns on 2 and 3 ranks what it learns in one process") {
  const std::string replay = " --steps 80 --learning-starts 40 --batch-size 8 --n-steps 2 --normalize-obs";
  const std::string rollouts = " --steps 100 --n-steps 11 --normalize-obs --normalize-reward";
  for (const std::string& algo : {
           "sac --env Pendulum-v1" + replay,
           "td3 --env Pendulum-v1 --noise-std 0.1 --noise-type ou" + replay,
           "ddpg --env Pendulum-v1" + replay,
           "dqn --env CartPole-v1 --train-freq 1 --max-grad-norm 0.01" + replay,
           "sac --env Pendulum-v1 --replay prioritized" + replay,
           "dqn --env BitFlipping-v0 --replay her --train-freq 1" + replay + " --n-steps 1",
           "ppo --env CartPole-v1 --batch-size 14 --n-epochs 3 --target-kl 1e-5" + rollouts,
           "trpo --env Pendulum-v1 --batch-size 14 --cg-max-steps 3 --n-critic-updates 2" + rollouts,
           "tqc --env Pendulum-v1 --n-quantiles 4" + replay,
           "crossq --env Pendulum-v1 --activation tanh --renorm-warmup-steps 2" + replay,
           "pqn --env CartPole-v1 --batch-size 14 --n-epochs 2" + rollouts,
           "a2c --env Pendulum-v1 --normalize-advantage" + rollouts,
           "vpg --env Pendulum-v1 --n-critic-updates 3" + rollouts,
       }) {
    CAPTURE(algo);
    succeed(kRl + "--overwrite --out alone --algo " + algo);
    succeed_on(3, kRl + "--overwrite --out three --algo " + algo);
    check_close_runs("alone", "three", 2e-4);
    succeed_on(2, kRl + "--overwrite --out two --algo " + algo);
    check_close_runs("alone", "two", 2e-4);
  }
  const std::string eval = "rl eval three --json --episodes 5";
  for (const int count : {2, 7}) CHECK(succeed_on(count, eval) == succeed(eval));
}

TEST_CASE_FIXTURE(Ranks,
                  "each rank gets an environment unless told otherwise, and a run resumes on any number") {
  const std::string train = "rl train --algo dqn --env CartPole-v1 --no-preset --steps 300 --log-every 50 ";
  const Finished raised = on(2, train + "--out a --stop-after 150");
  CHECK(times_in(raised.err, "n_envs is 2 and not 1") == 1);
  const Finished moved = on(3, "resume a");
  CHECK(times_in(moved.err, "had 2 ranks and now has 3") == 1);
  CHECK(times_in(moved.err, "only 2 of the 3 ranks") == 1);
  succeed(train + "--n-envs 2 --gradient-steps 2 --out b");
  check_close_runs("a", "b", 1e-4);
}

/// The processes that the launcher has started.
std::vector<pid_t> ranks_of(const Process& launcher) {
  std::vector<pid_t> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    std::string line;
    std::getline(std::ifstream(entry.path() / "stat"), line);
    std::istringstream fields(line);
    pid_t id = 0;
    pid_t parent = 0;
    std::string name;
    char state = 0;
    if (fields >> id >> name >> state >> parent && parent == launcher.id()) found.push_back(id);
  }
  return found;
}

TEST_CASE_FIXTURE(Ranks,
                  "a signal or a kill on one rank ends all, and resume gives the bits of an unbroken run") {
  const std::string train =
      kRl + "--algo td3 --env Pendulum-v1 --batch-size 9 --normalize-obs --checkpoint-every 500 ";
  for (const int signal : {SIGTERM, SIGKILL}) {
    std::filesystem::remove_all(folder / "cut");
    const Process process = start(2, train + "--out cut --steps 1e9");
    wait_for("cut/summary.json");
    for (int i = 0; i < 60'000 && summary("cut")["steps"] == 0; ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::vector<pid_t> ranks = ranks_of(process);
    REQUIRE(ranks.size() == 2);
    kill(ranks.back(), signal);
    const Finished finished = process.wait();
    CHECK(finished.status == 128 + signal);
    if (signal == SIGTERM) check_mentions(finished.err, "to continue: tachy resume cut");

    // The checkpoint may be one ahead of the summary.
    const std::string steps = " --steps " + std::to_string(summary("cut")["steps"].get<int>() + 700);
    succeed_on(2, "resume cut" + steps);
    succeed_on(2, train + "--out whole --overwrite" + steps);
    check_same_runs("cut", "whole");
  }
}

TEST_CASE_FIXTURE(Ranks, "a vision run on ranks resumes to the bit, with each rank's own batch norm") {
  const std::string train = kVision + "--model wrn-10-1 --dropout 0.1 ";
  succeed_on(2, train + "--out a");
  succeed_on(2, train + "--out b --stop-after 3");
  succeed_on(2, "resume b");
  check_same_runs("a", "b");

  const Finished refused = on(2, train + "--out a");
  CHECK(refused.status == 2);
  CHECK(times_in(refused.err, "tachy: a already holds a run") == 1);
}

TEST_CASE_FIXTURE(Ranks, "an error on one rank alone ends the others, and names it") {
  // The second rank reads its data from a folder that is not there.
  write_file(folder / "rank.sh",
             "exec \"$@\" --data \"data$(echo \"$OMPI_COMM_WORLD_RANK$PMI_RANK\" | tr -d 0)\"\n");
  const Finished finished =
      Process(folder, kVision + "--model mlp --out a", "", TACHY_LAUNCHER " 2 sh rank.sh").wait();
  CHECK(finished.status == 2);
  check_mentions(finished.err, "tachy: rank 1: ");
  check_mentions(finished.err, "data1");
}

TEST_CASE_FIXTURE(Ranks, "ranks run a sweep's runs one after another, and continue after one that diverges") {
  write_file(folder / "grid.toml", "learning_rate = [1e30, 1e-3]");
  const Finished finished =
      on(2, kRl + "--env Pendulum-v1 --steps 200 --batch-size 4 --config grid.toml --out s");
  CHECK(finished.status == 1);
  check_mentions(contents_of(folder / "s/learning_rate=1e+30/seed-0/error.txt"), "try a lower learning rate");
  CHECK(summary("s/learning_rate=0.001/seed-0")["ranks"] == 2);
  CHECK(summary("s/learning_rate=0.001/seed-0")["finished"] == true);
}

TEST_CASE_FIXTURE(Ranks, "ranks share the CPUs, and MPI is loaded only under a launcher") {
  const int cpus = json::parse(succeed("info --json"))["cpu"]["threads"];
  const json two = json::parse(succeed_on(2, "info --json"));
  CHECK(two["mpi"]["ranks"] == 2);
  CHECK(two["cpu"]["threads"] == std::max(cpus / 2, 1));
  CHECK(json::parse(start(1, "info --json").wait().out)["cpu"]["threads"] == cpus);
  CHECK(run(kVision + "--model mlp --out a", "LD_DEBUG=files").err.find("libmpi") == std::string::npos);
}

TEST_CASE_FIXTURE(Ranks, "a launcher that gives no MPI world is refused") {
  for (const char* variables :
       {"RANK=1 WORLD_SIZE=2", "RANK=0 WORLD_SIZE=2", "LOCAL_RANK=0", "PMI_SIZE=2 PMI_RANK=0"}) {
    const Finished finished = run(kVision + "--model mlp --out a", variables);
    CHECK(finished.status == 2);
    check_mentions(finished.err, "mpirun");
    CHECK(!std::filesystem::exists(folder / "a"));
  }
  CHECK(run(kVision + "--model mlp --out a", "RANK=0 LOCAL_RANK=0 WORLD_SIZE=1").status == 0);
  CHECK(run("info", "RANK=1").status == 0);
}

}  // namespace
}  // namespace tachy::testing
