#pragma once

#include <tachy/rl/replay.h>

namespace tachy::rl {

namespace detail {
class FrameStore;
class RowRing;
}  // namespace detail

/// The latest `capacity` transitions, sampled uniformly. Each keeps its own next observation, so no sample
/// joins two episodes. A pixel takes a byte, and a frame that several observations share is stored once.
///
/// On the CPU, memory is taken as it fills. A buffer of images, or one that would take more than half of a
/// GPU's free memory, stays on the CPU and uploads each sample.
class ReplayBuffer : public Replay {
 public:
  explicit ReplayBuffer(const ReplaySpec& spec);
  ReplayBuffer(int64_t capacity, int64_t obs_size, int64_t action_size, Device device = {});
  ReplayBuffer(ReplayBuffer&&) noexcept;
  ReplayBuffer& operator=(ReplayBuffer&&) noexcept;
  ~ReplayBuffer() override;

  int64_t size() const override;
  int64_t capacity() const;
  /// Where the rows are kept.
  Device device() const;
  /// The count of all transitions so far. The next goes to the row `added() % capacity()`.
  int64_t added() const { return added_; }
  void add(const Transition& transition) override;
  void add(std::span<const float> obs, std::span<const float> action, float reward,
           std::span<const float> next_obs, bool terminated);
  /// Samples with replacement. A compiled call sees the transitions that are added later.
  Transitions sample(int64_t batch_size, const Rng& rng) const override;
  /// The transitions in these rows, given as an int64 vector. It can be compiled too.
  Transitions at(const Tensor& index) const;

  /// The filled rows from the oldest on and their frames, as AppendLogs, and the count of all transitions.
  NamedTensors state() const override;
  void check_state(const NamedTensors& state) const override;
  /// Changes nothing if check_state() throws.
  void load_state(const NamedTensors& state) override;

 private:
  void set_added(int64_t added);

  int64_t obs_size_;
  std::vector<Column> columns_;
  std::unique_ptr<detail::FrameStore> frames_;
  /// The widths of the parts of a row, in the order of Transition.
  std::vector<int64_t> widths_;
  std::unique_ptr<detail::RowRing> rows_;
  Tensor size_;
  int64_t added_ = 0;
  std::vector<float> row_;
};

}  // namespace tachy::rl
