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
  /// A stretch of a row that is normalised.
  struct Range {
    int64_t first;
    int64_t size;
  };

  Parts(std::vector<Range> stretches, int64_t width, bool centring)
      : ranges(std::move(stretches)), row_size(width), centres(centring) {
    for (const Range& range : ranges) {
      for (int64_t k = 0; k < range.size; ++k) positions.push_back(range.first + k);
    }
    mean.resize(positions.size());
    variance.resize(mean.size(), 1);
    affine.resize(2 * mean.size());
    tensor = zeros({2, mean.size()});
    publish();
  }

  void publish() {
    for (size_t i = 0; i < mean.size(); ++i) {
      affine[i] = centres ? static_cast<float>(mean[i]) : 0;
      affine[mean.size() + i] = static_cast<float>(1 / std::sqrt(variance[i] + kNormalizerEpsilon));
    }
    tensor.copy_from(affine);
  }

  std::vector<Range> ranges;
  /// For each statistic, the position of its number in a row.
  std::vector<size_t> positions;
  size_t row_size;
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
  parts_ = std::make_shared<Parts>(std::vector{Parts::Range{0, size}}, size, centres);
}

Normalizer::Normalizer(const Space& space, int64_t row_size) {
  std::vector<Parts::Range> ranges;
  for (const auto& [name, offset, leaf] : space.leaves()) {
    if (leaf.kind() != Space::Kind::box) continue;
    if (ranges.empty() || ranges.back().first + ranges.back().size != offset) ranges.push_back({offset, 0});
    ranges.back().size += leaf.size();
  }
  if (ranges.empty())
    tachy::detail::refuse("normalize_obs needs observations in a box, not {}", to_string(space));
  parts_ = std::make_shared<Parts>(ranges, row_size, true);
}

void Normalizer::update(std::span<const float> rows) const {
  if (!is_on()) return;
  Parts& p = *parts_;
  if (rows.size() % p.row_size != 0)
    tachy::detail::refuse("Normalizer: {} values are not a whole number of vectors of {}", rows.size(),
                          p.row_size);
  for (size_t first = 0; first < rows.size(); first += p.row_size) {  // Welford's update
    const double share = 1 / ++p.count;
    for (size_t i = 0; i < p.positions.size(); ++i) {
      const double offset = rows[first + p.positions[i]] - p.mean[i];
      p.mean[i] += share * offset;
      p.variance[i] = (1 - share) * (p.variance[i] + share * offset * offset);
    }
  }
  p.publish();
}

Tensor Normalizer::operator()(const Tensor& x) const {
  if (!is_on()) return x;
  const auto normalize = [](const Tensor& values, const Tensor& affine) {
    return clamp((values - affine[0]) * affine[1], -kNormalizerLimit, kNormalizerLimit);
  };
  if (parts_->mean.size() == parts_->row_size) return normalize(x, parts_->tensor);
  std::vector<Tensor> pieces;
  int64_t end = 0;
  for (int64_t i = 0; const auto& [first, size] : parts_->ranges) {
    if (first > end) pieces.push_back(slice(x, -1, end, first));
    end = first + size;
    pieces.push_back(normalize(slice(x, -1, first, end), slice(parts_->tensor, 1, i, i + size)));
    i += size;
  }
  if (x.size(-1) > end) pieces.push_back(slice(x, -1, end));
  return concatenate(pieces, -1);
}

void Normalizer::operator()(std::span<const float> rows, float* out) const {
  if (!is_on() || parts_->mean.size() < parts_->row_size) std::ranges::copy(rows, out);
  if (!is_on()) return;
  const size_t size = parts_->mean.size();
  const float* affine = parts_->affine.data();
  const size_t* positions = parts_->positions.data();
  for (size_t first = 0, width = parts_->row_size; first + width <= rows.size(); first += width) {
    for (size_t i = 0; i < size; ++i) {
      const size_t at = first + positions[i];
      out[at] =
          std::min(std::max((rows[at] - affine[i]) * affine[size + i], -kNormalizerLimit), kNormalizerLimit);
    }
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
