#include <tachy/core/detail/fail.h>
#include <tachy/rl/env_source.h>

namespace tachy::rl {

std::vector<std::unique_ptr<Env>> EnvSource::take(int64_t count) && {
  if (count > 1 && instance_)
    tachy::detail::refuse("n_envs is {}, so give the agent an id or a factory, and not one environment",
                          count);
  std::vector<std::unique_ptr<Env>> envs(count);
  for (std::unique_ptr<Env>& env : envs) {
    env = factory_ ? factory_() : std::move(instance_);
    if (!env) tachy::detail::refuse("an agent needs an environment, and was given a null pointer");
  }
  return envs;
}

}  // namespace tachy::rl
