#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tachy::rl {

/// The observations or actions that an environment allows. A value is size() consecutive floats.
class Space {
 public:
  /// Real vectors between `low` and `high`, which may be infinite. `shape` is for images and the like; by
  /// default the space is flat. Throws, naming the dimension, if a bound is NaN or low is above high.
  static Space box(std::vector<float> low, std::vector<float> high, std::vector<int64_t> shape = {});
  /// The choices 0 .. count - 1. A value is one float that holds the choice.
  static Space discrete(int64_t count);

  bool is_discrete() const { return count_ > 0; }
  /// The number of choices of a discrete space; 0 for a box.
  int64_t count() const { return count_; }
  /// The number of floats in one value.
  int64_t size() const { return static_cast<int64_t>(low_.size()); }
  /// The shape of a box; empty for a discrete space.
  const std::vector<int64_t>& shape() const { return shape_; }
  const std::vector<float>& low() const { return low_; }
  const std::vector<float>& high() const { return high_; }

  bool operator==(const Space&) const = default;

 private:
  Space() = default;

  std::vector<float> low_;
  std::vector<float> high_;
  std::vector<int64_t> shape_;
  int64_t count_ = 0;
};

/// A short description, such as "Box(8)" or "Discrete(4)".
std::string to_string(const Space& space);

/// The reward and the end-of-episode flags of one step.
struct Outcome {
  double reward = 0;
  /// The task reached a terminal state, whose value is 0.
  bool terminated = false;
  /// The episode was cut short, as by a time limit, so agents bootstrap from its last observation.
  bool truncated = false;
};

/// An environment. An episode must depend only on the seed given to reset() and the actions since, so that
/// runs are reproducible. check_env() tests this and the rest of the contract.
///
/// To resume in mid-episode, override save_state() and load_state(), or else replays_on_resume(). With
/// neither, a resumed run starts a new episode and records that it did.
class Env {
 public:
  virtual ~Env() = default;

  virtual Space observation_space() const = 0;
  virtual Space action_space() const = 0;
  /// Starts an episode and writes all of its first observation.
  virtual void reset(uint64_t seed, std::span<float> observation) = 0;
  /// Applies `action` and writes all of the next observation. It never resets by itself.
  virtual Outcome step(std::span<const float> action, std::span<float> observation) = 0;

  /// Everything that the next steps depend on, as bytes for a checkpoint. Empty if saving is not supported.
  virtual std::string save_state() const { return {}; }
  /// Restores a state from save_state(), and returns whether it could. It may be called before any reset().
  virtual bool load_state(const std::string& /*state*/) { return false; }
  /// Whether a resume may replay the episode's seed and actions. Only a simulator should return true.
  virtual bool replays_on_resume() const { return false; }
};

}  // namespace tachy::rl
