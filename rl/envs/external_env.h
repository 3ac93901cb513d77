#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include <tachy/rl/registry.h>

// Environments implemented in another language, such as Gymnasium's through the Python package.
namespace tachy::rl::detail {

/// The return and length of an episode of the underlying task. It spans several of the agent's episodes if a
/// wrapper ends one at each lost life.
struct EpisodeTotals {
  double reward = 0;
  double length = 0;
};

/// An environment implemented outside C++. It is stepped only on the agent's thread. By Gymnasium's
/// convention, only its first reset() uses the seed.
class ExternalEnv : public Env {
 public:
  /// Metadata for the model file: the structure of the spaces, and which resets are seeded.
  virtual std::map<std::string, std::string> labels() const = 0;
  /// A placeholder such as "<Pendulum-v1>" if the environment was modified so that its id no longer recreates
  /// it; otherwise empty.
  virtual std::string changed_name() const = 0;

  /// Whether it is a sub-environment of a vector environment, which steps all of them in one call. Each then
  /// gets set_action() before any is stepped, and an exception abandons the episodes of all.
  virtual bool is_sub_env() const = 0;
  virtual void set_action(std::span<const float> action) = 0;
  /// Whether the latest step was an autoreset, which ignores the action and returns a first observation.
  virtual bool was_autoreset() const = 0;
  /// The underlying task's episode that the latest step reported as finished, if any.
  virtual std::optional<EpisodeTotals> finished_episode() const = 0;

  /// Makes the following episodes depend only on the seed of the next reset().
  virtual void start_evaluation() = 0;
  /// Makes the next reset() repeat the episode in which `state` was saved. Returns false if replaying it is
  /// not allowed. `state` is empty if the checkpoint holds no state of the environment.
  virtual bool prepare_replay(const std::string& state) = 0;
};

/// Makes the environments whose ids are not registered in C++. Unset unless the Python package is loaded.
struct ExternalEnvFactory {
  std::function<std::unique_ptr<Env>(const std::string& id)> make;
  /// Makes an environment that renders its first episode into the file `video`.
  std::function<std::unique_ptr<Env>(const std::string& id, const std::filesystem::path& video)>
      make_recorder;
};

ExternalEnvFactory& external_env_factory();

}  // namespace tachy::rl::detail
