#pragma once

#include <tachy/rl/registry.h>

namespace tachy::rl {

/// Where an agent gets its environments: a registered id or a factory, for any n_envs, or one instance.
class EnvSource {
 public:
  EnvSource(std::string id) : factory_([id = std::move(id)] { return make_env(id); }) {}
  EnvSource(const char* id) : EnvSource(std::string(id)) {}
  template <std::convertible_to<EnvFactory> Factory>
  requires std::invocable<Factory> EnvSource(Factory factory) : factory_(std::move(factory)) {}
  template <std::derived_from<Env> Kind>
  EnvSource(std::unique_ptr<Kind> env) : instance_(std::move(env)) {}
  EnvSource(std::nullptr_t) {}

  /// Makes `count` environments. Throws if the source is one instance and `count` is above 1.
  std::vector<std::unique_ptr<Env>> take(int64_t count) &&;

 private:
  EnvFactory factory_;
  std::unique_ptr<Env> instance_;
};

}  // namespace tachy::rl
