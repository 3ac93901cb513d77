#include <map>
#include <mutex>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/rl/envs/bit_flipping.h>
#include <tachy/rl/envs/classic_control.h>
#include <tachy/rl/envs/external_env.h>
#include <tachy/rl/envs/lunar_lander.h>
#include <tachy/rl/registry.h>

namespace tachy::rl {
namespace {

using tachy::detail::refuse;

struct Registry {
  std::mutex mutex;
  std::map<std::string, EnvFactory, std::less<>> factories{
      {"Acrobot-v1", [] { return make_acrobot(); }},
      {"BitFlipping-v0", [] { return make_bit_flipping(); }},
      {"CartPole-v1", [] { return make_cart_pole(); }},
      {"CartPoleNoVel-v1", make_cart_pole_without_velocities},
      {"LunarLander-v3", make_lunar_lander},
      {"LunarLanderContinuous-v3", make_lunar_lander_continuous},
      {"MountainCar-v0", [] { return make_mountain_car(); }},
      {"MountainCarContinuous-v0", [] { return make_mountain_car_continuous(); }},
      {"Pendulum-v1", [] { return make_pendulum(); }},
  };
};

Registry& registry() {
  static Registry instance;
  return instance;
}

/// Entries are never changed or removed, so the pointer stays valid after the lock is released.
const EnvFactory* find_factory(std::string_view id) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().factories.find(id);
  return found == registry().factories.end() ? nullptr : &found->second;
}

}  // namespace

detail::ExternalEnvFactory& detail::external_env_factory() {
  static ExternalEnvFactory factory;
  return factory;
}

std::unique_ptr<Env> make_env(std::string_view id) {
  const EnvFactory* factory = find_factory(id);
  if (factory == nullptr && detail::external_env_factory().make)
    return detail::external_env_factory().make(std::string(id));
  if (factory == nullptr) tachy::detail::refuse_name("environment", id, env_ids());
  // No lock is held here: a factory may wrap another environment by calling make_env().
  std::unique_ptr<Env> env = (*factory)();
  if (!env) refuse("make_env: the factory of '{}' returned no environment", id);
  return env;
}

void register_env(std::string id, EnvFactory factory) {
  if (id.empty()) refuse("register_env: the id is empty");
  if (!factory) refuse("register_env: the factory of '{}' is empty", id);
  const std::lock_guard lock(registry().mutex);
  const auto [entry, added] = registry().factories.try_emplace(std::move(id), std::move(factory));
  if (!added) refuse("register_env: '{}' is already registered; choose another id", entry->first);
}

std::vector<std::string> env_ids() {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::string> ids;
  ids.reserve(registry().factories.size());
  for (const auto& [id, factory] : registry().factories) ids.push_back(id);
  return ids;
}

}  // namespace tachy::rl
