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

/// A new environment of the kind named `id`. Throws, naming the nearest id, if there is none.
std::unique_ptr<Env> make_env(std::string_view id);

/// Makes `id` known to make_env(), from any thread. Throws if the id is taken.
void register_env(std::string id, EnvFactory factory);

/// Every id that make_env() knows, sorted.
std::vector<std::string> env_ids();

}  // namespace tachy::rl
