#include <cmath>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/rl/action_distribution.h>

namespace tachy::rl {
namespace {

Tensor last_axis_part(const Tensor& x, int64_t first, int64_t size) {
  return x.rank() == 0 || size == x.size(-1) ? x : slice(x, -1, first, first + size);
}

}  // namespace

ActionDistribution::ActionDistribution(Tensor outputs, Tensor log_stddev, std::vector<int64_t> counts)
    : outputs_(std::move(outputs)), log_stddev_(std::move(log_stddev)), counts_(std::move(counts)) {
  const int64_t width = outputs_.size(-1);
  if (counts_.empty()) counts_ = log_stddev_.numel() == 0 ? std::vector{width} : std::vector<int64_t>(width);
  int64_t reals = 0;
  int64_t choices = 0;
  for (int64_t i = 0; i < std::ssize(counts_); ++i) {
    const int64_t count = counts_[i];
    if (groups_.empty() || groups_.back().count != count)
      groups_.push_back({count, 0, i, reals + choices, count == 0 ? reals : choices});
    ++groups_.back().size;
    reals += count == 0 ? 1 : 0;
    choices += count;
  }
  if (reals + choices != width)
    tachy::detail::refuse("ActionDistribution: the actions need {} outputs, not {}", reals + choices, width);
}

nn::Normal ActionDistribution::normal(const Group& group) const {
  return nn::Normal::with_log_stddev(last_axis_part(outputs_, group.in_outputs, group.size),
                                     last_axis_part(log_stddev_, group.in_kind, group.size));
}

nn::Categorical ActionDistribution::categorical(const Group& group) const {
  Shape shape = outputs_.shape();
  shape[-1] = group.size;
  shape.push_back(group.count);
  return nn::Categorical(
      reshape(last_axis_part(outputs_, group.in_outputs, group.size * group.count), shape));
}

template <class Function>
Tensor ActionDistribution::for_groups(const Function& of_group) const {
  std::vector<Tensor> parts;
  parts.reserve(groups_.size());
  for (const Group& group : groups_) parts.push_back(of_group(group));
  return parts.size() == 1 ? parts.front() : concatenate(parts, -1);
}

ActionDistribution ActionDistribution::masked(const Tensor& mask) const {
  if (!mask.defined()) return *this;
  const auto mask_group = [&](const Group& group) {
    const int64_t width = group.size * std::max<int64_t>(group.count, 1);
    const Tensor own = last_axis_part(outputs_, group.in_outputs, width);
    return group.count == 0 ? own : where(last_axis_part(mask, group.in_kind, width) != 0, own, -INFINITY);
  };
  return with(for_groups(mask_group), log_stddev_);
}

Tensor ActionDistribution::mode() const {
  return for_groups([&](const Group& group) {
    if (group.count == 0) return last_axis_part(outputs_, group.in_outputs, group.size);
    return categorical(group).mode().to(DType::float32);
  });
}

Tensor ActionDistribution::sample(const Rng& rng) const {
  return detach(for_groups([&](const Group& group) {
    return group.count == 0 ? normal(group).sample(rng) : categorical(group).sample(rng).to(DType::float32);
  }));
}

Tensor ActionDistribution::log_prob(const Tensor& action) const {
  if (action.rank() == 0 || action.size(-1) != std::ssize(counts_)) {
    tachy::detail::refuse("log_prob: the last size of the actions must be {}, and their shape is {}",
                          counts_.size(), to_string(action.shape()));
  }
  const auto of_group = [&](const Group& group) {
    const Tensor own = last_axis_part(action, group.in_action, group.size);
    return group.count == 0 ? normal(group).log_prob(own) : categorical(group).log_prob(own.to(DType::int64));
  };
  return sum(for_groups(of_group), -1);
}

Tensor ActionDistribution::entropy() const {
  const auto of_group = [&](const Group& group) {
    return group.count == 0 ? normal(group).entropy() : categorical(group).entropy();
  };
  return sum(for_groups(of_group), -1);
}

Tensor ActionDistribution::kl_divergence(const ActionDistribution& other) const {
  if (other.counts_ != counts_)
    tachy::detail::refuse("kl_divergence: the distributions are over different spaces");
  const auto of_group = [&](const Group& group) {
    return group.count == 0 ? nn::kl_divergence(normal(group), other.normal(group))
                            : nn::kl_divergence(categorical(group), other.categorical(group));
  };
  return sum(for_groups(of_group), -1);
}

}  // namespace tachy::rl
