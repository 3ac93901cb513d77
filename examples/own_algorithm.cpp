// A variant of SAC with layer norm and five critics, and the whole command line for it.
//
//   own_algorithm rl train --algo ensemble --env Pendulum-v1 --steps 20000 --net-arch 64,64

#include <tachy/tachy.h>

using namespace tachy;

/// A critic may take the observation and the action as separate arguments, as a conv net would need.
class NormedCritic : public nn::Module {
 public:
  NormedCritic(const rl::NetworkSpec& spec, const std::vector<int64_t>& widths, const Rng& rng) {
    int64_t inputs = spec.inputs();
    for (const int64_t width : widths) {
      const std::string number = std::to_string(layers_.size());
      layers_.push_back(add_module("layer" + number, nn::Linear(inputs, width, rng)));
      norms_.push_back(add_module("norm" + number, nn::LayerNorm(width)));
      inputs = width;
    }
    layers_.push_back(add_module("output", nn::Linear(inputs, spec.outputs, rng)));
  }

  Tensor operator()(const Tensor& obs, const Tensor& action) const {
    Tensor x = concatenate({flatten(obs, 1), action}, 1);
    for (size_t i = 0; i < norms_.size(); ++i) x = relu(norms_[i](layers_[i](x)));
    return layers_.back()(x);
  }

 private:
  std::vector<nn::Linear> layers_;
  std::vector<nn::LayerNorm> norms_;
};

struct EnsembleOptions : rl::SacOptions {
  EnsembleOptions() { n_critics = 5; }

  void declare(experiment::OptionSet& set) {
    SacOptions::declare(set);
    set.add("pessimism", pessimism, experiment::Range::at_least(0),
            "Standard deviations subtracted from the critics' mean Q-value");
  }

  double pessimism = 1;
};

class Ensemble : public rl::Sac {
 public:
  Ensemble(rl::EnvSource env, const EnsembleOptions& options, uint64_t seed, Device device)
      : Sac(std::move(env), with_normed_critics(options), seed, device), pessimism_(options.pessimism) {}

 private:
  static rl::SacOptions with_normed_critics(rl::SacOptions options) {
    options.critic = [widths = options.net_arch](const rl::NetworkSpec& spec, const Rng& rng) {
      return NormedCritic(spec, widths, rng);
    };
    return options;
  }

  // The minimum of five critics would underestimate the value.
  Tensor combine(const std::vector<Tensor>& values) const override {
    const Tensor all = stack(values);
    return mean(all, 0) - pessimism_ * stddev(all, 0, false, 0);
  }

  double pessimism_;
};

int main(int argc, char** argv) {
  rl::register_algorithm<Ensemble, EnsembleOptions>("ensemble");
  const rl::Callback with_rewards{{"reward"}, [](rl::Agent& agent) {
                                    for (const rl::Outcome& outcome : agent.outcomes())
                                      agent.metrics().add("reward", outcome.reward);
                                    return true;
                                  }};
  return command_line(argc, argv, with_rewards);
}
