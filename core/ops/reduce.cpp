#include <algorithm>
#include <limits>

#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

/// The axes of `x` from the outermost in memory to the innermost, if reducing them in that order is faster:
/// on the CPU, for a large tensor. Otherwise they stay in order.
Shape axes_by_stride(const Tensor& x) {
  const Layout& layout = layout_of(x);
  const Recorder* recorder = Recorder::current();
  const bool pays = x.numel() >= 1 << 14 && !is_gpu(x.device()) && !layout.is_dense() &&
                    !layout.is_broadcast() && (recorder == nullptr || recorder->target() == nullptr);
  Shape order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto is_outside = [&](int64_t other) {
      return !pays || layout.strides[static_cast<int>(other)] >= layout.strides[axis];
    };
    order.insert(static_cast<int>(std::ranges::count_if(order, is_outside)), axis);
  }
  return order;
}

/// A reduction's axes, checked against its input. The kernels keep the reduced axes, with size 1.
struct Reduction {
  Reduction(std::string_view op, const Tensor& x, const Axes& wanted) : kept(x.shape()) {
    std::array<bool, Shape::kMaxRank> chosen{};
    chosen.fill(!wanted.list());
    for (const int64_t axis : wanted.list().value_or(Shape())) {
      if (std::exchange(chosen[checked_axis(op, axis, x.shape())], true))
        refuse("{}: axis {} is given twice", op, axis);
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (chosen[axis]) {
        axes.push_back(axis);
        count *= std::exchange(kept[axis], 1);
      } else {
        dropped.push_back(x.size(axis));
      }
    }
  }

  Tensor finish(const Tensor& result, bool keep_axes) const {
    return keep_axes ? result : reshape(result, dropped);
  }

  /// Applies `op`, and keeps the reduced axes. The result is contiguous.
  Tensor by(const OpDef& op, const Tensor& x, DType dtype,
            std::optional<double> divisor = std::nullopt) const {
    const Shape order = axes_by_stride(x);
    if (std::ranges::is_sorted(order)) return apply(op, {x}, ReduceAttrs{axes, divisor}, kept, dtype);
    ReduceAttrs attrs{{}, divisor};
    Shape shape = kept;
    Shape inverse = kept;
    for (int place = 0; place < x.rank(); ++place) {
      const int axis = static_cast<int>(order[place]);
      if (std::ranges::count(axes, axis) > 0) attrs.axes.push_back(place);
      shape[place] = kept[axis];
      inverse[axis] = place;
    }
    const Tensor result = permute(apply(op, {permute(x, order)}, attrs, shape, dtype), inverse);
    return result.is_contiguous() ? result : clone(result);
  }

  std::vector<int64_t> axes;
  Shape kept;
  Shape dropped;
  int64_t count = 1;
};

Gradients sum_gradient(const GradContext& c) {
  return {broadcast_to(c.grad().to(c.input_layout().dtype), c.input_layout().shape)};
}

double divisor_of(const Attrs& attrs) { return attrs.as<ReduceAttrs>().divisor.value_or(1); }
Shape axes_of(const Attrs& attrs) { return attrs.as<ReduceAttrs>().axes; }

Gradients mean_gradient(const GradContext& c) {
  const Tensor share = as_precise(c.grad()) / divisor_of(c.attrs());
  return {broadcast_to(share.to(c.input_layout().dtype), c.input_layout().shape)};
}

Gradients mean_square_gradient(const GradContext& c) {
  const Tensor& x = c.input();
  const Tensor factor = as_precise(c.grad()) * (2 / divisor_of(c.attrs()));
  if (factor.dtype() == DType::float32) return {(x * factor).to(x.dtype())};
  // A factor outside the range of float32 is applied in two parts, of which one is a power of two.
  const Tensor size = abs(detach(factor));
  const Tensor part = where(size > 0x1p60, 0x1p60, where(size < 0x1p-60, 0x1p-60, 1.0));
  return {(x * part * (factor / part).to(DType::float32)).to(x.dtype())};
}

