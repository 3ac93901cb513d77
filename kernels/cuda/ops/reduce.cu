// Reductions over any axes of any layout, and running sums.

#include <limits>

#include <tachy/kernels/common/scalar_functions.h>
#include <tachy/kernels/cuda/axes.h>
#include <tachy/kernels/cuda/device/groups.h>
#include <tachy/kernels/cuda/device/memory.h>

namespace tachy::cuda {
namespace {

using detail::Fn;

struct Reduction {
  Reduction(const Layout& x, const std::vector<int64_t>& axes, DType result, Fn function)
      : input{nullptr, x.dtype}, output{nullptr, result}, fn(function) {
    Shape outputs = x.shape;
    Shape terms = x.shape;
    for (int axis = 0; axis < x.rank(); ++axis)
      (std::ranges::count(axes, axis) > 0 ? outputs : terms)[axis] = 1;
    kept = {outputs, {x.strides, Layout::dense(outputs, result).strides}};
    reduced = {terms, {x.strides}};
    groups = Groups::make(kept.count, divided_up(reduced.count, 4),
                          kept.count > 1 && kept.strides[0][0] < reduced.strides[0][0]);
  }

  /// Loads the terms four at a time, if they are contiguous and aligned.
  void widen(const Layout& x) {
    is_wide = x.dtype == DType::float32 && alignment_of(x) >= 16 && reduced.strides[0][0] == 1 &&
              reduced.sizes[0] % 4 == 0 && reduced.has_multiples(0, 4, 1) && kept.has_multiples(0, 4, 0);
    if (!is_wide) return;
    reduced.count /= 4;
    reduced.sizes[0] /= 4;
    reduced.strides[0][0] = 4;
  }

