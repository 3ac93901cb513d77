#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <tachy/experiment/trainer.h>
#include <tachy/rl/env.h>
#include <tachy/rl/policy.h>
#include <tachy/rl/replay_buffer.h>

namespace tachy::rl {

namespace detail {
class Player;
}

/// An algorithm at work on its environment. Its metrics begin with episode_return and episode_length.
class Agent : public experiment::Trainer {
 public:
  ~Agent() override;

  /// As it stands; it changes as the agent learns.
  virtual const Policy& policy() const = 0;
  int64_t steps() const override;
  TensorFile model() const override;
  /// Stored with the model, such as {"env", "Pendulum-v1"}.
  std::map<std::string, std::string>& labels() { return labels_; }

  const Space& observation_space() const { return observation_space_; }
  const Space& action_space() const { return action_space_; }

 protected:
  Agent(std::unique_ptr<Env> env, uint64_t seed, const std::vector<std::string>& metric_names);

  /// Steps the environment and notes the episode's metrics.
  Outcome play(std::span<const float> action);
  /// What the next action answers to. It starts an episode if the last one has ended.
  std::span<const float> observation();

 private:
  friend class OffPolicyAgent;

  std::unique_ptr<Env> env_;
  Space observation_space_;
  Space action_space_;
  std::unique_ptr<detail::Player> player_;
  std::map<std::string, std::string> labels_;
};

/// The loop that algorithms with a replay buffer and continuous actions share: act, store, and when it is
/// time, update on samples. An algorithm gives explore() and update() as plain tensor code, and this compiles
/// them. Actions in both, and in the buffer, run from -1 to 1.
class OffPolicyAgent : public Agent {
 public:
  /// As the options of the same names.
  struct Loop {
    int64_t buffer_size;
    int64_t learning_starts;
    int64_t batch_size;
    int64_t train_freq;
    int64_t gradient_steps;
  };

  void step() override;
  int64_t updates() const override;
  NamedTensors state() const override;
  void load_state(const NamedTensors& state) override;
  const ReplayBuffer& buffer() const { return buffer_; }

  /// One update on a batch. It returns a vector of the figures that were named to the constructor. step()
  /// records it once and replays that, so it must not branch on C++ values that change; every() is the way to
  /// do so. Calls of your own do not count in updates().
  virtual Tensor update(const Transitions& batch) = 0;

 protected:
  OffPolicyAgent(std::string_view algorithm, std::unique_ptr<Env> env, const Loop& loop,
                 std::vector<std::string> figures, uint64_t seed, Device device);

  /// The action to try for one observation.
  virtual Tensor explore(const Tensor& obs) = 0;
  /// Every tensor that the algorithm changes: weights, targets, the optimisers' state.
  virtual NamedTensors learned() const = 0;
  /// For update(): true in every `period`th one, as for a delayed actor.
  bool every(int64_t period);
  /// For weights, samples and noise. It is saved with the rest.
  const Rng& rng() const { return rng_; }

 private:
  NamedTensors fixed_size_state() const;
  void update_once();
  void note_figures(int64_t step, std::span<const float> figures);
  bool is_due(int64_t period) const { return (updates_ + 1) % period == 0; }

  Loop loop_;
  ActionScale scale_;
  ReplayBuffer buffer_;
  Rng rng_;
  Rng warm_up_rng_;
  Tensor obs_;
  /// Each gives an action between -1 and 1, then the same in the environment's units.
  Compiled<Tensor()> random_action_;
  Compiled<Tensor()> chosen_action_;
  Compiled<Tensor()> update_;
  std::vector<float> action_;
  std::vector<std::string> figure_names_;
  int64_t updates_ = 0;
  /// By period.
  std::map<int64_t, Switch> due_;
};

}  // namespace tachy::rl
