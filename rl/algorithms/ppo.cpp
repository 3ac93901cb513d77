#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/ppo.h>

namespace tachy::rl {

namespace {

/// An estimate of the KL divergence that is never negative.
Tensor approximate_kl(const Tensor& log_ratio) { return mean(expm1(log_ratio) - log_ratio); }

}  // namespace

Ppo::Ppo(EnvSource env, const PpoOptions& options, uint64_t seed, Device device)
    : OnPolicyAgent(std::move(env), options,
                    {"policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction"}, seed, device),
      options_(options),
      adam_(new_adam("adam", parameters(), options.learning_rate, /*epsilon=*/1e-5)),
      improve_([this](const Rollout& batch) { return improve(batch); }),
      divergence_([this](const Rollout& batch) {
        const nn::InMode mode(policy().body().module(), false);
        return approximate_kl(policy().distribution(batch.obs).log_prob(batch.action) - batch.log_prob);
      }) {
  checked_schedule(options.clip_range_schedule);
}

void Ppo::update(const Rollout& rollout) {
  for (int64_t epoch = 0; epoch < options_.n_epochs; ++epoch) {
    for (const Rollout& batch : minibatches(rollout, options_.batch_size)) {
      if (options_.target_kl > 0 && divergence_(batch).item<double>() > 1.5 * options_.target_kl) return;
      note_update(improve_(batch));
    }
  }
}

Tensor Ppo::improve(const Rollout& batch) {
  auto [actions, estimate] = distribution_and_value(batch.obs);
  const Tensor log_ratio = actions.log_prob(batch.action) - batch.log_prob;
  const Tensor ratio = exp(log_ratio);
  const Tensor advantage = options_.normalize_advantage ? standardized(batch.advantage) : batch.advantage;
  const Tensor clip = scheduled(options_.clip_range, options_.clip_range_schedule);
  const Tensor policy_loss = -mean(minimum(ratio * advantage, clamp(ratio, 1 - clip, 1 + clip) * advantage));

  if (const double limit = options_.clip_range_vf; limit > 0)
    estimate = batch.value + clamp(estimate - batch.value, -limit, limit);
  const Tensor value_loss = nn::mse_loss(estimate, batch.returns);

  const Tensor entropy = mean(actions.entropy());
  const Tensor loss = policy_loss + options_.vf_coef * value_loss - options_.ent_coef * entropy;
  Tensor logged =
      stack({policy_loss, value_loss, entropy, approximate_kl(log_ratio), mean(abs(ratio - 1) > clip)});
  optimizer_step(adam_, loss, options_.learning_rate, options_.max_grad_norm);
  return logged;
}

}  // namespace tachy::rl
