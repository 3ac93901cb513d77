// Sums, means, maxima and minima over any axes. See reduction.h.

#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/kernels/common/scalar_functions.h>
#include <tachy/kernels/cpu/reduction.h>
#include <tachy/kernels/cpu/simd/reduce.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::Fn;

/// Elements per task of the thread pool.
constexpr int64_t kReduceGrain = 1 << 15;

/// FoldKernels with one way, for the types that have no vector kernels.
template <Fn kFn, class T>
struct ScalarFold {
  static void rows(const void* input, FoldExtent extent, void* out) {
    for (int64_t row = 0; row < extent.count; ++row) {
      const T* x = static_cast<const T*>(input) + row * extent.stride;
      T total = x[0];
      for (int64_t i = 1; i < extent.size; ++i) total = evaluate<kFn>(total, x[i], T());
      static_cast<T*>(out)[row] = total;
    }
  }

  static void columns(const void* input, FoldExtent extent, int64_t /*ways*/, void* out) {
    const T* x = static_cast<const T*>(input);
    T* __restrict totals = static_cast<T*>(out);
    std::copy_n(x, extent.count, totals);
    for (int64_t row = 1; row < extent.size; ++row) {
      for (int64_t i = 0; i < extent.count; ++i)
        totals[i] = evaluate<kFn>(totals[i], x[row * extent.stride + i], T());
    }
  }
};

template <Fn kFn>
FoldKernels scalar_or(const FoldKernels& of_floats, DType dtype) {
  if (compute_type(dtype) == DType::float32) return of_floats;
  if (dtype == DType::float64) return {1, ScalarFold<kFn, double>::rows, ScalarFold<kFn, double>::columns};
  return {1, ScalarFold<kFn, int64_t>::rows, ScalarFold<kFn, int64_t>::columns};
}

FoldKernels fold_kernels(const detail::OpDef* op, DType dtype) {
  const ReduceKernels& all = reduce_kernels();
  if (op == &detail::ops::mean_square) return all.squares;
  if (op == &detail::ops::max) return scalar_or<Fn::maximum>(all.max, dtype);
  if (op == &detail::ops::min) return scalar_or<Fn::minimum>(all.min, dtype);
  return scalar_or<Fn::add>(all.sum, dtype);
}

/// Turns sums into means. A sum that is not finite may only have overflowed, so its terms are divided first.
/// Those of sum i are `x[i * apart + k * step]`.
template <class T>
void divide_sums(const T* x, int64_t apart, int64_t step, FoldExtent extent, double divisor, T* sums) {
  int overflows = 0;
  for (int64_t i = 0; i < extent.count; ++i) {
    overflows |= static_cast<int>(!(std::abs(sums[i]) <= std::numeric_limits<T>::max()));
    sums[i] = static_cast<T>(sums[i] / divisor);
  }
  for (int64_t i = 0; overflows != 0 && i < extent.count; ++i) {
    if (std::isfinite(sums[i])) continue;
    double mean = 0;
    for (int64_t k = 0; k < extent.size; ++k) mean += x[i * apart + k * step] / divisor;
    sums[i] = static_cast<T>(mean);
  }
}

/// Runs a stage on an input that lies in memory as [outer, size, inner], with no gaps within `inner`.
class StageRunner {
 public:
  /// Nothing if the kernels cannot read the layout `x`. They can read a dense one of a compute type.
  static std::optional<StageRunner> of(const ReductionStage& stage, const Layout& x, const Layout& partial) {
    StageRunner runner(stage, x, partial);
    return runner.find_axes(x) ? std::optional(runner) : std::nullopt;
  }

  /// The layout that it writes, whose axes are in the order that the input's have in memory.
  const Layout& result() const { return result_; }

  void operator()(const void* x, void* out) const {
    if (size_ <= stage_.chunk && outer_ * size_ * inner_ <= kReduceGrain && (inner_ == 1 || outer_ == 1))
      return fold(x, {outer_ * inner_, size_, inner_ == 1 ? outer_stride_ : stride_}, out);
    in_tasks(x, out);
  }

