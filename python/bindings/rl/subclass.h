#pragma once

#include <variant>

#include <tachy/rl/off_policy.h>
#include <tachy/rl/on_policy.h>
#include <tachy/rl/train.h>

// A subclass of each loop and each built-in algorithm, whose virtual functions can be replaced at run time.
namespace tachy::python {

/// An agent's virtual functions. One that its class lacks or leaves pure is empty.
struct Virtuals {
  std::function<void()> step;
  std::function<void()> after_step;
  std::function<Tensor(const rl::Transitions&)> update_on_batch;
  std::function<void(const rl::Rollout&)> update_on_rollout;
  /// An off-policy agent gives no log-probabilities.
  std::function<std::pair<Tensor, Tensor>(const Tensor&)> explore;
  std::function<Tensor(const Tensor&)> value;
  std::function<Tensor(const rl::Rollout&)> improve;
  std::function<Tensor(const std::vector<Tensor>&)> combine;
};

struct Subclass {
  using Member = std::variant<const rl::NetworkPolicy*, const rl::Network*, const rl::Critics*,
                              nn::Optimizer*, const Tensor*>;

  /// Those of the base class, and those that calls go to.
  Virtuals inherited;
  Virtuals active;
  /// The networks, optimisers and tensors of the base class.
  std::map<std::string, Member> members;
  /// For a base class without a policy.
  std::shared_ptr<const rl::NetworkPolicy> own_policy;
};

/// What a class in Python decides about its C++ side.
struct SubclassOptions {
  /// A built-in algorithm, or the loop "Agent", "OffPolicyAgent", "RolloutAgent" or "OnPolicyAgent".
  std::string base;
  /// For errors.
  std::string name;
  rl::OffPolicyAgent::Actions actions;
};

/// Adds the options of the base class to `set`. The agents that the result makes are also Subclasses.
rl::detail::AgentMaker declare_subclass(const SubclassOptions& options, experiment::OptionSet& set);
Subclass& subclass_of(rl::Agent& agent);

}  // namespace tachy::python
