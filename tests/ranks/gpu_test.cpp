#include "ranks/launch.h"

namespace tachy::testing {
namespace {

TEST_CASE_FIXTURE(Ranks, "each rank takes a GPU of its own, and NCCL gives the weights of one process") {
  const std::string wrn =
      "vision train --model wrn-10-1 --data data --batch-size 5 --max-steps 3 --learning-rate 0.01 --dropout "
      "0.2 "
      "--sync-batch-norm --eval-split none ";
  succeed(wrn + "--device cpu --out alone");
  check_mentions(on(2, wrn + "--out spread").err, "device: cuda:0");
  check_close_runs("alone", "spread", 1e-3);
  check_mentions(contents_of(folder / "spread/config.toml"), "device = \"cuda\"");
  check_mentions(on(2, wrn + "--device cuda:0 --out a").err, "with --device cuda each takes its own");
  check_mentions(
      start(2, wrn + "--device cuda --out a", "unset CUDA_VISIBLE_DEVICES; TACHY_SIMULATOR_DEVICES=1")
          .wait()
          .err,
      "a GPU of its own");

  const std::string sac =
      "rl train --env Pendulum-v1 --no-preset --n-envs 2 --learning-starts 6 --steps 14 --eval-episodes 0 "
      "--net-arch 8,8 --batch-size 5 --overwrite ";
  succeed(sac + "--device cpu --out alone");
  succeed_on(2, sac + "--device cuda --out spread");
  check_close_runs("alone", "spread", 1e-4);
}

TEST_CASE_FIXTURE(Ranks, "ranks that see one GPU, a wrong all-reduce and a lost peer are all noticed") {
  const std::string wrn =
      "vision train --model wrn-10-1 --data data --batch-size 4 --eval-split none --overwrite --out a ";
  const auto says = [&](const std::string& flags, const std::string& environment, const std::string& part) {
    const Finished finished = start(2, wrn + flags, "MPIEXEC_TIMEOUT=90 " + environment).wait();
    check_mentions(finished.err, part);
    return finished.status;
  };
  const std::string shared = "CUDA_VISIBLE_DEVICES=0 TACHY_SIMULATOR_DEVICES=1";
  CHECK(says("--max-steps 1", shared, "device: cpu, since ranks 0 and 1 have the same GPU") == 0);
  CHECK(says("--max-steps 1 --device cuda", shared, "ranks 0 and 1 have the same GPU") != 0);
  CHECK(says("--max-steps 1", "TACHY_SIMULATOR_DEFECT=all_reduce", "device: cpu, since NCCL") == 0);
  CHECK(says("--max-steps 6", "TACHY_SIMULATOR_DEFECT=lost_peer", "NCCL failed: a peer is lost") != 0);
}

TEST_CASE_FIXTURE(Ranks, "a sweep gives each GPU a run") {
  succeed("rl train --env Pendulum-v1 --steps 2 --eval-episodes 0 --device cuda --seeds 0-2 --out s");
  for (const std::string seed : {"0", "1", "2"}) CHECK(summary("s/seed-" + seed)["device"] == "cuda:" + seed);
}

}  // namespace
}  // namespace tachy::testing
