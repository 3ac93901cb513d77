#pragma once

#include <span>
#include <vector>

#include <tachy/core/rng.h>

namespace tachy::rl {

/// A batch of transitions. `reward` and `terminated` (1 or 0) are vectors; the others have a row for each.
/// A step that ended on a time limit is not terminated, and its `next_obs` is the episode's last.
/// With n-step returns, `reward` is their discounted sum and `1 - terminated` the further discount, so that
/// `reward + gamma * (1 - terminated) * value(next_obs)` is still the target.
struct Transitions {
  Tensor obs;
  Tensor action;
  Tensor reward;
  Tensor next_obs;
  Tensor terminated;
};

/// The latest `capacity` transitions. Each keeps its own next observation, so no sample joins two episodes.
/// On the CPU, memory is taken as it fills. A buffer that would take more than half of a GPU's free memory
/// stays on the CPU, and uploads each sample.
class ReplayBuffer {
 public:
  ReplayBuffer(int64_t capacity, int64_t obs_size, int64_t action_size, Device device = {});
  ReplayBuffer(ReplayBuffer&&) noexcept = default;
  ReplayBuffer& operator=(ReplayBuffer&&) noexcept = default;

  int64_t size() const;
  void add(std::span<const float> obs, std::span<const float> action, float reward,
           std::span<const float> next_obs, bool terminated);
  /// Likewise, with `1 - terminated` given as the `weight` of the next observation's value.
  void add_weighted(std::span<const float> obs, std::span<const float> action, float reward,
                    std::span<const float> next_obs, float weight);
  /// Samples uniformly, with replacement. A compiled call sees the transitions that are added later.
  Transitions sample(int64_t batch_size, const Rng& rng) const;

  /// The filled rows, and the count of all transitions added.
  NamedTensors state() const;
  /// Throws if `state` is of a buffer with other sizes.
  void check_state(const NamedTensors& state) const;
  /// Changes nothing if check_state() throws.
  void load_state(const NamedTensors& state);

 private:
  void set_added(int64_t added);
  /// What state() is after so many transitions.
  NamedTensors state_after(int64_t added) const;

  /// The widths of the parts of a row, in the order of Transitions.
  std::vector<int64_t> widths_;
  Tensor rows_;
  Tensor size_;
  int64_t added_ = 0;
  std::vector<float> row_;
};

}  // namespace tachy::rl
