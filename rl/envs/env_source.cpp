#include <tachy/core/detail/fail.h>
#include <tachy/core/ranks.h>
#include <tachy/rl/env_source.h>
#include <tachy/rl/envs/single_env.h>

namespace tachy::rl {

using tachy::detail::refuse;

std::unique_ptr<VectorEnv> EnvSource::batch_of(std::unique_ptr<Env> env) {
  return env ? std::make_unique<detail::SingleEnv>(std::move(env)) : nullptr;
}

VectorEnvFactory EnvSource::batches_of(EnvFactory factory) {
  if (!factory) return {};
  return [factory = std::move(factory)](int64_t /*count*/) { return batch_of(factory()); };
}

std::vector<std::unique_ptr<VectorEnv>> EnvSource::take(int64_t count) && {
  if (instance_ && instance_->size() != count) {
    if (instance_->size() == 1)
      refuse("n_envs is {}, so give the agent an id or a factory, and not one environment", count);
    if (rank_count() > 1) refuse("ranks cannot share one vector environment; give an id or a function");
    refuse("n_envs is {}, and must be the vector environment's size, {}", count, instance_->size());
  }
  std::vector<std::unique_ptr<VectorEnv>> batches;
  for (int64_t left = count; left > 0; left -= batches.back()->size()) {
    const VectorEnv* batch = batches.emplace_back(factory_ ? factory_(left) : std::move(instance_)).get();
    if (batch == nullptr) refuse("an agent needs an environment, and was given a null pointer");
    if (batch->size() < 1) refuse("a vector environment's size must be at least 1, not {}", batch->size());
    if (batch->size() > left) {
      refuse("the environments come in batches of {}, so {} must be a multiple of that, not {}",
             batch->size(), rank_count() > 1 ? "each rank's share of n_envs" : "n_envs", count);
    }
  }
  return batches;
}

}  // namespace tachy::rl
