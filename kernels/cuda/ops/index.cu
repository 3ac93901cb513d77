// Gather and scatter kernels. They read strided operands without a copy, since one may be a replay buffer.

#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/axes.h>
#include <tachy/kernels/cuda/device/memory.h>
#include <tachy/kernels/cuda/ops/formulas.h>

namespace tachy::cuda {
namespace {

/// Pairs the elements of a list with those of a table that an index names along one axis.
struct Lookup {
  enum Operand : uint8_t { kList, kIndex, kTable };

  Lookup(const Gpu& gpu, Fault::Op name, const Layout& list_layout, const Shape& index_strides,
         Layout table_layout, int axis)
      : size(table_layout.shape[axis]),
        stride(std::exchange(table_layout.strides[axis], 0)),
        fault(gpu.fault()),
        op(name),
        walk(list_layout.shape, {list_layout.strides, index_strides, table_layout.strides}) {}

  /// Doubles the element size, if pairs of adjacent elements are always gathered together.
  bool pair_up() {
    const bool can = walk.sizes[0] % 2 == 0 && walk.strides[kList][0] == 1 && walk.strides[kTable][0] == 1 &&
                     walk.strides[kIndex][0] == 0 && stride % 2 == 0 && walk.has_multiples(kList, 2, 1) &&
                     walk.has_multiples(kTable, 2, 1);
    if (!can) return false;
    for (int64_t* number : {&walk.count, &walk.sizes[0], &stride}) *number /= 2;
    for (int axis = 1; axis < walk.rank; ++axis) {
      for (const Operand operand : {kList, kTable}) walk.strides[operand][axis] /= 2;
    }
    return true;
  }

  void* list = nullptr;
  const int64_t* index = nullptr;
  void* table = nullptr;
  /// The table's size and stride along the indexed axis.
  int64_t size;
  int64_t stride;
  Fault* fault;
  Fault::Op op;
  Walk<3> walk;
};

template <class Bits>
__global__ void __launch_bounds__(kThreads) gather(const __grid_constant__ Lookup p) {
  if (thread_in_grid() >= p.walk.count) return;
  const auto at = p.walk[thread_in_grid()];
  const int64_t index = p.index[at[Lookup::kIndex]];
  Bits value{};
  if (p.fault->admits(p.op, index, p.size))
    value = static_cast<const Bits*>(p.table)[at[Lookup::kTable] + index * p.stride];
  static_cast<Bits*>(p.list)[at[Lookup::kList]] = value;
}

KernelPtr bind_lookup(Gpu& gpu, const OpCall& call, Fault::Op op, const Shape& index_strides) {
  const Layout& table = call.inputs[0];
  Lookup p(gpu, op, call.outputs[0], index_strides, table, axis_of(call.attrs));
  size_t bytes = size_of(table.dtype);
  while (bytes < std::min<size_t>(16, alignment_of(table)) && p.pair_up()) bytes *= 2;
  const auto kernel = bytes == 1   ? gather<uint8_t>
                      : bytes == 2 ? gather<uint16_t>
                      : bytes == 4 ? gather<uint32_t>
                      : bytes == 8 ? gather<uint64_t>
                                   : gather<Pack<uint32_t, 4>>;
  return make_kernel([&gpu, kernel, p](void* const* operands, std::byte*) mutable {
    p.table = operands[0];
    p.index = static_cast<int64_t*>(operands[1]);
    p.list = operands[2];
    launch(gpu, kernel, Grid::over(p.walk.count), p);
  });
}

struct Scatter {
  Lookup lookup;
  DType list_type;
  /// Each thread adds `entries` values along the axis, `steps` apart in the list and the index. A thread that
  /// adds the whole axis is the only writer of its line of the table, and needs no atomics.
  int64_t entries;
  int64_t steps[2];
  bool is_atomic;
};

__device__ void add_atomically(int64_t* total, int64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(total), static_cast<unsigned long long>(value));
}
template <class T>
__device__ void add_atomically(T* total, T value) {
  atomicAdd(total, value);
}

template <class T>
__global__ void __launch_bounds__(kThreads) scatter(const __grid_constant__ Scatter s) {
  const Lookup& p = s.lookup;
  if (thread_in_grid() >= p.walk.count) return;
  const auto at = p.walk[thread_in_grid()];
  for (int64_t k = 0; k < s.entries; ++k) {
    const int64_t index = p.index[at[Lookup::kIndex] + k * s.steps[Lookup::kIndex]];
    if (!p.fault->admits(p.op, index, p.size)) continue;
    T* total = static_cast<T*>(p.table) + at[Lookup::kTable] + index * p.stride;
    const T value = Array{p.list, s.list_type}.get<T>(at[Lookup::kList] + k * s.steps[Lookup::kList]);
    s.is_atomic ? add_atomically(total, value) : void(*total = plus(*total, value));
  }
}

/// One thread writes each line of the table, in order, so that the last of equal indices wins.
template <class Bits>
__global__ void __launch_bounds__(kThreads) overwrite(const __grid_constant__ Scatter s) {
  const Lookup& p = s.lookup;
  if (thread_in_grid() >= p.walk.count) return;
  const auto at = p.walk[thread_in_grid()];
  for (int64_t k = 0; k < s.entries; ++k) {
    const int64_t index = p.index[k * s.steps[Lookup::kIndex]];
    if (!p.fault->admits(p.op, index, p.size)) continue;
    static_cast<Bits*>(p.table)[at[Lookup::kTable] + index * p.stride] =
        static_cast<const Bits*>(p.list)[at[Lookup::kList] + k * s.steps[Lookup::kList]];
  }
}

struct OneHot {
  const int64_t* index;
  Array output;
  int64_t count;
  int64_t classes;
  Fault* fault;
};

__global__ void __launch_bounds__(kThreads) one_hot(const __grid_constant__ OneHot p) {
  const int64_t i = thread_in_grid();
  if (i >= p.count) return;
  const int64_t index = p.index[i / p.classes];
  p.output.set(i,
               p.fault->admits(Fault::Op::one_hot, index, p.classes) && index == i % p.classes ? 1.0F : 0.0F);
}

struct Exponents {
  const int64_t* from;
  int64_t* to;
  int64_t count;
  Fault* fault;
};

__global__ void __launch_bounds__(kThreads) whole_exponent(const __grid_constant__ Exponents p) {
  const int64_t i = thread_in_grid();
  if (i >= p.count) return;
  if (p.from[i] < 0) p.fault->admits(Fault::Op::whole_exponent, p.from[i], 0);
  p.to[i] = p.from[i];
}

}  // namespace

