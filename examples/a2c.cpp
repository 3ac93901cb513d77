// Advantage actor-critic (Mnih et al. 2016, arXiv:1602.01783) in its synchronous form, as a new algorithm
// with the whole command line.
//
//   a2c rl train --algo a2c --env CartPole-v1 --n-envs 8

#include <tachy/tachy.h>

using namespace tachy;

class RmsProp : public nn::Optimizer {
 public:
  RmsProp(std::vector<Tensor> parameters, double learning_rate)
      : Optimizer(std::move(parameters), learning_rate), squares_(add_moments("square")) {}

 private:
  void update(const std::vector<Tensor>& gradients) override {
    const Tensor rate = rate_tensor().to(DType::float32);
    for (size_t i = 0; i < gradients.size(); ++i) {
      squares_[i].assign(0.99 * squares_[i] + 0.01 * square(gradients[i]));
      parameters()[i].assign(parameters()[i] - rate * gradients[i] / sqrt(squares_[i] + 1e-5));
    }
  }

  std::vector<Tensor> squares_;
};

// clang-format off
#define A2C_OPTIONS(X) \
  X(double, learning_rate, 7e-4, above(0), "Learning rate of RMSProp") \
  X(int64_t, n_steps, 5, at_least(1), "Steps of each environment in a rollout") \
  X(double, gae_lambda, 1, from(0, 1), "Lambda of generalised advantage estimation: 0 for one-step TD, 1 for Monte Carlo") \
  X(double, ent_coef, 0.01, at_least(0), "Coefficient of the entropy bonus in the loss") \
  X(double, vf_coef, 0.5, at_least(0), "Coefficient of the value loss") \
  X(double, max_grad_norm, 0.5, at_least(0), "Norm to which gradients are clipped; 0 for no clipping") \
  TACHY_ON_POLICY_OPTIONS(X)
// clang-format on

struct A2cOptions {
  A2cOptions() { normalize_advantage = false; }

  TACHY_OPTIONS(A2C_OPTIONS)
};

class A2c : public rl::OnPolicyAgent {
 public:
  A2c(rl::EnvSource env, const A2cOptions& options, uint64_t seed, Device device)
      : OnPolicyAgent(std::move(env), options, {"policy_loss", "value_loss", "entropy"}, seed, device),
        options_(options),
        optimizer_(add_optimizer("optimizer", RmsProp(parameters(), options.learning_rate))),
        improve_([this](const rl::Rollout& rollout) { return improve(rollout); }) {}

  void update(const rl::Rollout& rollout) override { note_update(improve_(rollout)); }

 private:
  Tensor improve(const rl::Rollout& rollout) {
    const rl::ActionDistribution pi = policy().distribution(rollout.obs);
    const Tensor advantage =
        options_.normalize_advantage ? rl::standardized(rollout.advantage) : rollout.advantage;
    const Tensor policy_loss = -mean(advantage * pi.log_prob(rollout.action));
    const Tensor value_loss = nn::mse_loss(value(rollout.obs), rollout.returns);
    const Tensor entropy = mean(pi.entropy());
    const Tensor loss = policy_loss + options_.vf_coef * value_loss - options_.ent_coef * entropy;
    optimizer_step(optimizer_, loss, options_.learning_rate, options_.max_grad_norm);
    return stack({policy_loss, value_loss, entropy});
  }

  A2cOptions options_;
  RmsProp optimizer_;
  rl::RolloutFunction<Tensor> improve_;
};

int main(int argc, char** argv) {
  rl::register_algorithm<A2c, A2cOptions>("a2c");
  return command_line(argc, argv);
}
