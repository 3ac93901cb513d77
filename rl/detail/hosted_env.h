#pragma once

#include <filesystem>
#include <map>

#include <tachy/rl/registry.h>

// Environments that another language runs, as the Python package does Gymnasium's.
namespace tachy::rl::detail {

/// It is stepped only on the agent's own thread.
class HostedEnv : public Env {
 public:
  /// Stored with a model.
  virtual std::map<std::string, std::string> labels() const = 0;

  /// Whether it is one of several that can only step together. Each is then told its action before any is
  /// stepped, a failure ends the episodes of all, and no episode can be played again.
  virtual bool is_member() const = 0;
  virtual void announce(std::span<const float> action) = 0;
  /// Whether its latest step took no action, and only gave the first observation of an episode.
  virtual bool was_idle() const = 0;
};

/// What make_env() asks for an id that is not registered. Both are empty in a program without a host.
struct EnvHost {
  std::function<std::unique_ptr<Env>(const std::string& id)> make;
  /// One that films itself, and writes the file when its first episode ends.
  std::function<std::unique_ptr<Env>(const std::string& id, const std::filesystem::path& video)> make_filmed;
};

EnvHost& env_host();

}  // namespace tachy::rl::detail
