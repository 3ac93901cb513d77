#include <algorithm>
#include <cmath>
#include <limits>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/rng.h>

namespace tachy {

using namespace detail;

namespace {

// Each is a pure function of the generator's state, its first input. Its attribute is the first block.
const OpDef kUniform{"uniform"};
const OpDef kNormal{"normal"};
const OpDef kIntegers{"integers"};
const OpDef kNewState{"split_state"};

/// What a longer draw has after `skipped` elements.
Tensor later_part(const OpDef& op, const std::vector<Tensor>& inputs, const Shape& shape, DType dtype,
                  int64_t skipped) {
  const auto per_block = static_cast<int64_t>(16 / size_of(dtype));
  const int64_t spare = skipped % per_block;
  const Tensor row = apply(op, inputs, {{skipped / per_block}}, {spare + shape.numel()}, dtype);
  return reshape(slice(row, 0, spare, row.numel()), shape);
}

/// Counting the draw is an op of its own, which stays even if compile() finds the numbers unused.
Tensor draw(const OpDef& op, const std::vector<Tensor>& inputs, const Shape& shape, DType dtype) {
  const Rows rows = current_shard();
  const bool is_part = rows.first > 0 && &op != &kNewState && shape.rank() > 0 && shape[0] == rows.count;
  Tensor result = is_part ? later_part(op, inputs, shape, dtype, shape.numel() / rows.count * rows.first)
                          : apply(op, inputs, {{0}}, shape, dtype);
  const Tensor count = inputs.front()[1];
  count.assign(count + 1);
  return result;
}

void check_floating(const OpDef& op, DType dtype) {
  if (!is_floating(dtype)) refuse("Rng::{}: needs a floating-point type, not {}", op.name, to_string(dtype));
}

/// The numbers that a floating-point type holds. Subnormal ones are left out, since kernels take them as 0.
struct FloatGrid {
  template <class T>
  static FloatGrid of(int digits = std::numeric_limits<T>::digits) {
    return {digits, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
  }

  double spacing(double x) const {
    return std::ldexp(1.0, std::ilogb(std::max(std::abs(x), least)) + 1 - digits);
  }
  double nearest(double x) const { return std::nearbyint(x / spacing(x)) * spacing(x); }
  double at_or_above(double x) const {
    if (std::abs(x) < least) return x > 0 ? least : 0;
    return std::ceil(x / spacing(x)) * spacing(x);
  }
  double under(double x) const {
    return -at_or_above(std::nextafter(-x, std::numeric_limits<double>::infinity()));
  }

  int digits;
  double least;
  double most;
};

}  // namespace

Rng::Rng(uint64_t seed, Device device)
    : state_(Tensor::from(std::vector<int64_t>{static_cast<int64_t>(seed), 0}).to(device)) {}

Tensor Rng::uniform(const Shape& shape, DType dtype) const {
  check_floating(kUniform, dtype);
  if (dtype != DType::bfloat16) return draw(kUniform, {state_}, shape, dtype);
  return detach((floor(uniform(shape) * 256) / 256).to(dtype));  // rounding to nearest could give 1
}

Tensor Rng::uniform(const Shape& shape, double low, double high, DType dtype) const {
  if (!(low <= high)) refuse("Rng::uniform: low must not be above high: {} and {}", low, high);
  check_floating(kUniform, dtype);
  const FloatGrid grid = dtype == DType::float64   ? FloatGrid::of<double>()
                         : dtype == DType::float32 ? FloatGrid::of<float>()
                                                   : FloatGrid::of<float>(8);
  if (std::max(-low, high) > grid.most)
    refuse("Rng::uniform: the bounds must be in the range of {}, not {} and {}", to_string(dtype), low, high);
  const double first = low == high ? grid.nearest(low) : grid.at_or_above(low);
  if (low < high && first >= high)
    refuse("Rng::uniform: no {} lies from {} up to {}", to_string(dtype), low, high);
  // A comparison with `high` rounds it, so the draws stay under that value too.
  const double last = std::max(first, grid.under(std::min(high, grid.nearest(high))));
  const Tensor share = uniform(shape, std::max(dtype, DType::float32));
  const Tensor value = high - low <= grid.most ? low + (high - low) * share : lerp(low, high, share);
  return detach(clamp(value, first, last).to(dtype));
}

Tensor Rng::normal(const Shape& shape, DType dtype) const {
  check_floating(kNormal, dtype);
  return detach(draw(kNormal, {state_}, shape, std::max(dtype, DType::float32)).to(dtype));
}

Tensor Rng::integers(const Shape& shape, const Operand& count) const {
  const Tensor* given = TensorAccess::tensor(count);
  if (given != nullptr ? given->numel() != 1 || is_floating(given->dtype()) : !TensorAccess::integer(count)) {
    refuse("Rng::integers: the count must be one integer");
  }
  return draw(kIntegers, {state_, as_tensor(count, DType::int64, state_.device())}, shape, DType::int64);
}

Tensor Rng::bernoulli(const Shape& shape, const Operand& probability) const {
  if (const double p = TensorAccess::real(probability); !(p >= 0 && p <= 1)) {
    refuse("Rng::bernoulli: the probability must be from 0 to 1, not {}", p);
  }
  return uniform(shape) < probability;
}

Rng Rng::split() const { return Rng(draw(kNewState, {state_}, {2}, DType::int64)); }

}  // namespace tachy
