#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tachy/experiment/sweep.h>
#include <tachy/rl/agent.h>

// The functions behind `tachy rl train`, `tachy resume` and `tachy rl eval`. They take any registered
// environment.
namespace tachy::rl {

/// User code to run during training. Every rank calls it, and rank 0's metrics are logged.
struct Callback {
  /// Extra columns of metrics.csv, for `agent.metrics().add(name, value)`. A resume must repeat them.
  std::vector<std::string> metrics = {};
  /// Runs after each step. If it returns false, the run writes a checkpoint and returns.
  std::function<bool(Agent& agent)> after_step = {};
};

/// Trains a new run. `settings` must name the `env`. They override its preset, which overrides the defaults.
experiment::Summary train(const experiment::Settings& settings, const experiment::Launch& launch,
                          const Callback& callback = {});

/// Resumes the run in `launch.folder`. Only `steps`, `threads`, `device` and `precision` may be changed, and
/// the names of parts that are written in Python.
experiment::Summary resume(const experiment::Launch& launch, const experiment::Settings& changes = {},
                           const Callback& callback = {});

/// Estimates the peak bytes of memory that train() needs on the CPU: networks, target networks, optimisers,
/// activations, and the part of the replay buffer or the rollout that the run fills.
double memory_needed(const experiment::Settings& settings);

/// train() and resume(), packaged for a sweep.
experiment::Runner runner(const Callback& callback = {});

/// Evaluates a model file or a run's folder, and returns return_mean, return_std and episodes. The settings
/// are those of eval_options(). With the run's number of episodes, it repeats the run's own evaluation.
experiment::Scores evaluate_model(const std::filesystem::path& path,
                                  const experiment::Settings& settings = {});

/// The options that train() takes, for one algorithm or by default for all, and those of evaluate_model().
std::vector<experiment::OptionHelp> train_options(const std::string& algo = "");
std::vector<experiment::OptionHelp> eval_options();

namespace detail {

/// Makers to use in place of those in an algorithm's options.
struct Makers {
  template <class Options>
  Options applied_to(Options o) const {
    if constexpr (requires { o.actor = actor; }) o.actor = actor ? actor : o.actor;
    if constexpr (requires { o.critic = critic; }) o.critic = critic ? critic : o.critic;
    if constexpr (requires { o.make_encoder; }) o.make_encoder = encoder ? encoder : o.make_encoder;
    if constexpr (requires { o.make_replay; }) o.make_replay = replay ? replay : o.make_replay;
    return o;
  }

  NetworkMaker actor = {};
  NetworkMaker critic = {};
  EncoderMaker encoder = {};
  ReplayMaker replay = {};
};

struct AgentMaker {
  std::function<std::shared_ptr<Agent>(EnvSource, uint64_t seed, Device, const Makers&)> make;
  /// Make the custom actor and encoder, if the algorithm's options have them by default.
  NetworkMaker actor;
  EncoderMaker encoder;
  /// For a variant of a built-in algorithm: the one whose presets apply, and the defaults that override them.
  std::string presets_of;
  experiment::Settings defaults;
};
/// Adds an algorithm's options to the set, and returns a factory that makes an agent from their values.
using Declarer = AgentMaker (*)(experiment::OptionSet&);

template <class Algorithm, class Options>
AgentMaker declare(experiment::OptionSet& set) {
  const auto options = std::make_shared<Options>();
  options->declare(set);
  AgentMaker maker;
  maker.make = [options](EnvSource env, uint64_t seed, Device device, const Makers& makers) {
    return std::make_shared<Algorithm>(std::move(env), makers.applied_to(*options), seed, device);
  };
  if constexpr (requires { maker.actor = options->actor; }) maker.actor = options->actor;
  if constexpr (requires { options->make_encoder; }) maker.encoder = options->make_encoder;
  return maker;
}

void add_algorithm(const std::string& name, Declarer declarer);
Declarer declarer_of(const std::string& algo);

}  // namespace detail

/// Makes a custom algorithm known to train() and resume(). Its constructor has the form of Sac's.
template <class Algorithm, class Options>
void register_algorithm(const std::string& name) {
  detail::add_algorithm(name, detail::declare<Algorithm, Options>);
}

std::vector<std::string> algorithm_names();

/// Tuned hyperparameters for an algorithm on a task.
struct Preset {
  std::string algo;
  std::string env;
  experiment::Settings settings;
};

const std::vector<Preset>& presets();

}  // namespace tachy::rl
