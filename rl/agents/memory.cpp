#include <tachy/rl/agents/memory.h>

namespace tachy::rl::detail {
namespace {

/// Counts one network's weights, and its activations for a batch.
struct NetworkFloats {
  explicit NetworkFloats(const AgentSizes& sizes) {
    const auto width_of = [](const Space& space) {
      return static_cast<double>(space.is_discrete() ? space.count() : space.size());
    };
    double inputs = width_of(sizes.observations) + static_cast<double>(sizes.actions.size());
    activations = sizes.batch_size * inputs;
    const auto add_layer = [&](double outputs) {
      weights += (inputs + 1) * outputs;
      activations += sizes.batch_size * outputs;
      inputs = outputs;
    };
    for (const int64_t width : sizes.widths) add_layer(static_cast<double>(width));
    add_layer(width_of(sizes.actions));
  }

  double weights = 0;
  double activations = 0;
};

double floats_per_step(const AgentSizes& sizes) {
  return static_cast<double>(2 * sizes.observations.size() + sizes.actions.size() + 2);
}

}  // namespace

double off_policy_bytes(const AgentSizes& sizes, int64_t n_critics) {
  const NetworkFloats network(sizes);
  // Each weight has a target, a gradient and two moments, and each activation has a gradient.
  return sizeof(float) * static_cast<double>(n_critics + 1) * (5 * network.weights + 2 * network.activations);
}

double replay_buffer_bytes(const AgentSizes& sizes, int64_t rows) {
  return sizeof(float) * static_cast<double>(rows) * floats_per_step(sizes);
}

double on_policy_bytes(const AgentSizes& sizes, double rollout_rows) {
  const NetworkFloats network(sizes);
  // This is enough for TRPO, which keeps several vectors of the actor's size and takes second derivatives.
  // The rollout is copied into tensors, and those are shuffled.
  return sizeof(float) *
         (20 * network.weights + 6 * network.activations + 3 * rollout_rows * (floats_per_step(sizes) + 4));
}

}  // namespace tachy::rl::detail
