#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/rng.h>
#include <tachy/rl/env.h>

namespace tachy::rl {

/// A value that an algorithm keeps with each step, such as a cost. See Agent::add_column().
struct Column {
  std::string name;
  /// That of one step's value.
  Shape shape = {};
  /// Values are stored as floats, so an integer is exact up to 2^24.
  DType dtype = DType::float32;
};

/// Cuts [batch, floats] into these columns.
NamedTensors split_columns(const Tensor& floats, const std::vector<Column>& columns);
/// The floats of all columns in one step.
int64_t size_of(const std::vector<Column>& columns);

/// A batch of transitions. `reward` and `terminated` (1 or 0) are vectors; the others have a row for each.
/// A step that ended on a time limit is not terminated, and its `next_obs` is the episode's last.
/// With n-step returns, `reward` is their discounted sum and `1 - terminated` the further discount, so that
/// `reward + gamma * (1 - terminated) * value(next_obs)` is still the target.
struct Transitions {
  /// Rows as a Network takes them; uint8 if they are all bytes.
  Tensor obs;
  Tensor action;
  Tensor reward;
  Tensor next_obs;
  Tensor terminated;
  /// Importance weights for the loss of each row; undefined if the rows were drawn uniformly.
  Tensor weight = {};
  NamedTensors columns = {};
};

/// One row of Transitions, as an agent stores it: not normalised.
struct Transition {
  /// The environment that it is from.
  int64_t env;
  std::span<const float> obs;
  std::span<const float> action;
  float reward;
  std::span<const float> next_obs;
  float terminated;
  std::span<const float> columns = {};
};

/// What a replay buffer is to hold.
struct ReplaySpec {
  /// The floats of a stored observation, with its action mask.
  int64_t obs_size() const { return observations.size() + mask_size; }

  Space observations;
  int64_t action_size;
  int64_t capacity;
  int64_t mask_size = 0;
  int64_t n_envs = 1;
  int64_t n_steps = 1;
  std::vector<Column> columns = {};
  Device device = {};
  /// The agent's environments, or some of them. They outlive the buffer.
  EnvBase* env = nullptr;
};

/// Where an off-policy agent stores transitions, and samples them from. Each update calls prepare(), sample()
/// and, if the algorithm gives priorities, set_priorities(). The last two are compiled with the update, and
/// so are recorded once: they may use only tensor ops and host kernels.
class Replay {
 public:
  virtual ~Replay() = default;

  virtual int64_t size() const = 0;
  virtual void add(const Transition& transition) = 0;
  /// The episode of that environment's latest transition is over, for whatever reason.
  virtual void end_episode(int64_t /*env*/) {}

  /// Plain C++ before each sample, which may choose it and write it into tensors that sample() reads.
  /// `batch_size` is for all ranks together, and `progress` is Agent::progress().
  virtual void prepare(int64_t /*batch_size*/, double /*progress*/) {}
  /// `batch_size` is this rank's share of the current Shard.
  virtual Transitions sample(int64_t batch_size, const Rng& rng) const = 0;
  /// Gives the absolute TD errors of the latest sample's rows.
  virtual void set_priorities(const Tensor& /*errors*/) {}

  /// All that a resume needs. A run writes the rows of an experiment::AppendLog only once.
  virtual NamedTensors state() const = 0;
  /// Throws if load_state() could not take `state`.
  virtual void check_state(const NamedTensors& /*state*/) const {}
  virtual void load_state(const NamedTensors& state) = 0;
};

/// Makes an empty buffer. An agent calls it again when its algorithm adds a column.
using ReplayMaker = std::function<std::unique_ptr<Replay>(const ReplaySpec& spec)>;

}  // namespace tachy::rl
