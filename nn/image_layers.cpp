#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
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

GroupNorm::GroupNorm(int64_t groups, int64_t channels, double epsilon) : groups_(groups), epsilon_(epsilon) {
  if (groups < 1 || channels < 1 || channels % groups != 0)
    refuse("GroupNorm: {} channels do not make {} groups", channels, groups);
  weight_ = add_parameter("weight", ones({channels}));
  bias_ = add_parameter("bias", zeros({channels}));
}

}  // namespace tachy::nn
