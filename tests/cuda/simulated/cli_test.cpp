#include "cli/fixture.h"

namespace tachy::testing {
namespace {

const std::string kSac =
    "rl train --env Pendulum-v1 --no-preset --learning-starts 5 --steps 12 --log-every 4 --eval-episodes 0 ";
const std::string kWrn =
    "vision train --model wrn-10-1 --data data --batch-size 16 --max-steps 4 --log-every 2 ";

TEST_CASE_FIXTURE(Vision,
                  "auto keeps a small network on the CPU without loading CUDA, and says what it chose") {
  const Finished small = run(kSac + "--net-arch 64,64 --batch-size 100 --out small", "LD_DEBUG=files");
  check_mentions(small.err, "device: cpu, since a step is too small");
  CHECK(small.err.find("cublas") == std::string::npos);
  check_mentions(run(kSac + "--steps 5 --out wide").err, "device: cuda:0");
  check_mentions(run(kWrn + "--max-steps 1 --out wrn").err, "device: cuda:0");
  CHECK(summary("wrn")["device"] == "cuda:0");
  check_mentions(contents_of(folder / "wrn/config.toml"), "device = \"cuda:0\"");
  check_mentions(run(kWrn + "--max-steps 1 --out none", "TACHY_SIMULATOR_DEVICES=0").err,
                 "device: cpu, since");
  check_mentions(run(kWrn + "--out x --device cuda", "TACHY_CUDA_MODULE=missing.so").err,
                 "does not load: missing.so");
}

TEST_CASE_FIXTURE(Fixture, "an agent on a GPU resumes to the bit, and its run opens without one") {
  const std::string train = kSac + "--net-arch 8,8 --batch-size 4 --device cuda:1 ";
  succeed(train + "--out a");
  succeed(train + "--out b --stop-after 7");
  succeed("resume b");
  check_same_runs("a", "b");
  CHECK(summary("b")["device"] == "cuda:1");
  CHECK(run("resume b --steps 14", "TACHY_SIMULATOR_DEVICES=0").status == 2);
  CHECK(run("resume b --steps 14 --device cpu", "TACHY_SIMULATOR_DEVICES=0").status == 0);
  check_mentions(succeed("rl eval a --episodes 1 --device cuda"), "over 1 episodes");
}

TEST_CASE_FIXTURE(
    Vision,
    "a deterministic run in bf16 stores its algorithms, and its config and a resumed run reproduce it") {
  succeed(kWrn + "--precision bf16 --deterministic --dropout 0.1 --out a");
  check_mentions(contents_of(folder / "a/config.toml"), "nhwc,bfloat16,deterministic=");
  succeed("vision train --config a/config.toml --out b --stop-after 3");
  succeed("resume b");
  check_same_runs("a", "b");
  const double loss = json::parse(succeed("vision eval a --json --device cpu"))["loss"];
  CHECK(loss == doctest::Approx(summary("a")["eval"]["loss"].get<double>()).epsilon(0.02));
  check_refused("vision eval a --device cpu --precision tf32", "not available on the CPU");
}

TEST_CASE_FIXTURE(Vision,
                  "a named algorithm runs wherever it fits, and each pass that it does not fit is reported") {
  const Finished finished =
      run(kWrn + "--max-steps 1 --conv-algo winograd --trace --out a", "TACHY_SIMULATOR_SM=80");
  CHECK(finished.status == 0);
  check_mentions(finished.err,
                 "warning: cuDNN has no winograd for the weight_grad pass of 16x8x8>32,k3x3,s2x2,p1x1");
  check_mentions(finished.err, "| winograd_fused ");

  succeed(kWrn + "--conv-algo fft --stop-after 2 --out b");
  const Finished moved = run("resume b --device cpu");
  CHECK(moved.status == 0);
  check_mentions(moved.err, "warning: fft needs a GPU");
}

TEST_CASE_FIXTURE(Fixture, "info lists the GPUs, and check refuses what is none") {
  const json cuda = json::parse(succeed("info --json"))["cuda"];
  CHECK(cuda["built"] == true);
  CHECK(cuda["devices"] == 3);
  CHECK(cuda["module"] == std::getenv("TACHY_CUDA_MODULE"));
  check_refused("check --device cpu", "compares a GPU with the CPU");
  check_refused("check --device gpu:1", "did you mean 'cuda:1'");
  check_refused("check --only opz", "did you mean 'ops'");
  check_refused("check --device cuda:7", "not available");
}

}  // namespace
}  // namespace tachy::testing
