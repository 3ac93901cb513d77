#include <algorithm>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>
#include <tachy/rl/normalizer.h>
#include <tachy/rl/policies/model_file.h>

namespace tachy::rl {

using detail::kNormalizerEpsilon;
using detail::kNormalizerLimit;

struct Normalizer::Parts {
  Parts(int64_t size, bool centring)
      : centres(centring), mean(size), variance(size, 1), affine(2 * size), tensor(zeros({2, size})) {
    publish();
  }

  void publish() {
    for (size_t i = 0; i < mean.size(); ++i) {
      affine[i] = centres ? static_cast<float>(mean[i]) : 0;
      affine[mean.size() + i] = static_cast<float>(1 / std::sqrt(variance[i] + kNormalizerEpsilon));
    }
    tensor.copy_from(affine);
  }

  bool centres;
  std::vector<double> mean;
  std::vector<double> variance;
  /// The first vector replaces the mean of 0 and the variance of 1, which have no weight.
  double count = 0;
  /// The offsets to subtract, then the scales to multiply by: on the host, and as a tensor.
  std::vector<float> affine;
  Tensor tensor;
};

Normalizer::Normalizer(int64_t size, bool centres) {
  if (size < 1) tachy::detail::refuse("Normalizer: the size must be at least 1, not {}", size);
  parts_ = std::make_shared<Parts>(size, centres);
}

void Normalizer::update(std::span<const float> rows) const {
  if (!is_on()) return;
  Parts& p = *parts_;
  const size_t size = p.mean.size();
  if (rows.size() % size != 0)
    tachy::detail::refuse("Normalizer: {} values are not a whole number of vectors of {}", rows.size(), size);
  for (size_t first = 0; first < rows.size(); first += size) {  // Welford's update
    const double share = 1 / ++p.count;
    for (size_t i = 0; i < size; ++i) {
      const double offset = rows[first + i] - p.mean[i];
      p.mean[i] += share * offset;
      p.variance[i] = (1 - share) * (p.variance[i] + share * offset * offset);
    }
  }
  p.publish();
}

Tensor Normalizer::operator()(const Tensor& x) const {
  return is_on() ? clamp((x - parts_->tensor[0]) * parts_->tensor[1], -kNormalizerLimit, kNormalizerLimit)
                 : x;
}

void Normalizer::operator()(std::span<const float> rows, float* out) const {
  if (!is_on()) return void(std::ranges::copy(rows, out));
  const size_t size = parts_->mean.size();
  const float* affine = parts_->affine.data();
  for (size_t first = 0; first + size <= rows.size(); first += size) {
    for (size_t i = 0; i < size; ++i)
      *out++ = std::min(std::max((rows[first + i] - affine[i]) * affine[size + i], -kNormalizerLimit),
                        kNormalizerLimit);
  }
}

NamedTensors Normalizer::state() const {
  if (!is_on()) return {};
  return {{"mean", Tensor::from(parts_->mean)},
          {"var", Tensor::from(parts_->variance)},
          {"count", full({}, parts_->count, DType::float64)}};
}

void Normalizer::load_state(const NamedTensors& state) const {
  check_assignable(this->state(), state);
  if (!is_on()) return;
  if (!(min(state.at("var")).item<double>() >= 0 && state.at("count").item<double>() >= 0))
    tachy::detail::refuse("a normaliser's variance and count must be at least 0");
  state.at("mean").copy_to(parts_->mean);
  state.at("var").copy_to(parts_->variance);
  parts_->count = state.at("count").item<double>();
  parts_->publish();
}

}  // namespace tachy::rl
