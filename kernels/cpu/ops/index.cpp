// Kernels that copy elements by position or by index.

#include <cmath>
#include <cstring>

#include <tachy/core/detail/fail.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/strided.h>

namespace tachy::cpu {
namespace {

[[noreturn, gnu::noinline]] void refuse_index(const char* op, int64_t index, int64_t size) {
  detail::refuse_index("{}: index {} is out of range for an axis of size {}", op, index, size);
}

int64_t checked(const char* op, int64_t index, int64_t size) {
  if (index < 0 || index >= size) refuse_index(op, index, size);
  return index;
}

/// The part of `whole` at `count` positions along `axis`, `step` apart.
Layout part_of(Layout whole, int axis, int64_t count, int64_t step = 1) {
  whole.shape[axis] = count;
  whole.strides[axis] *= step;
  return whole;
}

/// Calls `visit` with the position of each element of a dense index, and that of the element it selects.
template <class Visit>
void for_each_index(const char* op, const int64_t* index, const AroundAxis& a, int64_t size,
                    const Visit& visit) {
  int64_t position = 0;
  for (int64_t i = 0; i < a.outer; ++i) {
    for (int64_t k = 0; k < a.size; ++k) {
      for (int64_t j = 0; j < a.inner; ++j, ++position)
        visit(position, (i * size + checked(op, index[position], size)) * a.inner + j);
    }
  }
}

/// scatter_add by Kahan summation, for a long index that may repeat often. `lost` holds the compensation
/// terms of one outer slice of `out`.
template <class T>
void add_compensated(const int64_t* index, const T* values, const AroundAxis& a, int64_t size, T* out,
                     T* lost) {
  AroundAxis slice = a;
  slice.outer = 1;
  for (int64_t i = 0; i < a.outer; ++i) {
    for_each_index("scatter_add", index, slice, size,
                   [&](int64_t /*position*/, int64_t selected) { lost[selected] = 0; });
    for_each_index("scatter_add", index, slice, size, [&](int64_t position, int64_t selected) {
      const T term = values[position] + lost[selected];
      const T total = out[selected] + term;
      const T rest = term - (total - out[selected]);
      lost[selected] = std::isfinite(rest) ? rest : 0;
      out[selected] = total;
    });
    index += a.size * a.inner;
    values += a.size * a.inner;
    out += size * a.inner;
  }
}

}  // namespace

KernelPtr bind_concatenate(const OpCall& call) {
  const Layout& output = call.outputs.front();
  const int axis = axis_of(call.attrs);
  std::vector<std::pair<StridedCopy, size_t>> parts;
  size_t offset = 0;
  for (const Layout& input : call.inputs) {
    parts.emplace_back(StridedCopy(input, part_of(output, axis, input.shape[axis])), offset);
    offset += input.shape[axis] * output.strides[axis] * size_of(output.dtype);
  }
  return make_kernel([parts = std::move(parts)](Operands x) {
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i].first(x[i], x.at<std::byte>(parts.size()) + parts[i].second);
  });
}

KernelPtr bind_unslice(const OpCall& call) {
  const Layout& input = call.inputs.front();
  const Layout& output = call.outputs.front();
  const auto& [axis, start, stop, step] = call.attrs.as<detail::SliceAttrs>();
  const size_t offset = start * output.strides[axis] * size_of(output.dtype);
  const StridedCopy copy(input, part_of(output, axis, input.shape[axis], step));
  return make_kernel([copy, offset, bytes = output.extent_bytes()](Operands x) {
    std::memset(x[1], 0, bytes);
    copy(x[0], x.at<std::byte>(1) + offset);
  });
}

