#include <algorithm>

#include <tachy/rl/agents/memory.h>
#include <tachy/rl/replay/frame_store.h>

namespace tachy::rl::detail {
namespace {

/// Counts one network's weights, and its activations for a batch.
struct NetworkFloats {
  explicit NetworkFloats(const AgentSizes& sizes) {
    const auto width_of = [](const Space& space) {
      return static_cast<double>(space.mask_size() + std::ranges::count(space.counts(), 0));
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

double bytes_per_step(const AgentSizes& sizes) {
  const Space& observations = sizes.observations;
  const int64_t packed = FrameStore(observations, observations.size(), 0).packed_size();
  return sizeof(float) * static_cast<double>(2 * packed + sizes.actions.size() + 2) +
         FrameStore::bytes_per_step(observations);
}

}  // namespace

double off_policy_bytes(const AgentSizes& sizes, int64_t n_critics) {
  const NetworkFloats network(sizes);
  // Each weight has a target, a gradient and two moments, and each activation has a gradient.
  return sizeof(float) * static_cast<double>(n_critics + 1) * (5 * network.weights + 2 * network.activations);
}

double replay_buffer_bytes(const AgentSizes& sizes, int64_t rows) {
  return static_cast<double>(rows) * bytes_per_step(sizes);
}

double on_policy_bytes(const AgentSizes& sizes, double rollout_rows) {
  const NetworkFloats network(sizes);
  // This is enough for TRPO, which keeps several vectors of the actor's size and takes second derivatives.
  // The rollout is copied into tensors, and those are shuffled.
  const double unpacked = static_cast<double>(sizes.observations.size()) *
                          (sizes.observations.kind() == Space::Kind::bytes ? 1 : sizeof(float));
  return sizeof(float) * (20 * network.weights + 6 * network.activations) +
         rollout_rows * (2 * bytes_per_step(sizes) + 2 * unpacked + 12 * sizeof(float));
}

}  // namespace tachy::rl::detail
