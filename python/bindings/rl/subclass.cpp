#include "rl/subclass.h"

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/rl/a2c.h>
#include <tachy/rl/crossq.h>
#include <tachy/rl/ddpg.h>
#include <tachy/rl/dqn.h>
#include <tachy/rl/ppo.h>
#include <tachy/rl/pqn.h>
#include <tachy/rl/sac.h>
#include <tachy/rl/td3.h>
#include <tachy/rl/tqc.h>
#include <tachy/rl/trpo.h>
#include <tachy/rl/vpg.h>

namespace tachy::python {
namespace {

using rl::detail::AgentMaker;

// clang-format off
#define TACHY_PLAIN_LOOP_OPTIONS(X) \
  X(double, gamma, 0.99, from(0, 1), "Discount factor") \
  TACHY_MLP_OPTIONS(X, tanh, pytorch, 64, 64) \
  TACHY_AGENT_OPTIONS(X)

#define TACHY_OFF_POLICY_LOOP_OPTIONS(X) \
  TACHY_REPLAY_OPTIONS(X, /*learning_rate=*/3e-4, /*batch_size=*/256, /*tau=*/0.005, /*train_freq=*/1) \
  TACHY_MLP_OPTIONS(X, relu, pytorch, 256, 256) \
  TACHY_OFF_POLICY_OPTIONS(X) \
  TACHY_CRITIC_OPTIONS(X, /*shares=*/false)

#define TACHY_ROLLOUT_LOOP_OPTIONS(X) \
  TACHY_ROLLOUT_OPTIONS(X, /*learning_rate=*/3e-4, /*n_steps=*/2048, /*gae_lambda=*/0.95) \
  TACHY_PLAIN_LOOP_OPTIONS(X) \
  TACHY_CRITIC_OPTIONS(X, /*shares=*/true) \
  TACHY_RECURRENT_OPTIONS(X)

#define TACHY_ON_POLICY_LOOP_OPTIONS(X) \
  TACHY_ROLLOUT_OPTIONS(X, /*learning_rate=*/3e-4, /*n_steps=*/2048, /*gae_lambda=*/0.95) \
  TACHY_ON_POLICY_OPTIONS(X)

// The protected members of the built-in algorithms, without their underscores.
#define TACHY_ALGORITHM_MEMBERS(X) \
  X(actor_target) X(critics) X(target) X(targets) X(log_alpha) \
  X(adam) X(actor_adam) X(critic_adam) X(alpha_adam) X(rms_prop)
// clang-format on

struct PlainLoopOptions {
  TACHY_OPTIONS(TACHY_PLAIN_LOOP_OPTIONS)
  rl::EncoderMaker make_encoder = {};
};

struct OffPolicyLoopOptions {
  TACHY_OPTIONS(TACHY_OFF_POLICY_LOOP_OPTIONS)
  rl::EncoderMaker make_encoder = {};
  rl::ReplayMaker make_replay = {};
};

/// A loop over rollouts reads these two, which a class in Python may declare.
struct MinibatchOptions {
  int64_t n_epochs = 1;
  int64_t batch_size = INT64_MAX;
};

struct RolloutLoopOptions : MinibatchOptions {
  TACHY_OPTIONS(TACHY_ROLLOUT_LOOP_OPTIONS)
  rl::EncoderMaker make_encoder = {};
};

struct OnPolicyLoopOptions : MinibatchOptions {
  TACHY_OPTIONS(TACHY_ON_POLICY_LOOP_OPTIONS)
  rl::NetworkMaker actor = {};
  rl::NetworkMaker critic = {};
  rl::EncoderMaker make_encoder = {};
};

/// Each public function overrides that of the base class, if there is one.
template <class Base>
class Subclassed final : public Base, public Subclass {
  static constexpr bool kIsOffPolicy = std::derived_from<Base, rl::OffPolicyAgent>;
  static constexpr bool kHasRollouts = std::derived_from<Base, rl::RolloutAgent>;
  static constexpr bool kIsAlgorithm = !std::is_abstract_v<Base>;
  static constexpr bool kHasPolicy = kIsAlgorithm || std::same_as<Base, rl::OnPolicyAgent>;

 public:
  template <class... Arguments>
  explicit Subclassed(Arguments&&... arguments) : Base(std::forward<Arguments>(arguments)...) {
    inherit_virtuals();
    list_members();
    active = inherited;
  }

  // NOLINTBEGIN(modernize-use-override)
  void step() { active.step(); }
  void after_step() { active.after_step(); }
  Tensor value(const Tensor& obs) const { return active.value(obs); }
  Tensor improve(const rl::Rollout& batch) { return active.improve(batch); }
  Tensor combine(const std::vector<Tensor>& values) const { return active.combine(values); }

  std::conditional_t<kIsOffPolicy, Tensor, void> update(
      const std::conditional_t<kIsOffPolicy, rl::Transitions, rl::Rollout>& batch) {
    if constexpr (kIsOffPolicy) {
      return active.update_on_batch(batch);
    } else {
      active.update_on_rollout(batch);
    }
  }

  std::conditional_t<kIsOffPolicy, Tensor, std::pair<Tensor, Tensor>> explore(const Tensor& obs) {
    if constexpr (kIsOffPolicy) {
      return active.explore(obs).first;
    } else {
      return active.explore(obs);
    }
  }

  decltype(std::declval<const Base&>().policy()) policy() const {
    if constexpr (kHasPolicy) {
      return Base::policy();
    } else {
      if (!own_policy) detail::refuse("the agent has no policy yet; setup() must assign self.policy");
      return *own_policy;
    }
  }
  // NOLINTEND(modernize-use-override)

