#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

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

  std::vector<int64_t> axes;
  Shape kept;
  Shape dropped;
  int64_t count = 1;
};

Gradients sum_gradient(const GradContext& c) {
  return {broadcast_to(c.grad().to(c.input_layout().dtype), c.input_layout().shape)};
}
const OpDef kSum{"sum", sum_gradient};

Gradients extreme_gradient(const GradContext& c) {
  const Tensor chosen = (c.input() == c.output()).to(c.output().dtype());
  return {chosen * (c.grad() / sum(chosen, Shape(c.attrs().ints), true)).to(chosen.dtype())};
}
const OpDef kMax{"max", extreme_gradient};
const OpDef kMin{"min", extreme_gradient};
const OpDef kArgmax{"argmax"};
const OpDef kArgmin{"argmin"};

/// The attributes are the axis, and whether to run from the end.
Gradients cumsum_gradient(const GradContext& c);
const OpDef kCumsum{"cumsum", cumsum_gradient};

Gradients cumsum_gradient(const GradContext& c) {
  const Tensor g = c.grad();
  return {apply(kCumsum, {g}, {{c.attrs().ints[0], 1 - c.attrs().ints[1]}}, g.shape(), g.dtype())};
}

Tensor select(const OpDef& op, const Tensor& x, const Axes& axes, bool keep_axes, DType dtype) {
  const Reduction reduction(op.name, x, axes);
  if (reduction.count == 0) refuse("{}: nothing to choose from in shape {}", op.name, to_string(x.shape()));
  return reduction.finish(apply(op, {x}, {reduction.axes}, reduction.kept, dtype), keep_axes);
}

Tensor as_summable(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(DType::int64); }

/// The square root, with a gradient of 0 at 0.
Tensor safe_sqrt(const Tensor& x) {
  const Tensor zero = x == 0;
  return where(zero, 0, sqrt(where(zero, 1, x)));
}

/// What to subtract from `x` so that exp() cannot overflow. It cancels out, so it takes no gradient.
Tensor exp_shift(const Tensor& x, const Axes& axes) {
  const Tensor greatest = max(detach(x), axes, true);
  return where(isfinite(greatest), greatest, 0);
}

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, bool keep_axes) {
  const Reduction reduction("sum", x, axes);
  const Tensor terms = as_summable(x);
  const DType dtype =
      terms.dtype() == DType::bfloat16 && mixes_precision(terms) ? DType::float32 : terms.dtype();
  if (reduction.count == 1) return reduction.finish(convert(terms, dtype), keep_axes);
  return reduction.finish(apply(kSum, {terms}, {reduction.axes}, reduction.kept, dtype), keep_axes);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keep_axes) {
  const int64_t count = Reduction("mean", x, axes).count;
  return sum(is_floating(x.dtype()) ? x : as_floating(x), axes, keep_axes) / count;
}

Tensor max(const Tensor& x, const Axes& axes, bool keep_axes) {
  return select(kMax, x, axes, keep_axes, x.dtype());
}
Tensor min(const Tensor& x, const Axes& axes, bool keep_axes) {
  return select(kMin, x, axes, keep_axes, x.dtype());
}
Tensor argmax(const Tensor& x, int axis, bool keep_axes) {
  return select(kArgmax, x, axis, keep_axes, DType::int64);
}
Tensor argmin(const Tensor& x, int axis, bool keep_axes) {
  return select(kArgmin, x, axis, keep_axes, DType::int64);
}
Tensor any(const Tensor& x, const Axes& axes, bool keep_axes) {
  return sum(x.to(DType::boolean), axes, keep_axes) > 0;
}
Tensor all(const Tensor& x, const Axes& axes, bool keep_axes) { return !any(!x, axes, keep_axes); }

Tensor variance(const Tensor& x, const Axes& axes, bool keep_axes, int correction) {
  const int64_t count = Reduction("variance", x, axes).count;
  if (count <= correction) {
    refuse("variance: correction {} needs more than {} values, in shape {}", correction, count,
           to_string(x.shape()));
  }
  // The second mean removes the rounding of the first, so a constant has exactly no variance.
  const Tensor near_zero = x - mean(detach(x), axes, true);
  return sum(square(near_zero - mean(near_zero, axes, true)), axes, keep_axes) / (count - correction);
}

Tensor stddev(const Tensor& x, const Axes& axes, bool keep_axes, int correction) {
  return safe_sqrt(variance(x, axes, keep_axes, correction));
}

Tensor norm(const Tensor& x, const Axes& axes, bool keep_axes) {
  return safe_sqrt(sum(square(as_floating(x)), axes, keep_axes));
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keep_axes) {
  const Reduction reduction("logsumexp", x, axes);
  const Tensor shift = exp_shift(as_floating(x), axes);
  return reduction.finish(shift + log(sum(exp(x - shift), axes, true)), keep_axes);
}

Tensor cumsum(const Tensor& x, int axis) {
  const Tensor terms = is_floating(x.dtype()) ? as_floating(x) : as_summable(x);
  return apply(kCumsum, {terms}, {{checked_axis("cumsum", axis, x.shape()), 0}}, x.shape(), terms.dtype());
}

}  // namespace tachy