KernelPtr bind_gather(Gpu& gpu, const OpCall& call) {
  return bind_lookup(gpu, call, Fault::Op::gather, call.inputs[1].strides);
}

KernelPtr bind_take(Gpu& gpu, const OpCall& call) {
  Shape strides = call.outputs[0].shape;
  for (int axis = 0; axis < strides.rank(); ++axis)
    strides[axis] = axis == axis_of(call.attrs) ? call.inputs[1].strides[0] : 0;
  return bind_lookup(gpu, call, Fault::Op::take, strides);
}

KernelPtr bind_scatter_add(Gpu& gpu, const OpCall& call) {
  constexpr int64_t kShortLine = 32;
  const int axis = axis_of(call.attrs);
  const Layout& index = call.inputs[1];
  Layout list = call.inputs[2];
  std::vector<Layout> wanted = operands_of(call);
  Layout& table = wanted.back();
  const bool is_long = list.shape[axis] > kShortLine;
  // In float32, a long sum at one index would drift.
  table.dtype = is_long && is_floating(table.dtype) ? DType::float64 : compute_type(table.dtype);
  const bool is_atomic = is_long && !(is_deterministic() && is_floating(table.dtype));
  const int64_t entries = is_atomic ? 1 : std::exchange(list.shape[axis], 1);
  Scatter s{{gpu, Fault::Op::scatter_add, list, index.strides, table, axis},
            list.dtype,
            entries,
            {list.strides[axis], index.strides[axis]},
            is_atomic};
  Formulas copy(gpu);
  copy.add_copy({0, call.inputs[0]}, {3, table});
  const auto kernel = with_compute_type(table.dtype, []<class T>(T) { return &scatter<T>; });
  const auto enqueue = [&gpu, kernel, s, copy](void* const* operands, std::byte*) mutable {
    copy.run(operands);
    s.lookup.index = static_cast<int64_t*>(operands[1]);
    s.lookup.list = operands[2];
    s.lookup.table = operands[3];
    launch(gpu, kernel, Grid::over(s.lookup.walk.count), s);
  };
  return staged(gpu, call, wanted, make_kernel(enqueue, 0, is_atomic ? "atomics" : ""));
}

KernelPtr bind_put(Gpu& gpu, const OpCall& call) {
  const int axis = axis_of(call.attrs);
  Layout list = call.inputs[1];
  const int64_t entries = std::exchange(list.shape[axis], 1);
  Shape no_strides;
  while (no_strides.rank() < list.rank()) no_strides.push_back(0);
  Scatter s{{gpu, Fault::Op::put, list, no_strides, call.outputs[0], axis},
            list.dtype,
            entries,
            {list.strides[axis], call.inputs[0].strides[0]},
            false};
  const size_t bytes = size_of(list.dtype);
  const auto kernel = bytes == 1   ? overwrite<uint8_t>
                      : bytes == 2 ? overwrite<uint16_t>
                      : bytes == 4 ? overwrite<uint32_t>
                                   : overwrite<uint64_t>;
  return make_kernel([&gpu, kernel, s](void* const* operands, std::byte*) mutable {
    s.lookup.index = static_cast<int64_t*>(operands[0]);
    s.lookup.list = operands[1];
    s.lookup.table = operands[2];
    launch(gpu, kernel, Grid::over(s.lookup.walk.count), s);
  });
}

KernelPtr bind_one_hot(Gpu& gpu, const OpCall& call) {
  const auto enqueue = [&gpu, y = call.outputs[0]](void* const* operands, std::byte*) {
    launch(gpu, one_hot, Grid::over(y.numel()),
           {static_cast<int64_t*>(operands[0]), {operands[1], y.dtype}, y.numel(), y.shape[-1], gpu.fault()});
  };
  return staged(gpu, call, dense_operands_of(call), make_kernel(enqueue));
}

KernelPtr bind_whole_exponent(Gpu& gpu, const OpCall& call) {
  const auto enqueue = [&gpu, count = call.outputs[0].numel()](void* const* operands, std::byte*) {
    launch(gpu, whole_exponent, Grid::over(count),
           {static_cast<int64_t*>(operands[0]), static_cast<int64_t*>(operands[1]), count, gpu.fault()});
  };
  return staged(gpu, call, dense_operands_of(call), make_kernel(enqueue));
}

}  // namespace tachy::cuda
