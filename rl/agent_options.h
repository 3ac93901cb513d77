#pragma once

#include <algorithm>

#include <tachy/core/error.h>
#include <tachy/experiment/options.h>

// Lists of options that several algorithms have.

// clang-format off
// The options of an algorithm's default networks, given their defaults: an activation, an init and the widths.
#define TACHY_MLP_OPTIONS(X, ACTIVATION, INIT, ...) \
  X(std::vector<int64_t>, net_arch, (std::vector<int64_t>{__VA_ARGS__}), at_least(1), "Widths of the networks' hidden layers") \
  X(nn::Activation, activation, nn::Activation::ACTIVATION, any(), "Activation function: relu, tanh, elu, gelu, leaky_relu, sigmoid or silu") \
  X(nn::Init, init, nn::Init::INIT, any(), "Weight initialisation: pytorch, glorot, he or orthogonal")

// The options that every algorithm has. It must also have gamma and those of TACHY_MLP_OPTIONS.
#define TACHY_AGENT_OPTIONS(X) TACHY_AGENT_OPTIONS_WITH(X, /*layer_norm=*/false)
#define TACHY_AGENT_OPTIONS_WITH(X, LAYER_NORM) \
  X(int64_t, n_envs, 1, from(1, 65536), "Environments stepped as a batch, over all ranks; each one's steps count toward the budget") \
  X(bool, normalize_obs, false, any(), "Normalise observations, but not images or choices, by their running mean and standard deviation") \
  X(bool, normalize_reward, false, any(), "Scale rewards by the running standard deviation of the discounted return") \
  X(std::string, learning_rate_schedule, "constant", any(), "Schedule of the learning rate: constant, or linear or cosine decay to 0") \
  X(int64_t, schedule_steps, 0, at_least(0), "Steps over which schedules run; 0 for the whole training budget") \
  X(std::string, encoder, "auto", any(), "Network from observations to features: auto (a conv net for each image), mlp (none), nature-cnn, impala, or the name of your own") \
  X(int64_t, features_dim, 0, at_least(0), "Features of each built-in conv net; 0 for 512, or 256 for impala and inside a Dict") \
  X(bool, normalize_images, true, any(), "Store observations that are bytes as bytes, and scale them to [0, 1]; otherwise they are ordinary numbers") \
  X(bool, action_masks, false, any(), "Take only actions that the environment's action_masks() or info[\"action_mask\"] allows") \
  X(bool, layer_norm, LAYER_NORM, any(), "Layer norm before each activation of the built-in networks") \
  X(double, weight_decay, 0, at_least(0), "Weight decay of the networks' optimisers; with Adam it is decoupled, as in AdamW")

// For an algorithm with an actor and critics, given whether they share an encoder by default.
#define TACHY_CRITIC_OPTIONS(X, SHARES) \
  X(std::optional<std::vector<int64_t>>, critic_net_arch, std::nullopt, at_least(1), "Widths of the critics' hidden layers; auto for those of net_arch") \
  X(bool, share_features_extractor, SHARES, any(), "Whether the critics use the actor's encoder, and not one of their own")

// For an algorithm whose actor is a Gaussian. It must also have log_std_init.
#define TACHY_SDE_OPTIONS(X) \
  X(bool, use_sde, false, any(), "State-dependent exploration (gSDE): the action noise is a random function of the actor's last hidden layer") \
  X(int64_t, sde_sample_freq, -1, at_least(-1), "Steps of each environment between draws of that function; -1 for once per rollout or round of updates")

// For an algorithm with an entropy term whose temperature can be learned, as SAC's.
#define TACHY_TEMPERATURE_OPTIONS(X) \
  X(std::optional<double>, ent_coef, std::nullopt, at_least(0), "Entropy coefficient (the temperature); auto learns it, starting from 1") \
  X(std::optional<double>, target_entropy, std::nullopt, any(), "Entropy that the temperature is tuned toward; auto is minus the action size")

// TACHY_SDE_OPTIONS for an actor that is a SquashedGaussianPolicy.
#define TACHY_SQUASHED_SDE_OPTIONS(X) \
  TACHY_SDE_OPTIONS(X) \
  X(double, log_std_init, -3, from(-20, 20), "With use_sde, the initial log standard deviation of the noise's weights")

// For an algorithm that explores epsilon-greedily, given the default of exploration_fraction.
#define TACHY_EPSILON_OPTIONS(X, FRACTION) \
  X(double, exploration_fraction, FRACTION, above(0, 1), "Fraction of schedule_steps over which epsilon decays") \
  X(double, exploration_initial_eps, 1, from(0, 1), "Initial epsilon, the probability of a random action") \
  X(double, exploration_final_eps, 0.05, from(0, 1), "Final epsilon, the probability of a random action after its decay")

// For an algorithm that learns from rollouts.
#define TACHY_RECURRENT_OPTIONS(X) \
  X(std::string, recurrent, "none", any(), "Memory between the encoder and the hidden layers: none, lstm or gru") \
  X(int64_t, lstm_hidden_size, 256, at_least(1), "Width of the LSTM or GRU") \
  X(int64_t, n_lstm_layers, 1, from(1, 100), "Layers of the LSTM or GRU") \
  X(int64_t, sequence_length, 0, at_least(0), "Steps that a gradient goes back through memory; 0 for n_steps, or a minibatch if that is less")
// clang-format on

namespace tachy::rl {

/// Refuses options that have no effect without `needed`: it throws if one of `names` is not at its default.
template <class Options>
void require_defaults(Options options, const std::vector<std::string>& names, const std::string& needed) {
  Options defaults;
  const experiment::Settings given = experiment::OptionSet::of(options).settings();
  const experiment::Settings usual = experiment::OptionSet::of(defaults).settings();
  const auto changed = std::ranges::find_if(names, [&](const auto& x) { return given.at(x) != usual.at(x); });
  if (changed != names.end()) throw InputError(*changed + " has no effect without " + needed);
}

}  // namespace tachy::rl
