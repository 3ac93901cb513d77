// An interpreter of formulas, so that fusion needs no compiler at run time. Registers cannot be indexed, so
// values are kept in shared memory, which is about ten times as fast as global memory. A thread
// touches only its own slots.

#include <tachy/kernels/common/scalar_functions.h>
#include <tachy/kernels/cuda/device/memory.h>
#include <tachy/kernels/cuda/ops/formulas.h>

namespace tachy::cuda {
namespace {

using detail::Fn;

template <class To, class From, int kLanes>
__device__ Pack<To, kLanes> converted(const Pack<From, kLanes>& values) {
  Pack<To, kLanes> result;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = convert<To>(values[lane]);
  return result;
}

template <Fn kFn, class T, int kLanes>
__device__ Pack<T, kLanes> mapped(Pack<T, kLanes> a, const Pack<T, kLanes>& b, const Pack<T, kLanes>& c) {
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) a[lane] = evaluate<kFn>(a[lane], b[lane], c[lane]);
  return a;
}

template <class Values>
__device__ Values applied(Fn fn, const Values& a, const Values& b, const Values& c) {
  switch (fn) {
#define TACHY_CASE(name, arity) \
  case Fn::name: return mapped<Fn::name>(a, b, c);
    TACHY_FUNCTIONS(TACHY_CASE)
#undef TACHY_CASE
  }
  return a;
}

/// The index of one pack along each axis of a job.
struct Position {
  __device__ Position(int64_t pack, const int64_t* sizes, int axes, int lanes) : rank(axes) {
#pragma unroll
    for (int axis = 0; axis < Shape::kMaxRank; ++axis) {
      at[axis] = pack;
      if (axis + 1 == rank) break;
      const int64_t size = axis == 0 ? divided_up(sizes[0], lanes) : sizes[axis];
      pack /= size;
      at[axis] -= pack * size;
    }
    at[0] *= lanes;
    count = static_cast<int>(sizes[0] - at[0] < lanes ? sizes[0] - at[0] : lanes);
  }

  __device__ int64_t offset(const int64_t* strides) const {
    int64_t total = 0;
#pragma unroll
    for (int axis = 0; axis < Shape::kMaxRank; ++axis) {
      if (axis == rank) break;
      total += at[axis] * strides[axis];
    }
    return total;
  }

  int64_t at[Shape::kMaxRank] = {};
  int rank;
  /// How many lanes are within bounds.
  int count;
};

template <class T>
__device__ void run_job(const FormulaLaunch& p, const FormulaLaunch::Job& job, int64_t pack) {
  constexpr int kLanes = kWidest<T>;
  using Values = Pack<T, kLanes>;
  const auto slot = [](int index) -> Values& {
    return shared_memory<Values>()[index * FormulaLaunch::kThreads + threadIdx.x];
  };
  const Position position(pack, p.numbers + job.first_number, job.rank, kLanes);
  const int64_t* strides = p.numbers + job.first_number + job.rank;
  int operand = job.first_operand;

  for (int i = 0; i < job.inputs; ++i, ++operand, strides += job.rank) {
    slot(i) = as_stored(p.types[operand], [&](auto stored) {
      using Stored = decltype(stored);
      const Stored* first = static_cast<const Stored*>(p.addresses[operand]) + position.offset(strides);
      return converted<T>(load_lanes<Stored, kLanes>(first, strides[0], position.count));
    });
  }
  Values result{};
  for (int i = job.first_step; i < job.first_step + job.steps; ++i) {
    const FormulaLaunch::Step step = p.steps[i];
    slot(step.result) = result = applied(step.fn, slot(step.a), slot(step.b), slot(step.c));
  }
  as_stored(p.types[operand], [&](auto stored) {
    using Stored = decltype(stored);
    store_lanes(static_cast<Stored*>(p.addresses[operand]) + position.offset(strides), strides[0],
                position.count, converted<Stored>(result));
  });
}

__global__ void __launch_bounds__(FormulaLaunch::kThreads)
    run_formulas(const __grid_constant__ FormulaLaunch p) {
  int index = 0;
  while (index + 1 < p.job_count && p.jobs[index + 1].first_block <= blockIdx.x) ++index;
  const FormulaLaunch::Job& job = p.jobs[index];
  const int64_t pack = int64_t{blockIdx.x - job.first_block} * FormulaLaunch::kThreads + threadIdx.x;
  if (pack >= job.packs) return;
  if (job.type == DType::float32) return run_job<float>(p, job, pack);
  job.type == DType::float64 ? run_job<double>(p, job, pack) : run_job<int64_t>(p, job, pack);
}

template <class Stored>
__global__ void __launch_bounds__(kThreads) run_dense(const __grid_constant__ DenseLaunch p) {
  using Whole = Pack<Stored, kWidest<Stored>>;
  const int64_t pack = thread_in_grid();
  if (pack >= p.packs) return;
  Whole a = static_cast<const Whole*>(p.addresses[0])[pack];
  const Whole b = static_cast<const Whole*>(p.addresses[1])[pack];
#pragma unroll
  for (int lane = 0; lane < kWidest<Stored>; ++lane) {
    const float x = convert<float>(a[lane]);
    const float y = convert<float>(b[lane]);
    a[lane] = convert<Stored>(p.fn == Fn::add   ? x + y
                              : p.fn == Fn::mul ? x * y
                                                : evaluate<Fn::relu_grad>(x, y, y));
  }
  static_cast<Whole*>(p.addresses[2])[pack] = a;
}

/// Element i is `first` + i * `step`.
template <class T>
struct Sequence {
  Array output;
  int64_t count;
  T first;
  T step;
};

template <class T>
__global__ void __launch_bounds__(kThreads) write_sequence(const __grid_constant__ Sequence<T> p) {
  const int64_t i = thread_in_grid();
  if (i < p.count) p.output.set(i, p.step == 0 ? p.first : p.first + static_cast<T>(i) * p.step);
}

template <class T>
KernelPtr bind_sequence(Gpu& gpu, const Layout& output, T first, T step) {
  return make_kernel([&gpu, output, first, step](void* const* operands, std::byte*) {
    launch(gpu, write_sequence<T>, Grid::over(output.numel()),
           {{operands[0], output.dtype}, output.numel(), first, step});
  });
}

}  // namespace

void launch_formulas(const Gpu& gpu, const FormulaLaunch& formulas, int64_t blocks, int slots) {
  constexpr int kWidth = FormulaLaunch::kThreads;
  launch(gpu, run_formulas, {blocks, 1, size_t{16} * kWidth * slots, kWidth}, formulas);
}

void launch_dense(const Gpu& gpu, const DenseLaunch& dense) {
  launch(gpu, dense.dtype == DType::float32 ? run_dense<float> : run_dense<BFloat16>, Grid::over(dense.packs),
         dense);
}

KernelPtr bind_fill(Gpu& gpu, const OpCall& call) {
  const auto& [integer, real] = call.attrs.as<detail::FillAttrs>();
  if (integer) return bind_sequence<int64_t>(gpu, call.outputs[0], *integer, 0);
  return bind_sequence(gpu, call.outputs[0], real.value, 0.0);
}

KernelPtr bind_range(Gpu& gpu, const OpCall& call) {
  const auto& [first, step] = call.attrs.as<detail::RangeAttrs>();
  return bind_sequence(gpu, call.outputs[0], first.value, step.value);
}

}  // namespace tachy::cuda
