#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/batch_renorm.h>
#include <tachy/nn/image_layers.h>

namespace tachy::nn {

using detail::refuse;

BatchNorm::BatchNorm(int64_t channels, double epsilon, double momentum)
    : momentum_(momentum), epsilon_(epsilon) {
  if (channels < 1) refuse("BatchNorm: needs at least 1 channel, not {}", channels);
  weight_ = add_parameter("weight", ones({channels}));
  bias_ = add_parameter("bias", zeros({channels}));
  running_mean_ = add_buffer("running_mean", zeros({channels}));
  running_variance_ = add_buffer("running_var", ones({channels}));
  batches_ = add_buffer("num_batches_tracked", zeros({}, DType::int64));
}

Tensor BatchNorm::operator()(const Tensor& x) const {
  Tensor y = batch_norm(x, weight_, bias_, running_mean_, running_variance_,
                        {training(), momentum_, epsilon_, synchronizes_batch_norm()});
  if (training()) batches_.assign(batches_ + 1);
  return y;
}

BatchRenorm::BatchRenorm(int64_t channels, const BatchRenormOptions& options) : options_(options) {
  if (channels < 1) refuse("BatchRenorm: needs at least 1 channel, not {}", channels);
  if (!(options.epsilon > 0)) refuse("BatchRenorm: epsilon must be above 0, not {}", options.epsilon);
  if (!(options.momentum >= 0 && options.momentum <= 1))
    refuse("BatchRenorm: momentum must be from 0 to 1, not {}", options.momentum);
  if (options.warmup_steps < 0)
    refuse("BatchRenorm: warmup_steps must be at least 0, not {}", options.warmup_steps);
  weight_ = add_parameter("weight", ones({channels}));
  bias_ = add_parameter("bias", zeros({channels}));
  running_mean_ = add_buffer("running_mean", zeros({channels}));
  running_variance_ = add_buffer("running_var", ones({channels}));
  batches_ = add_buffer("num_batches_tracked", zeros({}, DType::int64));
}

Tensor BatchRenorm::operator()(const Tensor& x) const {
  Tensor y = detail::batch_renorm(
      x, weight_, bias_, running_mean_, running_variance_, batches_ > options_.warmup_steps,
      {training(), options_.momentum, options_.epsilon, synchronizes_batch_norm()});
  if (training()) batches_.assign(batches_ + 1);
  return y;
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, double epsilon) : groups_(groups), epsilon_(epsilon) {
  if (groups < 1 || channels < 1 || channels % groups != 0)
    refuse("GroupNorm: {} channels do not make {} groups", channels, groups);
  weight_ = add_parameter("weight", ones({channels}));
  bias_ = add_parameter("bias", zeros({channels}));
}

}  // namespace tachy::nn