 private:
  void in_tasks(const void* x, void* out) const {
    const int64_t length = std::min(size_, stage_.chunk);
    const int64_t chunks = divide_up(size_, stage_.chunk);
    const int64_t width = std::min(inner_, std::max<int64_t>(round_up(kReduceGrain / length, 64), 256));
    const int64_t strips = divide_up(inner_, width);
    const int64_t grain = divide_up(kReduceGrain, length * width);
    parallel_ranges(outer_ * chunks * strips, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end;) {
        const int64_t chunk = i / strips % chunks;
        const int64_t column = i % strips * width;
        const int64_t from = i / strips / chunks * outer_stride_ + chunk * length * stride_ + column;
        FoldExtent extent{std::min(width, inner_ - column), std::min(length, size_ - chunk * length),
                          stride_};
        if (inner_ == 1 && chunks == 1) extent = {end - i, length, outer_stride_};
        if (inner_ == 1 && chunks > 1 && extent.size == length)
          extent = {std::min(end - i, size_ / length - chunk), length, length};
        fold(static_cast<const std::byte*>(x) + from * size_of(dtype_), extent,
             static_cast<std::byte*>(out) + (i / strips * inner_ + column) * size_of(result_.dtype));
        i += inner_ == 1 ? extent.count : 1;
      }
    });
  }

  StageRunner(const ReductionStage& stage, const Layout& x, const Layout& partial)
      : stage_(stage), dtype_(x.dtype), kernels_(fold_kernels(stage.op, x.dtype)), result_(partial) {}

  bool find_axes(const Layout& x) {
    if (x.dtype != compute_type(x.dtype) || x.is_broadcast()) return false;
    for (int axis = stage_.end - 1; axis >= stage_.first; --axis) {
      if (x.shape[axis] == 1) continue;
      if (size_ == 1) stride_ = x.strides[axis];
      if (x.strides[axis] != stride_ * size_) return false;
      size_ *= x.shape[axis];
    }
    Shape others;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.shape[axis] == 1 || (axis >= stage_.first && axis < stage_.end)) continue;
      const auto is_nearer = [&](int64_t other) {
        return x.strides[static_cast<int>(other)] < x.strides[axis];
      };
      others.insert(static_cast<int>(std::ranges::count_if(others, is_nearer)), axis);
    }
    const int64_t chunks = divide_up(size_, stage_.chunk);
    for (const int64_t other : others) {
      const int axis = static_cast<int>(other);
      const bool is_inner = size_ == 1 || x.strides[axis] < stride_;
      if (!is_inner && outer_ == 1) outer_stride_ = x.strides[axis];
      if (x.strides[axis] != (is_inner ? inner_ : outer_stride_ * outer_)) return false;
      result_.strides[axis] = is_inner ? inner_ : inner_ * chunks * outer_;
      (is_inner ? inner_ : outer_) *= x.shape[axis];
    }
    if (chunks > 1) result_.strides[stage_.end - 1] = inner_;
    return inner_ > 1 || (stride_ == 1 && stage_.ways == kernels_.lanes);
  }

  void fold(const void* x, FoldExtent extent, void* out) const {
    inner_ == 1 ? kernels_.rows(x, extent, out) : kernels_.columns(x, extent, stage_.ways, out);
    const double divisor = stage_.divisor;
    if (divisor == 1) return;
    const auto divide = [&]<class T>(T) {
      divide_sums(static_cast<const T*>(x), inner_ == 1 ? extent.stride : 1, stride_, extent, divisor,
                  static_cast<T*>(out));
    };
    if (stage_.op == &detail::ops::mean_square) {
      for (int64_t i = 0; i < extent.count; ++i) static_cast<double*>(out)[i] /= divisor;
    } else {
      dtype_ == DType::float32 ? divide(0.0F) : divide(0.0);
    }
  }

  ReductionStage stage_;
  DType dtype_;
  FoldKernels kernels_;
  Layout result_;
  int64_t outer_ = 1;
  int64_t size_ = 1;
  int64_t inner_ = 1;
  int64_t outer_stride_ = 0;
  int64_t stride_ = 1;
};

DType stage_type(const detail::OpDef* op, DType input) {
  return op == &detail::ops::mean_square ? DType::float64 : compute_type(input);
}

