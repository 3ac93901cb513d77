#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <tachy/rl/space.h>

namespace tachy::rl {

/// The reward and the end-of-episode flags of one step.
struct Outcome {
  double reward = 0;
  /// The task reached a terminal state, whose value is 0.
  bool terminated = false;
  /// The episode was cut short, as by a time limit, so agents bootstrap from its last observation.
  bool truncated = false;
};

/// What an Env and a VectorEnv have in common: the description of their task.
class EnvBase {
 public:
  virtual ~EnvBase() = default;

  /// The spaces of one environment.
  virtual Space observation_space() const = 0;
  virtual Space action_space() const = 0;

  /// For hindsight replay, where an observation is a dict with "achieved_goal" and "desired_goal". `achieved`
  /// and `desired` have a row for each of `rewards`, which may be none. It writes the reward of a step that
  /// ends at the one goal when the other is wanted, and returns whether the environment can tell.
  virtual bool compute_reward(std::span<const float> /*achieved*/, std::span<const float> /*desired*/,
                              std::span<float> /*rewards*/) const {
    return false;
  }
  /// Likewise 1 if such a step terminates its episode, and else 0.
  virtual bool compute_terminated(std::span<const float> /*achieved*/, std::span<const float> /*desired*/,
                                  std::span<float> /*terminated*/) const {
    return false;
  }
};

/// An environment. An episode must depend only on the seed given to reset() and the actions since, so that
/// runs are reproducible. check_env() tests this and the rest of the contract.
///
/// To resume in mid-episode, override save_state() and load_state(), or else replays_on_resume(). With
/// neither, a resumed run starts a new episode and records that it did.
class Env : public EnvBase {
 public:
  /// Starts an episode and writes all of its first observation.
  virtual void reset(uint64_t seed, std::span<float> observation) = 0;
  /// Applies `action` and writes all of the next observation. It never resets by itself.
  virtual Outcome step(std::span<const float> action, std::span<float> observation) = 0;

  /// Writes the named entry of Gymnasium's `info` for the latest step, such as "is_success" or "cost", and
  /// returns whether there is one.
  virtual bool info(std::string_view /*name*/, std::span<float> /*values*/) const { return false; }
  /// For the option action_masks: writes 1 for each choice that the next step allows and 0 for the others,
  /// Space::mask_size() in all. Returns whether the environment has masks.
  virtual bool action_masks(std::span<float> mask) const { return info("action_mask", mask); }

  /// Everything that the next steps depend on, as bytes for a checkpoint. Empty if saving is not supported.
  virtual std::string save_state() const { return {}; }
  /// Restores a state from save_state(), and returns whether it could. It may be called before any reset().
  virtual bool load_state(const std::string& /*state*/) { return false; }
  /// Whether a resume may replay the episode's seed and actions. Only a simulator should return true.
  virtual bool replays_on_resume() const { return false; }
};

}  // namespace tachy::rl
