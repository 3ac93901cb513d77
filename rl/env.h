#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tachy::rl {

/// The observations or actions that an environment allows. A value is a run of size() floats.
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
  /// Empty for a discrete space.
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

/// Such as "Box(8)" or "Discrete(4)".
std::string to_string(const Space& space);

/// What a step led to.
struct Outcome {
  double reward = 0;
  /// The task itself ended: nothing more can be earned from here.
  bool terminated = false;
  /// The episode was cut short, by a time limit say: the last observation still has a value.
  bool truncated = false;
};

/// An environment. An episode must depend only on the seed given to reset() and the actions since: that is
/// how a run repeats. check_env() tests this and the rest of the contract.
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

  /// All that its next steps depend on, as bytes for a checkpoint. Empty if it offers no state.
  virtual std::string save_state() const { return {}; }
  /// Goes back to a state from save_state(), perhaps before any reset(). Returns whether it could.
  virtual bool load_state(const std::string& /*state*/) { return false; }
  /// Whether a resume may send it the episode's seed and actions again. Only a simulator should say yes.
  virtual bool replays_on_resume() const { return false; }
};

}  // namespace tachy::rl