/// Binds a stage, and then `rest` if there is one.
KernelPtr bind_stages(const OpCall& call, const ReductionStage& stage, const Layout& partial,
                      const detail::OpDef* rest, const detail::ReduceAttrs& rest_attrs) {
  Layout input = call.inputs[0];
  std::optional<StageRunner> runner = StageRunner::of(stage, input, partial);
  if (!runner) {
    input = Layout::dense(input.shape, compute_type(input.dtype));
    runner = StageRunner::of(stage, input, partial);
  }
  if (!runner) detail::fail("{}: the CPU's kernels cannot read a dense input", stage.op->name);
  if (rest == nullptr)
    return staged(call, {input, runner->result()},
                  make_kernel([run = *runner](Operands x) { run(x[0], x[1]); }));
  KernelPtr later = bind_kernel({*rest, rest_attrs, {runner->result()}, call.outputs});
  const size_t bytes = detail::aligned(partial.extent_bytes());
  const size_t total_bytes = bytes + later->workspace_bytes();
  auto run = [first = *runner, second = std::move(later), bytes](Operands x, void* workspace) {
    first(x[0], workspace);
    void* const operands[] = {workspace, x[1]};
    second->run(operands, static_cast<std::byte*>(workspace) + bytes);
  };
  return staged(call, {input, call.outputs[0]}, make_kernel(total_bytes, std::move(run)));
}

KernelPtr bind_reduction(const OpCall& call) {
  if (call.inputs[0].numel() == 0) {
    const double total = 0 / call.attrs.as<detail::ReduceAttrs>().divisor.value_or(1);
    const Layout& output = call.outputs[0];
    return staged(call, {call.inputs[0], Layout::dense(output.shape, DType::float64)},
                  make_kernel([total, count = output.numel()](Operands x) {
                    std::fill_n(x.at<double>(1), count, total);
                  }));
  }
  const SplitReduction split(call);
  return bind_stages(call, split.stage, split.partial, split.rest, split.rest_attrs);
}

}  // namespace

bool has_stages(const detail::OpDef& op) {
  namespace ops = detail::ops;
  return &op == &ops::sum || &op == &ops::mean || &op == &ops::mean_square || &op == &ops::max ||
         &op == &ops::min;
}

SplitReduction::SplitReduction(const OpCall& call) : rest_attrs(call.attrs.as<detail::ReduceAttrs>()) {
  const Shape& shape = call.inputs[0].shape;
  const Shape& kept = call.outputs[0].shape;
  int end = shape.rank();
  int64_t inner = 1;
  for (; end > 0 && kept[end - 1] == shape[end - 1]; --end) inner *= shape[end - 1];
  int first = end;
  int64_t size = 1;
  Shape left = shape;
  for (; first > 0 && kept[first - 1] == 1; --first) size *= std::exchange(left[first - 1], 1);

  // Wide columns fill the vectors with one way, unless they are the channels, which a pass may move last.
  const int64_t lanes = fold_kernels(&call.op, call.inputs[0].dtype).lanes;
  const bool is_narrow = inner < 2 * lanes && size >= 4 * lanes;
  const bool is_channels = shape.rank() == 4 && end == 2 && size == shape[1];
  const int64_t ways = inner == 1 || is_narrow || is_channels ? lanes : 1;
  // Short chunks bound the rounding error, and give each thread its own rows. A small call needs neither.
  const int64_t chunk = (size * inner <= kReduceGrain && size <= 256 * ways ? 256 : 64) * ways;
  if (size > chunk) left[end - 1] = divide_up(size, chunk);
  stage = {&call.op, first, end, chunk, ways, rest_attrs.divisor.value_or(1)};
  partial = Layout::dense(left, stage_type(&call.op, call.inputs[0].dtype));
  if (left == kept) return;

  rest = &call.op == &detail::ops::mean_square ? &detail::ops::mean : &call.op;
  if (!rest_attrs.divisor) return;
  // Dividing by a power of two is exact, and keeps a partial mean from overflowing.
  stage.divisor = &call.op == &detail::ops::mean ? std::bit_ceil<uint64_t>(std::min(size, chunk)) : 1;
  *rest_attrs.divisor /= stage.divisor;
}

KernelPtr bind_sum(const OpCall& call) { return bind_reduction(call); }
KernelPtr bind_mean(const OpCall& call) { return bind_reduction(call); }
KernelPtr bind_mean_square(const OpCall& call) { return bind_reduction(call); }
KernelPtr bind_max(const OpCall& call) { return bind_reduction(call); }
KernelPtr bind_min(const OpCall& call) { return bind_reduction(call); }

KernelPtr bind_first_stage_of_columns(ReductionStage stage, const Layout& matrix) {
  stage.first = 0;
  stage.end = 1;
  const Layout partial = Layout::dense({divide_up(matrix.shape[0], stage.chunk), matrix.shape[1]},
                                       stage_type(stage.op, matrix.dtype));
  return bind_stages({*stage.op, {}, {matrix}, {partial}}, stage, partial, nullptr, {});
}

}  // namespace tachy::cpu
