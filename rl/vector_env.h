#pragma once

#include <functional>
#include <memory>

#include <tachy/rl/env.h>

namespace tachy::rl {

/// The arrays that a VectorEnv writes, with a row or an entry for each of its environments. tachy owns them,
/// and keeps them at the same addresses for all calls of a training or of an evaluation.
struct EnvArrays {
  /// When an episode ends, the row is its final observation.
  std::span<float> observations;
  /// These three are 0 when step() is called. Outcome explains them.
  std::span<double> rewards;
  std::span<uint8_t> terminated;
  std::span<uint8_t> truncated;
  /// 1 for an environment whose episode has not begun, such as an agent that joins a game late. reset() sets
  /// it in place of writing a first observation, and a later reset() or step() writes that and clears it. A
  /// step() that finds it set must ignore that action: the step counts, but nothing is learned from it.
  std::span<uint8_t> waiting;
};

/// A batch of environments with the same spaces, which one call steps. Agents step all environments through
/// this interface; an Env is the easy way to write a batch of one.
class VectorEnv : public EnvBase {
 public:
  /// The number of environments.
  virtual int64_t size() const = 0;
  /// Starts an episode in each environment i for which `which[i]` is set, from `seeds[i]`. Those are the ones
  /// whose episodes have just ended; or all of them, at the start and after an exception.
  virtual void reset(std::span<const uint8_t> which, std::span<const uint64_t> seeds,
                     const EnvArrays& arrays) = 0;
  /// Applies a row of `actions` to each environment that is not waiting. It never resets by itself.
  virtual void step(std::span<const float> actions, const EnvArrays& arrays) = 0;

  /// These are Env's, for one environment. The first two are not called for one that is waiting.
  virtual bool info(int64_t /*env*/, std::string_view /*name*/, std::span<float> /*values*/) const {
    return false;
  }
  virtual bool action_masks(int64_t env, std::span<float> mask) const {
    return info(env, "action_mask", mask);
  }
  /// State that the environments share can go with the first. A resume loads every state in order, the empty
  /// ones too, and starts new episodes in all environments unless each was accepted.
  virtual std::string save_state(int64_t /*env*/) const { return {}; }
  virtual bool load_state(int64_t /*env*/, const std::string& /*state*/) { return false; }
};

/// Makes a batch of `count` environments. It may make fewer, and is then called again for the rest.
using VectorEnvFactory = std::function<std::unique_ptr<VectorEnv>(int64_t count)>;

}  // namespace tachy::rl
