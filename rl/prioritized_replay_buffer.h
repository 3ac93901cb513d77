#pragma once

#include <tachy/rl/replay_buffer.h>
#include <tachy/rl/replay_options.h>

namespace tachy::rl {

/// Proportional prioritised replay (Schaul et al. 2015, arXiv:1511.05952). A transition is drawn with a
/// probability P proportional to (|TD error| + eps)^alpha, and a new one has the greatest priority so far.
class PrioritizedReplayBuffer : public ReplayBuffer {
 public:
  explicit PrioritizedReplayBuffer(const ReplaySpec& spec, const PrioritizedOptions& options = {});
  ~PrioritizedReplayBuffer() override;

  using ReplayBuffer::add;
  void add(const Transition& transition) override;
  /// Puts the latest priorities into effect, and sets beta: beta0 at a `progress` of 0, and 1 at 1.
  void prepare(int64_t batch_size, double progress) override;
  /// One row from each of `batch_size` equal parts of the total priority. Its weight is P^-beta, divided by
  /// the batch's greatest.
  Transitions sample(int64_t batch_size, const Rng& rng) const override;
  /// For the sample that followed prepare(). A row whose error is not finite keeps its priority.
  void set_priorities(const Tensor& errors) override;

  /// Also "priorities", one for each filled row and already to the power alpha, and "greatest_priority".
  NamedTensors state() const override;
  void check_state(const NamedTensors& state) const override;
  void load_state(const NamedTensors& state) override;

 private:
  struct Priorities;

  PrioritizedOptions options_;
  Device device_;
  Tensor beta_;
  /// The rows of the latest sample, for all ranks.
  Tensor sampled_;
  std::unique_ptr<Priorities> priorities_;
};

}  // namespace tachy::rl