 private:
  // The conditions are evaluated here, where the base's protected members are accessible.
  template <class Self>
  static constexpr bool has_improve() {
    return requires(Self & self, const rl::Rollout& batch) { self.Base::improve(batch); };
  }
  template <class Self>
  static constexpr bool has_combine() {
    return requires(Self & self, const std::vector<Tensor>& values) { self.Base::combine(values); };
  }

  void inherit_virtuals() {
    if constexpr (kIsOffPolicy || kHasRollouts) inherited.step = [this] { this->Base::step(); };
    if constexpr (kIsOffPolicy) inherited.after_step = [this] { this->Base::after_step(); };
    if constexpr (kIsOffPolicy && kIsAlgorithm) {
      inherited.update_on_batch = [this](const rl::Transitions& batch) { return this->Base::update(batch); };
      inherited.explore = [this](const Tensor& obs) { return std::pair(this->Base::explore(obs), Tensor()); };
    }
    if constexpr (kHasRollouts && kIsAlgorithm)
      inherited.update_on_rollout = [this](const rl::Rollout& rollout) { this->Base::update(rollout); };
    if constexpr (kHasRollouts && kHasPolicy) {
      inherited.explore = [this](const Tensor& obs) { return this->Base::explore(obs); };
      inherited.value = [this](const Tensor& obs) { return this->Base::value(obs); };
    }
    if constexpr (has_improve<Subclassed>())
      inherited.improve = [this](const rl::Rollout& batch) { return this->Base::improve(batch); };
    if constexpr (has_combine<Subclassed>())
      inherited.combine = [this](const std::vector<Tensor>& values) { return this->Base::combine(values); };
  }

  void list_members() {
    if constexpr (kHasPolicy) members["policy"] = members["actor"] = &Base::policy();
    if constexpr (std::derived_from<Base, rl::OnPolicyAgent>) members["critic"] = &this->critic();
#define TACHY_LIST_MEMBER(name) \
  if constexpr (requires { this->name##_; }) members[#name] = &this->name##_;
    TACHY_ALGORITHM_MEMBERS(TACHY_LIST_MEMBER)
#undef TACHY_LIST_MEMBER
  }
};

template <class Base, class Options>
AgentMaker declare_with_base(const SubclassOptions& subclass, experiment::OptionSet& set) {
  const auto options = std::make_shared<Options>();
  options->declare(set);
  AgentMaker maker;
  [[maybe_unused]] const experiment::OptionSet* const all = &set;
  maker.make = [=](rl::EnvSource env, uint64_t seed, Device device, const rl::detail::Makers& makers) {
    Options o = makers.applied_to(*options);
    if constexpr (std::derived_from<Options, MinibatchOptions>)
      o.batch_size = experiment::option_or(all->settings(), "batch_size", o.batch_size);
    const std::vector<std::string> no_metrics;
    if constexpr (!std::is_abstract_v<Base>) {
      return std::shared_ptr<rl::Agent>(std::make_unique<Subclassed<Base>>(std::move(env), o, seed, device));
    } else if constexpr (std::same_as<Base, rl::OffPolicyAgent>) {
      return std::shared_ptr<rl::Agent>(std::make_unique<Subclassed<Base>>(
          subclass.name, std::move(env), o, no_metrics, seed, device, subclass.actions));
    } else {
      return std::shared_ptr<rl::Agent>(
          std::make_unique<Subclassed<Base>>(std::move(env), o, no_metrics, seed, device));
    }
  };
  if (!std::is_abstract_v<Base>) maker.presets_of = subclass.base;
  return maker;
}

}  // namespace

AgentMaker declare_subclass(const SubclassOptions& options, experiment::OptionSet& set) {
  static const std::map<std::string, AgentMaker (*)(const SubclassOptions&, experiment::OptionSet&)> kBases{
      {"Agent", declare_with_base<rl::Agent, PlainLoopOptions>},
      {"OffPolicyAgent", declare_with_base<rl::OffPolicyAgent, OffPolicyLoopOptions>},
      {"RolloutAgent", declare_with_base<rl::RolloutAgent, RolloutLoopOptions>},
      {"OnPolicyAgent", declare_with_base<rl::OnPolicyAgent, OnPolicyLoopOptions>},
      {"a2c", declare_with_base<rl::A2c, rl::A2cOptions>},
      {"crossq", declare_with_base<rl::CrossQ, rl::CrossQOptions>},
      {"ddpg", declare_with_base<rl::Ddpg, rl::DdpgOptions>},
      {"dqn", declare_with_base<rl::Dqn, rl::DqnOptions>},
      {"ppo", declare_with_base<rl::Ppo, rl::PpoOptions>},
      {"pqn", declare_with_base<rl::Pqn, rl::PqnOptions>},
      {"sac", declare_with_base<rl::Sac, rl::SacOptions>},
      {"td3", declare_with_base<rl::Td3, rl::Td3Options>},
      {"tqc", declare_with_base<rl::Tqc, rl::TqcOptions>},
      {"trpo", declare_with_base<rl::Trpo, rl::TrpoOptions>},
      {"vpg", declare_with_base<rl::Vpg, rl::VpgOptions>}};
  if (!kBases.contains(options.base))
    detail::refuse("the algorithm '{}' cannot be derived from", options.base);
  return kBases.at(options.base)(options, set);
}

Subclass& subclass_of(rl::Agent& agent) { return dynamic_cast<Subclass&>(agent); }

}  // namespace tachy::python
