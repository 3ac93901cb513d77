#include <tachy/core/autodiff.h>
#include <tachy/core/error.h>
#include <tachy/core/ops.h>
#include <tachy/nn/losses.h>
#include <tachy/rl/trpo.h>

namespace tachy::rl {

namespace {

using Tensors = std::vector<Tensor>;

Tensor to_flat_vector(Tensors tensors) {
  for (Tensor& tensor : tensors) tensor = flatten(tensor);
  return concatenate(tensors);
}

/// Splits a flat vector into tensors with the shapes of `like`.
Tensors unflatten_like(const Tensor& row, Tensors like) {
  int64_t first = 0;
  for (Tensor& piece : like) {
    first += piece.numel();
    piece = reshape(slice(row, 0, first - piece.numel(), first), piece.shape());
  }
  return like;
}

void assign_flat(const Tensors& parameters, const Tensor& row) {
  const Tensors pieces = unflatten_like(row, parameters);
  for (size_t i = 0; i < pieces.size(); ++i) parameters[i].assign(pieces[i]);
}

/// a / b, or 0 where b is about 0.
Tensor quotient(const Tensor& a, const Tensor& b) { return where(b > 1e-30, a / b, 0); }

double kl_divisor(const std::string& reduction, const Space& actions) {
  if (reduction != "mean" && reduction != "sum")
    throw InputError("kl_reduction must be mean or sum, not '" + reduction + "'");
  return reduction == "mean" && actions.mask_size() == 0 ? static_cast<double>(actions.size()) : 1;
}

}  // namespace

Tensor natural_step(const Tensor& gradient, const std::function<Tensor(const Tensor&)>& product,
                    int64_t iterations, double max_kl) {
  // Conjugate gradients.
  Tensor x = zeros_like(gradient);
  Tensor residual = gradient;
  Tensor direction = gradient;
  for (int64_t i = 0; i < iterations; ++i) {
    const Tensor projected = product(direction);
    const Tensor before = sum(square(residual));
    const Tensor length = where(before > 1e-10, quotient(before, sum(direction * projected)), 0);
    x = x + length * direction;
    residual = residual - length * projected;
    direction = detach(residual + quotient(sum(square(residual)), before) * direction);
  }
  x = detach(x);
  return x * sqrt(quotient(full({}, 2 * max_kl), sum(x * product(x))));
}

Trpo::Trpo(EnvSource env, const TrpoOptions& options, uint64_t seed, Device device)
    : OnPolicyAgent(std::move(env), options, {"gain", "kl", "step_share", "value_loss"}, seed, device),
      options_(options),
      kl_divisor_(kl_divisor(options.kl_reduction, action_space())),
      critic_adam_(new_adam("critic_adam", critic().parameters(), options.learning_rate, /*epsilon=*/1e-5)),
      propose_([this](const Rollout& rollout) { return propose(rollout); }),
      attempt_([this](const Rollout& rollout, const Tensors& proposal, const Tensor& share) {
        return attempt(rollout, proposal, share);
      }),
      improve_critic_([this](const Rollout& batch) { return improve_critic(batch); }),
      track_statistics_([this](const Rollout& rollout) { policy().distribution(rollout.obs); }) {}

void Trpo::update(const Rollout& rollout) {
  note_update(improve_actor(rollout));
  if (policy().state().size() > policy().parameters().size()) track_statistics_(rollout);
  for (int64_t pass = 0; pass < options_.n_critic_updates; ++pass) {
    for (const Rollout& batch : minibatches(rollout, options_.batch_size))
      note_update(improve_critic_(batch), 3);
  }
}

Tensor Trpo::improve_actor(const Rollout& rollout) {
  // Eval mode: the trust region is around the policy that acted, and dropout would change it in each trial.
  const nn::InMode mode(policy().body().module(), false);
  const Tensors proposal = propose_(rollout);
  std::vector<float> accepted;
  double share = 1;
  for (int64_t i = 0; i < options_.line_search_max_iter && accepted.empty(); ++i) {
    const std::vector<float> found = attempt_(rollout, proposal, full({}, share)).to_vector<float>();
    if (found[0] > 0 && found[1] < options_.target_kl)
      accepted = {found[0], found[1], static_cast<float>(share)};
    share *= options_.line_search_shrinking_factor;
  }
  if (accepted.empty()) assign_flat(policy().parameters(), proposal[0]);
  return accepted.empty() ? zeros({3}) : Tensor::from(accepted);
}

Tensor Trpo::objective(const Rollout& rollout) const {
  const Tensor advantage = options_.normalize_advantage ? standardized(rollout.advantage) : rollout.advantage;
  return mean(exp(policy().distribution(rollout.obs).log_prob(rollout.action) - rollout.log_prob) *
              advantage);
}

Tensor Trpo::fisher_product(const Tensor& obs, const Tensor& vector) const {
  const nn::InMode mode(policy().body().module(), false);
  const Tensors parameters = policy().parameters();
  const ActionDistribution now = policy().distribution(obs);
  const Tensor kl = mean(now.kl_divergence(now.with(detach(now.outputs()), detach(now.log_stddev()))));
  return mean_over_ranks(
      to_flat_vector(vjp(grad(kl, parameters), unflatten_like(vector, parameters), parameters)));
}

// One program, in which compile() shares the forward pass and the first gradient among all the products.
Tensors Trpo::propose(const Rollout& rollout) const {
  const Tensor before = objective(rollout);
  const auto damped = [&](const Tensor& vector) {
    return fisher_product(rollout.obs, vector) / kl_divisor_ + options_.cg_damping * vector;
  };
  const Tensor gradient = detach(mean_over_ranks(to_flat_vector(grad(before, policy().parameters()))));
  const ActionDistribution old = policy().distribution(rollout.obs);
  return {to_flat_vector(policy().parameters()),
          natural_step(gradient, damped, options_.cg_max_steps, options_.target_kl), before, old.outputs(),
          old.log_stddev()};
}

Tensor Trpo::attempt(const Rollout& rollout, const Tensors& proposal, const Tensor& share) const {
  assign_flat(policy().parameters(), proposal[0] + share * proposal[1]);
  const ActionDistribution now = policy().distribution(rollout.obs);
  const Tensor kl = mean(now.kl_divergence(now.with(proposal[3], proposal[4])));
  return stack({objective(rollout) - proposal[2], kl / kl_divisor_});
}

Tensor Trpo::improve_critic(const Rollout& batch) {
  Tensor value_loss = nn::mse_loss(value(batch.obs), batch.returns);
  optimizer_step(critic_adam_, value_loss, options_.learning_rate);
  return value_loss;
}

}  // namespace tachy::rl
