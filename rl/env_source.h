#pragma once

#include <tachy/rl/registry.h>
#include <tachy/rl/vector_env.h>

namespace tachy::rl {

/// Where an agent gets its environments: a registered id or a factory, for any n_envs; or one Env or
/// VectorEnv, whose size must be n_envs.
class EnvSource {
 public:
  EnvSource(std::string id) : EnvSource([id = std::move(id)] { return make_env(id); }) {}
  EnvSource(const char* id) : EnvSource(std::string(id)) {}
  template <std::convertible_to<EnvFactory> Factory>
  requires std::invocable<Factory> EnvSource(Factory factory) : factory_(batches_of(std::move(factory))) {}
  template <std::convertible_to<VectorEnvFactory> Factory>
  requires std::invocable<Factory, int64_t> EnvSource(Factory factory) : factory_(std::move(factory)) {}
  template <std::derived_from<Env> Kind>
  EnvSource(std::unique_ptr<Kind> env) : instance_(batch_of(std::move(env))) {}
  template <std::derived_from<VectorEnv> Kind>
  EnvSource(std::unique_ptr<Kind> env) : instance_(std::move(env)) {}
  EnvSource(std::nullptr_t) {}

  /// Makes batches that hold `count` environments in all. Throws if the source cannot make that number.
  std::vector<std::unique_ptr<VectorEnv>> take(int64_t count) &&;

 private:
  static std::unique_ptr<VectorEnv> batch_of(std::unique_ptr<Env> env);
  static VectorEnvFactory batches_of(EnvFactory factory);

  VectorEnvFactory factory_;
  std::unique_ptr<VectorEnv> instance_;
};

}  // namespace tachy::rl