  Array input;
  /// With several blocks along y, each writes a whole output of its own.
  Array output;
  /// add, maximum or minimum.
  Fn fn;
  bool is_wide = false;
  /// Whether each term is squared.
  bool squares = false;
  /// What a float64 total is divided by.
  double divisor = 1;
  /// The kept axes, in the input and the output; and the reduced axes, in the input.
  Walk<2> kept;
  Walk<1> reduced;
  Groups groups{};
};

template <class T>
__device__ T neutral(Fn fn) {
  using Limits = std::numeric_limits<T>;
  if constexpr (Limits::has_infinity)
    return fn == Fn::add ? 0 : fn == Fn::minimum ? Limits::infinity() : -Limits::infinity();
  return fn == Fn::add ? 0 : fn == Fn::minimum ? Limits::max() : Limits::min();
}

template <class T>
__global__ void __launch_bounds__(kThreads) fold(const __grid_constant__ Reduction p) {
  const auto combine = [&](T a, T b) {
    return p.fn == Fn::add       ? plus(a, b)
           : p.fn == Fn::minimum ? evaluate<Fn::minimum>(a, b, b)
                                 : evaluate<Fn::maximum>(a, b, b);
  };
  const bool exists = p.groups.item() < p.kept.count;
  const auto start = p.kept[exists ? p.groups.item() : 0];
  const auto term = [&](T x) { return p.squares ? evaluate<Fn::square>(x, x, x) : x; };
  T total = neutral<T>(p.fn);
  for (int64_t i = p.groups.first(); exists && i < p.reduced.count; i += p.groups.step()) {
    const int64_t at = start[0] + p.reduced[i][0];
    if (std::is_floating_point_v<T> && p.is_wide) {
      const auto four = static_cast<const Pack<float, 4>*>(p.input.data)[at / 4];
      total = combine(total,
                      combine(combine(term(four[0]), term(four[1])), combine(term(four[2]), term(four[3]))));
    } else {
      total = combine(total, term(p.input.get<T>(at)));
    }
  }
  total = p.groups.reduce(total, combine);
  if constexpr (std::is_same_v<T, double>) total /= p.divisor;
  if (exists && p.groups.member() == 0) p.output.set(blockIdx.y * p.kept.count + start[1], total);
}

template <class T>
struct Candidate {
  T value;
  int64_t index;
};

/// argmax and argmin. Ties go to the first index, and NaN wins over any number.
template <class T>
__global__ void __launch_bounds__(kThreads) find_best(const __grid_constant__ Reduction p) {
  const auto better = [&](const Candidate<T>& a, const Candidate<T>& b) {
    if (is_nan(a.value) != is_nan(b.value)) return is_nan(a.value) ? a : b;
    if (is_nan(a.value) || a.value == b.value) return a.index < b.index ? a : b;
    return (a.value < b.value) == (p.fn == Fn::minimum) ? a : b;
  };
  const bool exists = p.groups.item() < p.kept.count;
  const auto start = p.kept[exists ? p.groups.item() : 0];
  Candidate<T> best{neutral<T>(p.fn), p.reduced.count};
  for (int64_t i = p.groups.first(); exists && i < p.reduced.count; i += p.groups.step())
    best = better(best, {p.input.get<T>(start[0] + i * p.reduced.strides[0][0]), i});
  best = p.groups.reduce(best, better);
  if (exists && p.groups.member() == 0) static_cast<int64_t*>(p.output.data)[start[1]] = best.index;
}

template <class T>
void launch_fold(const Gpu& gpu, Reduction r, void* input, void* output, int64_t splits) {
  r.input.data = input;
  r.output.data = output;
  launch(gpu, fold<T>, r.groups.grid<T>(r.kept.count, splits), r);
}

/// An op with a divisor is a mean. It adds in float64, where sums and squares of float32 cannot overflow.
KernelPtr bind_fold(Gpu& gpu, const OpCall& call, Fn fn, bool squares = false) {
  const Layout& x = call.inputs[0];
  const auto& [axes, divisor] = call.attrs.as<detail::ReduceAttrs>();
  Reduction first(x, axes, call.outputs[0].dtype, fn);
  first.widen(x);
  first.squares = squares;
  const bool is_mean = divisor.has_value();
  if (divisor) first.divisor = *divisor;
  const int64_t splits = first.groups.splits(first.kept.count, first.reduced.count / 4);
  const Layout partial =
      Layout::dense({splits, first.kept.count}, is_mean ? DType::float64 : compute_type(x.dtype));
  const Reduction second(partial, {0}, first.output.dtype, fn);
  if (splits > 1) first.output.dtype = partial.dtype;
  const auto run = with_compute_type(partial.dtype, []<class T>(T) { return &launch_fold<T>; });
  return make_kernel(
      [=, &gpu](void* const* operands, std::byte* workspace) {
        run(gpu, first, operands[0], splits > 1 ? workspace : operands[1], splits);
        if (splits > 1) run(gpu, second, workspace, operands[1], 1);
      },
      splits > 1 ? partial.extent_bytes() : 0);
}

KernelPtr bind_position(Gpu& gpu, const OpCall& call, Fn fn) {
  const auto kernel = with_compute_type(call.inputs[0].dtype, []<class T>(T) { return &find_best<T>; });
  return make_kernel([&gpu, kernel,
                      r = Reduction(call.inputs[0], call.attrs.as<detail::ReduceAttrs>().axes, DType::int64,
                                    fn)](void* const* operands, std::byte*) mutable {
    r.input.data = operands[0];
    r.output.data = operands[1];
    launch(gpu, kernel, r.groups.grid<Candidate<double>>(r.kept.count), r);
  });
}

struct Scan {
  Array input;
  Array output;
  /// The lines' starts, in the output and the input; and the steps along them.
  Walk<2> lines;
  int64_t length;
  int64_t steps[2];
  bool reverse;
};

// One thread sums a whole line in order. In any other order, rounding could change the sum at a term of zero,
// and a categorical draw could then sample an outcome of probability zero.
template <class T>
__global__ void __launch_bounds__(kThreads) scan(const __grid_constant__ Scan p) {
  if (thread_in_grid() >= p.lines.count) return;
  const auto start = p.lines[thread_in_grid()];
  T total = 0;
  for (int64_t i = 0; i < p.length; ++i) {
    const int64_t k = p.reverse ? p.length - 1 - i : i;
    total = plus(total, p.input.get<T>(start[1] + k * p.steps[1]));
    p.output.set(start[0] + k * p.steps[0], total);
  }
}

}  // namespace

KernelPtr bind_sum(Gpu& gpu, const OpCall& call) { return bind_fold(gpu, call, Fn::add); }
KernelPtr bind_mean(Gpu& gpu, const OpCall& call) { return bind_fold(gpu, call, Fn::add); }
KernelPtr bind_mean_square(Gpu& gpu, const OpCall& call) { return bind_fold(gpu, call, Fn::add, true); }
KernelPtr bind_max(Gpu& gpu, const OpCall& call) { return bind_fold(gpu, call, Fn::maximum); }
KernelPtr bind_min(Gpu& gpu, const OpCall& call) { return bind_fold(gpu, call, Fn::minimum); }
KernelPtr bind_argmax(Gpu& gpu, const OpCall& call) { return bind_position(gpu, call, Fn::maximum); }
KernelPtr bind_argmin(Gpu& gpu, const OpCall& call) { return bind_position(gpu, call, Fn::minimum); }

KernelPtr bind_cumsum(Gpu& gpu, const OpCall& call) {
  const Layout& x = call.inputs[0];
  const Layout& y = call.outputs[0];
  const auto [axis, reverse] = call.attrs.as<detail::CumsumAttrs>();
  Shape lines = x.shape;
  lines[axis] = 1;
  Scan p{{nullptr, x.dtype},
         {nullptr, y.dtype},
         {lines, {y.strides, x.strides}},
         x.shape[axis],
         {y.strides[axis], x.strides[axis]},
         reverse};
  return make_kernel([&gpu, p](void* const* operands, std::byte*) mutable {
    p.input.data = operands[0];
    p.output.data = operands[1];
    launch(gpu, is_floating(p.input.dtype) ? scan<double> : scan<int64_t>, Grid::over(p.lines.count), p);
  });
}

}  // namespace tachy::cuda