Gradients extreme_gradient(const GradContext& c) {
  const Tensor chosen = (c.input() == c.output()).to(c.output().dtype());
  return {chosen * (c.grad() / sum(chosen, axes_of(c.attrs()), true)).to(chosen.dtype())};
}

/// Decomposes mean or mean_square. It divides each term first, in float64, so that the sum cannot overflow.
template <bool kSquares>
std::vector<Tensor> mean_by_sum(const std::vector<Tensor>& x, const OpCall& call) {
  const Tensor terms = x[0].to(DType::float64);
  const double divisor = divisor_of(call.attrs);
  const Tensor total = sum((kSquares ? square(terms) : terms) / divisor, axes_of(call.attrs), true);
  return {divisor == 0 ? total / divisor : total};
}

Gradients cumsum_gradient(const GradContext& c) {
  const Tensor g = c.grad();
  const auto [axis, reverse] = c.attrs().as<CumsumAttrs>();
  return {apply(ops::cumsum, {g}, CumsumAttrs{axis, !reverse}, g.shape(), g.dtype())};
}

Tensor reduce_to_extremum(const OpDef& op, const Tensor& x, const Axes& axes, bool keep_axes, DType dtype) {
  const Reduction reduction(op.name, x, axes);
  if (reduction.count == 0)
    refuse("{}: cannot reduce an empty axis of shape {}", op.name, to_string(x.shape()));
  return reduction.finish(reduction.by(op, x, dtype), keep_axes);
}

Tensor as_summable(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(DType::int64); }

double degrees_of_freedom(const Tensor& x, const Axes& axes, int correction) {
  const int64_t count = Reduction("variance", x, axes).count;
  if (count <= correction) {
    refuse("variance: correction {} needs more than {} values, in shape {}", correction, count,
           to_string(x.shape()));
  }
  return static_cast<double>(count - correction);
}

}  // namespace

const OpDef detail::ops::sum{"sum", kReduction, sum_gradient};
const OpDef detail::ops::mean{"mean", kReduction, mean_gradient, mean_by_sum<false>};
const OpDef detail::ops::mean_square{"mean_square", kReduction, mean_square_gradient, mean_by_sum<true>};
const OpDef detail::ops::max{"max", kReduction, extreme_gradient};
const OpDef detail::ops::min{"min", kReduction, extreme_gradient};
const OpDef detail::ops::argmax{"argmax", kReduction};
const OpDef detail::ops::argmin{"argmin", kReduction};
const OpDef detail::ops::cumsum{"cumsum", 0, cumsum_gradient};

Tensor sum(const Tensor& x, const Axes& axes, bool keep_axes) {
  const Reduction reduction("sum", x, axes);
  const Tensor terms = as_summable(x);
  const DType dtype =
      terms.dtype() == DType::bfloat16 && mixes_precision(terms) ? DType::float32 : terms.dtype();
  if (reduction.count == 1) return reduction.finish(convert(terms, dtype), keep_axes);
  return reduction.finish(reduction.by(ops::sum, terms, dtype), keep_axes);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keep_axes) {
  const Reduction reduction("mean", x, axes);
  const Tensor terms = is_floating(x.dtype()) ? x : as_precise(x);
  const DType dtype = floating_type(x);
  if (reduction.count == 1) return reduction.finish(convert(terms, dtype), keep_axes);
  return reduction.finish(reduction.by(ops::mean, terms, dtype, static_cast<double>(reduction.count)),
                          keep_axes);
}

