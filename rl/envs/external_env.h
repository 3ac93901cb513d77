#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include <tachy/rl/registry.h>
#include <tachy/rl/vector_env.h>

// Environments implemented in another language, such as Gymnasium's through the Python package.
namespace tachy::rl::detail {

/// The return and length of an episode of the underlying task. It spans several of the agent's episodes if a
/// wrapper ends one at each lost life.
struct EpisodeTotals {
  double reward = 0;
  double length = 0;
};

/// The second base of an Env or a VectorEnv that is implemented outside C++. It is stepped only on the
/// agent's thread. By Gymnasium's convention, it may use only the seed of its first reset().
class ExternalEnv {
 public:
  virtual ~ExternalEnv() = default;

  /// Metadata for the model file: the structure of the spaces, and which resets are seeded.
  virtual std::map<std::string, std::string> labels() const = 0;
  /// A placeholder such as "<Pendulum-v1>" if the environment was modified so that its id no longer recreates
  /// it; otherwise empty.
  virtual std::string changed_name() const = 0;

  /// Says that masks will be read. Returns false if the environment is known to have none.
  virtual bool use_masks() = 0;
  /// The underlying task's episode that the latest step reported as finished in that environment, if any.
  virtual std::optional<EpisodeTotals> finished_episode(int64_t env) const = 0;

  /// Makes the following episodes depend only on the seed of the next reset().
  virtual void start_evaluation() = 0;
  /// Makes the next reset() repeat the episode in which `state` was saved. Returns false if replaying it is
  /// not allowed. `state` is empty if the checkpoint holds no state of the environment.
  virtual bool prepare_replay(const std::string& state) = 0;
};

/// `env`, or the Env that it holds, as an ExternalEnv; null if it is not one.
ExternalEnv* as_external(VectorEnv& env);

/// Makes the environments whose ids are not registered in C++. Unset unless the Python package is loaded.
struct ExternalEnvFactory {
  std::function<std::unique_ptr<Env>(const std::string& id)> make;
  /// Makes an environment that renders its first episode into the file `video`.
  std::function<std::unique_ptr<Env>(const std::string& id, const std::filesystem::path& video)>
      make_recorder;
};

ExternalEnvFactory& external_env_factory();

}  // namespace tachy::rl::detail
