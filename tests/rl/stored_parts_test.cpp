#include <tachy/core/ops.h>
#include <tachy/rl/dqn.h>
#include <tachy/rl/train/training.h>

#include "support/files.h"
#include "support/tensors.h"

namespace tachy::testing {
namespace {

struct LinearDqnOptions : rl::DqnOptions {
  LinearDqnOptions() {
    actor = [](const rl::NetworkSpec& spec, const Rng& rng) {
      return nn::Linear(spec.inputs(), spec.outputs, rng);
    };
  }
};

TEST_CASE("the commands find a registered encoder and a registered algorithm's own actor") {
  rl::register_encoder(
      "five", [](const rl::Space& space, const Rng& rng) { return nn::Linear(space.size(), 5, rng); });
  rl::register_algorithm<rl::Dqn, LinearDqnOptions>("linear-dqn");
  const Scratch folder;
  const experiment::Summary summary = rl::train({{"algo", "linear-dqn"},
                                                 {"env", "CartPole-v1"},
                                                 {"encoder", "five"},
                                                 {"steps", 120},
                                                 {"eval_episodes", 2}},
                                                {.folder = folder / "run", .quiet = true});
  CHECK(rl::evaluate_model(folder / "run", {{"episodes", 2}}) == summary.eval);

  // As `tachy export` loads it.
  const rl::detail::StoredPolicy stored(folder / "run", {});
  CHECK(stored.policy->model().tensors.at("actor.head.weight").shape() == Shape(2, 5));
  CHECK_THROWS_WITH(rl::evaluate_model(folder / "run", {{"encoder", "mine:make"}}),
                    doctest::Contains("Python package"));
}

}  // namespace
}  // namespace tachy::testing