Tensor max(const Tensor& x, const Axes& axes, bool keep_axes) {
  return reduce_to_extremum(ops::max, x, axes, keep_axes, x.dtype());
}
Tensor min(const Tensor& x, const Axes& axes, bool keep_axes) {
  return reduce_to_extremum(ops::min, x, axes, keep_axes, x.dtype());
}
Tensor argmax(const Tensor& x, int axis, bool keep_axes) {
  return reduce_to_extremum(ops::argmax, x, axis, keep_axes, DType::int64);
}
Tensor argmin(const Tensor& x, int axis, bool keep_axes) {
  return reduce_to_extremum(ops::argmin, x, axis, keep_axes, DType::int64);
}
Tensor any(const Tensor& x, const Axes& axes, bool keep_axes) {
  return sum(x.to(DType::boolean), axes, keep_axes) > 0;
}
Tensor all(const Tensor& x, const Axes& axes, bool keep_axes) { return !any(!x, axes, keep_axes); }

Tensor detail::safe_sqrt(const Tensor& x) {
  const Tensor zero = x == 0;
  return where(zero, 0, sqrt(where(zero, 1, x)));
}

// The second mean removes the rounding error of the first.
Tensor detail::centred(const Tensor& x, const Axes& axes) {
  const Tensor near_zero = x - mean(detach(x), axes, true);
  return near_zero - mean(near_zero, axes, true);
}

Tensor detail::mean_square(const Tensor& x, const Axes& axes, bool keep_axes, double divisor, DType dtype) {
  if (x.dtype() == DType::float64) return (sum(square(x), axes, keep_axes) / divisor).to(dtype);
  const Reduction reduction("mean_square", x, axes);
  return reduction.finish(reduction.by(ops::mean_square, x, dtype, divisor), keep_axes);
}

Tensor detail::root_mean_square(const Tensor& x, const Axes& axes, bool keep_axes, double divisor) {
  const Reduction reduction("norm", x, axes);
  const Tensor real = is_floating(x.dtype()) ? x : as_floating(x);
  const DType dtype = statistics_type(real.dtype());
  const auto root = [&](const Tensor& terms) {
    return safe_sqrt(mean_square(terms, axes, true, divisor, dtype));
  };
  if (real.dtype() != dtype || reduction.count == 0) return reduction.finish(root(real), keep_axes);
  // Scaling by a power of two is exact.
  const auto [limit, factor] =
      dtype == DType::float64 ? std::pair(0x1p400, 0x1p600) : std::pair(0x1p40, 0x1p80);
  const Tensor size = max(abs(detach(real)), axes, true);
  const Tensor scale = where(size > limit, 1 / factor, where(size < 1 / limit, factor, ones_like(size)));
  return reduction.finish(root(real * scale) / scale, keep_axes);
}

Tensor variance(const Tensor& x, const Axes& axes, bool keep_axes, int correction) {
  const double divisor = degrees_of_freedom(x, axes, correction);
  return mean_square(centred(as_precise(x), axes), axes, keep_axes, divisor, floating_type(x));
}

Tensor stddev(const Tensor& x, const Axes& axes, bool keep_axes, int correction) {
  const double divisor = degrees_of_freedom(x, axes, correction);
  return root_mean_square(centred(as_precise(x), axes), axes, keep_axes, divisor).to(floating_type(x));
}

Tensor norm(const Tensor& x, const Axes& axes, bool keep_axes) {
  return root_mean_square(x, axes, keep_axes, 1).to(floating_type(x));
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keep_axes) {
  const Reduction reduction("logsumexp", x, axes);
  const Tensor real = as_floating(x);
  // The shift keeps exp() from overflowing. It cancels out, so it takes no gradient.
  const Tensor shift = max(detach(real), axes, true);
  const Tensor is_empty = shift == -std::numeric_limits<double>::infinity();
  const Tensor total = sum(exp(sub_or_zero(real, where(is_empty, 0, shift))), axes, true);
  return reduction.finish(shift + log(where(is_empty, 1, total)), keep_axes);
}

Tensor cumsum(const Tensor& x, int axis) {
  const Tensor terms = is_floating(x.dtype()) ? as_floating(x) : as_summable(x);
  return apply(ops::cumsum, {terms}, CumsumAttrs{checked_axis("cumsum", axis, x.shape())}, x.shape(),
               terms.dtype());
}

}  // namespace tachy
