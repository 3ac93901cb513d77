#pragma once

#include <vector>

#include <tachy/nn/distributions.h>

namespace tachy::rl {

/// A distribution over the actions of any space: a Normal for each real number and a Categorical for each
/// choice, all independent. Actions are float32 rows, as the environment takes them, and each other result
/// has one value for each row.
class ActionDistribution {
 public:
  /// `counts` are those of the Space. `outputs` has, in their order, a mean for each real number and a logit
  /// for each choice, and `log_stddev` a value for each real number. Without `counts`, the actions are all
  /// real, or if `log_stddev` has no elements one choice.
  ActionDistribution(Tensor outputs, Tensor log_stddev, std::vector<int64_t> counts = {});

  /// The same, with probability 0 for the choices that are 0 in `mask`; unchanged if that is undefined.
  ActionDistribution masked(const Tensor& mask) const;
  /// A distribution over the same space.
  ActionDistribution with(const Tensor& outputs, const Tensor& log_stddev) const {
    return {outputs, log_stddev, counts_};
  }

  const Tensor& outputs() const { return outputs_; }
  const Tensor& log_stddev() const { return log_stddev_; }
  Tensor mode() const;
  /// The sample is detached from the gradient.
  Tensor sample(const Rng& rng) const;
  Tensor log_prob(const Tensor& action) const;
  Tensor entropy() const;
  /// KL(this || other).
  Tensor kl_divergence(const ActionDistribution& other) const;

 private:
  /// Consecutive floats of an action that have the same number of choices, or are all real.
  struct Group {
    int64_t count;
    int64_t size;
    /// The position of the first in an action, in the outputs, and among the real numbers or the mask's
    /// entries.
    int64_t in_action;
    int64_t in_outputs;
    int64_t in_kind;
  };

  nn::Normal normal(const Group& group) const;
  /// Its batch shape ends in the group's size.
  nn::Categorical categorical(const Group& group) const;
  /// Calls `of_group` on each group, and concatenates the results along the last axis.
  template <class Function>
  Tensor for_groups(const Function& of_group) const;

  Tensor outputs_;
  Tensor log_stddev_;
  std::vector<int64_t> counts_;
  std::vector<Group> groups_;
};

}  // namespace tachy::rl
