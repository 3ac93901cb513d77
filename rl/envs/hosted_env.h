#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include <tachy/rl/registry.h>

// Environments that another language runs, as the Python package does Gymnasium's.
namespace tachy::rl::detail {

/// A whole episode of the task. It spans several of an agent's episodes if a wrapper ends one at each life.
struct EpisodeTotals {
  double reward = 0;
  double length = 0;
};

/// It is stepped only on the agent's own thread. As Gymnasium asks, only its first reset() uses the seed.
class HostedEnv : public Env {
 public:
  /// Stored with a model.
  virtual std::map<std::string, std::string> labels() const = 0;
  /// A name that is no id, if it has been changed so that its id does not make it again; else empty.
  virtual std::string changed_name() const = 0;

  /// Whether it is one of several that can only step together. Each is then told its action before any is
  /// stepped, and a failure ends the episodes of all.
  virtual bool is_member() const = 0;
  virtual void announce(std::span<const float> action) = 0;
  /// Whether its latest step took no action, and only gave the first observation of an episode.
  virtual bool was_idle() const = 0;
  /// The task's episode whose end its latest step made known.
  virtual std::optional<EpisodeTotals> finished_episode() const = 0;

  /// Makes what follows depend only on the seed of the next reset().
  virtual void start_evaluation() = 0;
  /// Makes the next reset() start the episode of a state from save_state() again, if that may be replayed.
  /// A checkpoint of format 1 has an empty state.
  virtual bool rewind(const std::string& state) = 0;
};

/// What make_env() asks for an id that is not registered. Both are empty in a program without a host.
struct EnvHost {
  std::function<std::unique_ptr<Env>(const std::string& id)> make;
  /// One that films itself, and writes the file when its first episode ends.
  std::function<std::unique_ptr<Env>(const std::string& id, const std::filesystem::path& video)> make_filmed;
};

EnvHost& env_host();

}  // namespace tachy::rl::detail
