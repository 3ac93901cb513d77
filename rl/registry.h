#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <tachy/rl/env.h>

namespace tachy::rl {

/// Makes a new environment on each call. Several threads may call it at once.
using EnvFactory = std::function<std::unique_ptr<Env>()>;

/// Makes the environment registered as `id`. Throws for an unknown id, and suggests the nearest.
std::unique_ptr<Env> make_env(std::string_view id);

/// Registers `id` for make_env(). Thread-safe. Throws if the id is taken.
void register_env(std::string id, EnvFactory factory);

/// The registered ids, sorted.
std::vector<std::string> env_ids();

}  // namespace tachy::rl
