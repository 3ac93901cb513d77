#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/philox.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/ops/schema.h>
#include <tachy/core/rng.h>

namespace tachy {

using namespace detail;

const OpDef detail::ops::uniform{"uniform", kRandom};
const OpDef detail::ops::normal{"normal", kRandom};
const OpDef detail::ops::integers{"integers", kRandom};
const OpDef detail::ops::split_state{"split_state", kRandom};

namespace {

/// The part of the whole batch's draw that this rank makes. `stated_axis` is that of with_batch_axis().
DrawPart part_of_batch(const OpDef& op, const Shape& shape, std::optional<int> stated_axis) {
  const Rows rows = current_shard();
  if (rows.count == rows.total || (!stated_axis && shape.rank() == 0)) return {0, shape.numel(), 0};
  const int given = stated_axis.value_or(rows.axis);
  const int axis = given < 0 ? given + shape.rank() : given;
  const bool fits = axis >= 0 && axis < shape.rank() && shape[axis] == rows.count;
  const bool may_have_moved = rows.has_mixed_axes || shape.rank() < rows.most_axes;
  const bool is_ambiguous = !stated_axis && may_have_moved && std::ranges::count(shape, rows.count) > 1;
  if (fits && !is_ambiguous) {
    const int64_t sample = std::reduce(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
    if (axis == 0) return {rows.first * sample, shape.numel(), 0};
    return {rows.first * sample, rows.count * sample, rows.total * sample};
  }
  // A leading axis of size 1 is replicated, unless a rank has one sample and it could be the batch axis.
  const bool is_batch_first = !stated_axis && rows.axis == 0 && !rows.has_mixed_axes;
  if (is_batch_first && shape[0] == 1 && rows.total >= int64_t{2} * rank_count())
    return {0, shape.numel(), 0};
  refuse(
      "Rng::{}: inside a Shard, axis {} of {} {} this rank's {} of {} samples; name the batch axis with "
      "rng.with_batch_axis(axis), or use rng.replicated() for numbers that all ranks share",
      op.name, given, to_string(shape), fits ? "is not the only axis that could be" : "must have the size of",
      rows.count, rows.total);
}

/// Incrementing the count of draws is a separate op, which stays even if compile() finds the numbers unused.
Tensor draw(const OpDef& op, const std::vector<Tensor>& inputs, const Shape& shape, DType dtype,
            std::optional<int> batch_axis, bool is_replicated) {
  const DrawPart part = is_replicated ? DrawPart{0, shape.numel(), 0} : part_of_batch(op, shape, batch_axis);
  Tensor result = apply(op, inputs, part, shape, dtype);
  const Tensor count = inputs.front()[1];
  count.assign(count + 1);
  return result;
}

void check_floating(const OpDef& op, DType dtype) {
  if (!is_floating(dtype)) refuse("Rng::{}: needs a floating-point type, not {}", op.name, to_string(dtype));
}

/// The values of a floating-point type, without the subnormal ones, which kernels flush to zero.
struct FloatGrid {
  template <class T>
  static FloatGrid of(int digits = std::numeric_limits<T>::digits) {
    return {digits, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
  }

  double spacing(double x) const {
    return std::ldexp(1.0, std::ilogb(std::max(std::abs(x), smallest)) + 1 - digits);
  }
  double nearest(double x) const { return std::nearbyint(x / spacing(x)) * spacing(x); }
  double at_or_above(double x) const {
    if (std::abs(x) < smallest) return x > 0 ? smallest : 0;
    return std::ceil(x / spacing(x)) * spacing(x);
  }
  double below(double x) const {
    return -at_or_above(std::nextafter(-x, std::numeric_limits<double>::infinity()));
  }

  int digits;
  double smallest;
  double largest;
};

}  // namespace

Rng::Rng(uint64_t seed, Device device)
    : state_(Tensor::from(std::vector<int64_t>{static_cast<int64_t>(seed), 0}).to(device)) {}

Tensor Rng::uniform(const Shape& shape, DType dtype) const {
  check_floating(ops::uniform, dtype);
  if (dtype != DType::bfloat16)
    return draw(ops::uniform, {state_}, shape, dtype, batch_axis_, is_replicated_);
  return detach((floor(uniform(shape) * 256) / 256).to(dtype));  // rounding to nearest could give 1
}

Tensor Rng::uniform(const Shape& shape, double low, double high, DType dtype) const {
  if (!(low <= high)) refuse("Rng::uniform: low must not be above high: {} and {}", low, high);
  check_floating(ops::uniform, dtype);
  const FloatGrid grid = dtype == DType::float64   ? FloatGrid::of<double>()
                         : dtype == DType::float32 ? FloatGrid::of<float>()
                                                   : FloatGrid::of<float>(8);
  if (std::max(-low, high) > grid.largest)
    refuse("Rng::uniform: the bounds must be in the range of {}, not {} and {}", to_string(dtype), low, high);
  const double first = low == high ? grid.nearest(low) : grid.at_or_above(low);
  if (low < high && first >= high)
    refuse("Rng::uniform: no {} lies from {} up to {}", to_string(dtype), low, high);
  // A comparison with `high` rounds it, so the draws stay under that value too.
  const double last = std::max(first, grid.below(std::min(high, grid.nearest(high))));
  const Tensor unit = uniform(shape, std::max(dtype, DType::float32));
  const Tensor value = high - low <= grid.largest ? low + (high - low) * unit : lerp(low, high, unit);
  return detach(clamp(value, first, last).to(dtype));
}

Tensor Rng::normal(const Shape& shape, DType dtype) const {
  check_floating(ops::normal, dtype);
  return detach(
      draw(ops::normal, {state_}, shape, std::max(dtype, DType::float32), batch_axis_, is_replicated_)
          .to(dtype));
}

Tensor Rng::integers(const Shape& shape, const Operand& count) const {
  const Tensor* given = TensorAccess::tensor(count);
  if (given != nullptr ? given->numel() != 1 || is_floating(given->dtype()) : !TensorAccess::integer(count)) {
    refuse("Rng::integers: the count must be one integer");
  }
  return draw(ops::integers, {state_, as_tensor(count, DType::int64, state_.device())}, shape, DType::int64,
              batch_axis_, is_replicated_);
}

Tensor Rng::bernoulli(const Shape& shape, const Operand& probability) const {
  if (const double p = TensorAccess::real(probability); !(p >= 0 && p <= 1)) {
    refuse("Rng::bernoulli: the probability must be from 0 to 1, not {}", p);
  }
  return uniform(shape) < probability;
}

Rng Rng::split() const {
  Rng child = *this;
  child.state_ = draw(ops::split_state, {state_}, {2}, DType::int64, std::nullopt, true);
  return child;
}

Rng Rng::with_batch_axis(int axis) const {
  Rng same = *this;
  same.batch_axis_ = axis;
  same.is_replicated_ = false;
  return same;
}

Rng Rng::replicated() const {
  Rng same = *this;
  same.is_replicated_ = true;
  return same;
}

}  // namespace tachy