// The source is read in place, never staged, since it may be a whole data set.
KernelPtr bind_take(const OpCall& call) {
  const int axis = axis_of(call.attrs);
  const Layout& source = call.inputs[0];
  const Layout from = part_of(source, axis, 1);
  const Layout to = part_of(call.outputs.front(), axis, 1);
  const size_t run = from.is_dense() && to.is_dense() ? to.extent_bytes() : 0;
  return make_kernel([copy = StridedCopy(from, to), run, size = source.shape[axis], index = call.inputs[1],
                      from_step = from.strides[axis] * size_of(from.dtype),
                      to_step = to.strides[axis] * size_of(to.dtype)](Operands x) {
    const auto* const in = x.at<std::byte>(0);
    const auto* const entries = x.at<int64_t>(1);
    auto* const out = x.at<std::byte>(2);
    const int64_t count = index.shape[0];
    const int64_t stride = index.strides[0];
    // Prefetch all rows first, so that their cache misses overlap.
    for (int64_t i = 0; i < count; ++i) {
      const std::byte* first = in + checked("take", entries[i * stride], size) * from_step;
      __builtin_prefetch(first);
      if (run > 8) __builtin_prefetch(first + run - 1);
    }
    const auto each = [&, from = from_step, to = to_step](const auto& move) {
      for (int64_t i = 0; i < count; ++i) move(in + entries[i * stride] * from, out + i * to);
    };
    // A short row is copied by two fixed-size moves that may overlap, which is faster than a call of memcpy.
    const auto in_halves = [&]<size_t kHalf>() {
      each([last = run - kHalf](const std::byte* row, std::byte* target) {
        std::memcpy(target, row, kHalf);
        std::memcpy(target + last, row + last, kHalf);
      });
    };
    if (run == 0) return each(copy);
    if (run >= 4 && run <= 8) return in_halves.template operator()<4>();
    if (run > 8 && run <= 16) return in_halves.template operator()<8>();
    each([&](const std::byte* row, std::byte* target) { std::memcpy(target, row, run); });
  });
}

KernelPtr bind_put(const OpCall& call) {
  const int axis = axis_of(call.attrs);
  const Layout& target = call.outputs.front();
  const Layout from = part_of(call.inputs[1], axis, 1);
  const Layout to = part_of(target, axis, 1);
  return make_kernel([copy = StridedCopy(from, to), size = target.shape[axis], index = call.inputs[0],
                      from_step = from.strides[axis] * size_of(from.dtype),
                      to_step = to.strides[axis] * size_of(to.dtype)](Operands x) {
    const auto entry = [&](int64_t i) { return x.at<int64_t>(0)[i * index.strides[0]]; };
    // A bad index must leave the target as it was.
    for (int64_t i = 0; i < index.shape[0]; ++i) checked("put", entry(i), size);
    for (int64_t i = 0; i < index.shape[0]; ++i)
      copy(x.at<std::byte>(1) + i * from_step, x.at<std::byte>(2) + entry(i) * to_step);
  });
}

KernelPtr bind_gather(const OpCall& call) {
  const AroundAxis a(call.inputs[1].shape, axis_of(call.attrs));
  const int64_t size = call.inputs[0].shape[axis_of(call.attrs)];
  return make_dense_kernel(call, [a, size]<class T>(Operands x, T) {
    for_each_index("gather", x.at<int64_t>(1), a, size,
                   [&](int64_t position, int64_t selected) { x.at<T>(2)[position] = x.at<T>(0)[selected]; });
  });
}

KernelPtr bind_scatter_add(const OpCall& call) {
  const AroundAxis a(call.inputs[1].shape, axis_of(call.attrs));
  const int64_t size = call.inputs[0].shape[axis_of(call.attrs)];
  const bool compensates = is_floating(call.inputs[0].dtype) && a.size > 32;
  const auto bind = [&]<class T>(T) {
    return make_kernel(compensates ? size * a.inner * sizeof(T) : 0, [=](Operands x, void* workspace) {
      T* out = x.at<T>(3);
      std::copy_n(x.at<T>(0), a.outer * size * a.inner, out);
      if constexpr (std::is_floating_point_v<T>) {
        if (compensates)
          return add_compensated(x.at<int64_t>(1), x.at<T>(2), a, size, out, static_cast<T*>(workspace));
      }
      for_each_index("scatter_add", x.at<int64_t>(1), a, size, [&](int64_t position, int64_t selected) {
        out[selected] = plus(out[selected], x.at<T>(2)[position]);
      });
    });
  };
  return staged_dense(call, with_compute_type(call.inputs[0].dtype, bind));
}

KernelPtr bind_one_hot(const OpCall& call) {
  const int64_t count = call.inputs.front().numel();
  const int64_t size = call.outputs.front().shape[-1];
  return staged_dense(call, with_compute_type(call.outputs.front().dtype, [&]<class T>(T) {
                        return make_kernel([count, size](Operands x) {
                          std::fill_n(x.at<T>(1), count * size, 0);
                          for (int64_t i = 0; i < count; ++i)
                            x.at<T>(1)[i * size + checked("one_hot", x.at<int64_t>(0)[i], size)] = 1;
                        });
                      }));
}

}  // namespace tachy::cpu
