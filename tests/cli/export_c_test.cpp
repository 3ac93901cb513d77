// Policies and classifiers as C. tests/export_c checks the ops.

#include <tachy/experiment/run/formats.h>
#include <tachy/rl/export_c.h>
#include <tachy/vision/classifier.h>

#include "cli/fixture.h"
#include "support/c_program.h"

namespace tachy::testing {
namespace {

TEST_CASE_FIXTURE(Fixture, "each algorithm's 64-64 policy gives tachy's actions in C") {
  const std::string off_policy = " --steps 120 --learning-starts 100 --batch-size 8";
  const std::string on_policy = " --steps 128 --n-steps 64";
  CProgram program;
  for (const auto& [name, options] : std::map<std::string, std::string>{
           {"sac", "--algo sac --env Pendulum-v1" + off_policy},
           {"td3", "--algo td3 --env LunarLanderContinuous-v3" + off_policy},
           {"ddpg", "--algo ddpg --env MountainCarContinuous-v0" + off_policy},
           {"dqn", "--algo dqn --env Acrobot-v1" + off_policy},
           {"crossq", "--algo crossq --env Pendulum-v1" + off_policy},
           {"qrdqn", "--algo dqn --env Acrobot-v1 --dueling --n-quantiles 4" + off_policy},
           {"pqn", "--algo pqn --env CartPole-v1 --no-preset" + on_policy},
           {"ppo", "--algo ppo --env Pendulum-v1 --normalize-obs --learning-rate 0.01" + on_policy},
           {"trpo", "--algo trpo --env CartPole-v1 --normalize-obs" + on_policy},
           {"vpg", "--algo vpg --env LunarLanderContinuous-v3" + on_policy}}) {
    succeed(
        fmt::format("rl train {} --net-arch 64,64 --eval-episodes 1 --threads 1 --out {}", options, name));
    succeed(fmt::format("export {} --out {}", name, (program.folder / (name + ".c")).string()));
    check_mentions(contents_of(program.folder / (name + ".c")),
                   fmt::format("void {}_act(const float* observation, float* action)", name));
    program.include(name + ".c");
    const auto policy = rl::load_policy(folder / name);
    const Tensor observations = 3 * Rng(0).normal({20, policy->observation_size()});
    const Tensor actions = policy->act(observations, true);
    CHECK(any(actions != actions[0]).item<bool>());
    for (int i = 0; i < 20; ++i) program.call(name, name + "_act", {observations[i]}, {actions[i]}, 3e-6);
  }
  const double error = program.check(c_compilers());
  MESSAGE("greatest error of an action: ", error);
  CHECK(error < 1e-5);
  if (!is_installed("arm-none-eabi-gcc")) return;
  // The object must call no routine that emulates double precision.
  const std::string needs =
      run_in(program.folder,
             kCortexM4 + kStrictC + " -O2 -c sac.c ppo.c dqn.c && arm-none-eabi-nm -u sac.o ppo.o dqn.o");
  check_mentions(needs, "tanhf");
  for (const char* routine : {"__aeabi_d", "2d\n"}) CHECK(needs.find(routine) == std::string::npos);
}

TEST_CASE_FIXTURE(Vision,
                  "a classifier in C takes an image of the training size, or of the size that is given") {
  CProgram program;
  const auto add = [&](const std::string& name, const std::string& model, const std::string& flags,
                       const Shape& shape) {
    succeed(fmt::format("export {} --out {} {}", model, (program.folder / (name + ".h")).string(), flags));
    program.include(name + ".h");
    const Tensor image = Rng(0).uniform(shape);
    program.call(name, name + "_forward", {image},
                 {vision::Classifier::load(folder / model)(unsqueeze(image, 0))}, 1e-5);
  };
  succeed("vision train --data data --model wrn-10-1 --dropout 0.3 --max-steps 2 --batch-size 8 --out wrn");
  add("usual", "wrn", "", {1, 8, 8});
  TensorFile file = load_safetensors(folder / "wrn/model.safetensors");
  for (const char* key : {"image_shape", "checksum"}) file.metadata.erase(key);
  save_safetensors(folder / "sizeless.safetensors", file);
  check_refused("export sizeless.safetensors --out a.c", "give --image-size");
  add("oblong", "sizeless.safetensors", "--image-size 5,12", {1, 5, 12});
  program.check(c_compilers(1));
  check_refused("export wrn --out a.c --image-size 0", "--image-size must be at least 1");
  check_refused("export wrn --out a.c --image-size 1,2,3", "a height and a width");
  check_refused("export wrn --image-size 8", "written as C");
}

TEST_CASE_FIXTURE(Fixture, "a policy in memory exports as C, and C never replaces a run's file") {
  std::filesystem::copy(golden("run-v1"), folder / "old");
  CHECK(succeed("export old --out policy.h") == "wrote the policy to policy.h\n");
  rl::export_c(*rl::load_policy(folder / "old"), folder / "live/policy.h",
               experiment::detail::read_model(folder / "old/model.safetensors").metadata);
  CHECK(contents_of(folder / "live/policy.h") == contents_of(folder / "policy.h"));
  check_mentions(contents_of(folder / "policy.h"), R"("env": "Pendulum-v1")");

  std::filesystem::create_symlink("old/model.safetensors", folder / "link.c");
  check_refused("export old --out link.c", "a run's own file");
  CHECK(contents_of(folder / "link.c") == contents_of(golden("run-v1/model.safetensors")));
}

}  // namespace
}  // namespace tachy::testing
