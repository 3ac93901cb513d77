// Kernels that read elements by index.

#include <cstring>

#include <tachy/kernels/cpu/ops/indices.h>
#include <tachy/kernels/cpu/strided.h>

namespace tachy::cpu {
namespace {

/// The byte strides of a tensor's outer axes, merged, and of the indexed axis.
struct RowSteps {
  int64_t outer;
  int64_t row;
};

/// Nothing unless the outer axes can be merged, and the inner ones are a dense row.
std::optional<RowSteps> row_steps(const Layout& x, int axis) {
  const AroundAxis a(x.shape, axis);
  const std::optional<Layout> flat = reshaped(x, {a.outer, a.size, a.inner});
  if (!flat || (a.inner > 1 && flat->strides[2] != 1)) return std::nullopt;
  const auto bytes = static_cast<int64_t>(size_of(x.dtype));
  return RowSteps{flat->strides[0] * bytes, flat->strides[1] * bytes};
}

/// take, for rows of `bytes` contiguous bytes.
struct RowLookup {
  /// Copies the rows from `begin` to `end` of the result, which has `count` for each outer position.
  void operator()(const std::byte* in, const int64_t* index, std::byte* out, int64_t begin,
                  int64_t end) const {
    const auto each = [&](const auto& move) {
      const RowLookup own = *this;  // no store can alias a local copy
      for (int64_t outer = begin / count; outer * count < end; ++outer) {
        const int64_t first = std::max<int64_t>(begin - outer * count, 0);
        const std::byte* source = in + outer * own.from.outer;
        std::byte* target = out + outer * own.to.outer + first * own.to.row;
        const int64_t* entry = index + first * own.index_stride;
#pragma GCC unroll 4
        for (int64_t left = std::min(end - outer * count, count) - first; left > 0; --left) {
          move(source + *entry * own.from.row, target);
          entry += own.index_stride;
          target += own.to.row;
        }
      }
    };
    // A short row is copied by two fixed-size moves that may overlap, which is faster than a call of memcpy.
    const auto in_halves = [&]<size_t kHalf>() {
      each([last = bytes - kHalf](const std::byte* row, std::byte* target) {
        std::memcpy(target, row, kHalf);
        std::memcpy(target + last, row + last, kHalf);
      });
    };
    if (bytes == 1) return each([](const std::byte* row, std::byte* target) { *target = *row; });
    if (bytes == 4) return each([](const std::byte* row, std::byte* target) { std::memcpy(target, row, 4); });
    if (bytes > 4 && bytes <= 8) return in_halves.template operator()<4>();
    if (bytes > 8 && bytes <= 16) return in_halves.template operator()<8>();
    each([&](const std::byte* row, std::byte* target) { std::memcpy(target, row, bytes); });
  }

  RowSteps from;
  RowSteps to;
  int64_t count;
  int64_t index_stride;
  size_t bytes;
};

}  // namespace

// A source that is larger than the result is read in place, never staged, since it may be a whole data set.
KernelPtr bind_take(const OpCall& call) {
  const int axis = axis_of(call.attrs);
  const Layout& source = call.inputs[0];
  const Layout& output = call.outputs.front();
  const int64_t size = source.shape[axis];
  const int64_t stride = call.inputs[1].strides[0];
  const AroundAxis a(output.shape, axis);
  const std::optional<RowSteps> from = row_steps(source, axis);
  const std::optional<RowSteps> to = row_steps(output, axis);
  if ((!from || !to) && source.numel() <= output.numel()) {
    const OpCall dense{call.op,
                       call.attrs,
                       {Layout::dense(source.shape, source.dtype), call.inputs[1]},
                       {Layout::dense(output.shape, output.dtype)}};
    return staged(call, operand_layouts(dense), bind_take(dense));
  }
  if (!from || !to) {
    return make_kernel([=, copy = StridedCopy(part_of(source, axis, 1), part_of(output, axis, 1)),
                        from_step = source.strides[axis] * size_of(source.dtype),
                        to_step = output.strides[axis] * size_of(output.dtype)](Operands x) {
      check_indices("take", x.at<int64_t>(1), a.size, stride, size);
      for (int64_t i = 0; i < a.size; ++i)
        copy(x.at<std::byte>(0) + x.at<int64_t>(1)[i * stride] * from_step, x.at<std::byte>(2) + i * to_step);
    });
  }
  const RowLookup lookup{*from, *to, a.size, stride, a.inner * size_of(source.dtype)};
  return make_kernel([=](Operands x) {
    const auto* const in = x.at<std::byte>(0);
    const auto* const index = x.at<int64_t>(1);
    check_indices("take", index, a.size, stride, size);
    // A minibatch's rows are prefetched first, so that their cache misses overlap.
    constexpr int64_t kMostPrefetched = 1024;
    for (int64_t i = 0; a.size <= kMostPrefetched && i < a.size; ++i) {
      __builtin_prefetch(in + index[i * stride] * lookup.from.row);
      if (lookup.bytes > 8) __builtin_prefetch(in + index[i * stride] * lookup.from.row + lookup.bytes - 1);
    }
    parallel_ranges(a.outer * a.size, divide_up(4 * kIndexGrain, a.inner + 4),
                    [&](int64_t begin, int64_t end) { lookup(in, index, x.at<std::byte>(2), begin, end); });
  });
}

KernelPtr bind_gather(const OpCall& call) {
  const ElementIndex index(call.inputs[1], axis_of(call.attrs));
  const int64_t size = call.inputs[0].shape[axis_of(call.attrs)];
  const auto bind = [&]<class T>(T) {
    return make_kernel([=](Operands x) {
      // An item is a position on the outer axes and the indexed one.
      const auto copy_items = [&, a = index](int64_t begin, int64_t end) {
        T* out = x.at<T>(2) + begin * a.inner;
        for (int64_t outer = begin / a.size; outer * a.size < end; ++outer) {
          const T* in = x.at<T>(0) + outer * size * a.inner;
          const int64_t* entries = x.at<int64_t>(1) + outer * a.outer_stride;
          const int64_t first = std::max<int64_t>(begin - outer * a.size, 0);
          const int64_t last = std::min(end - outer * a.size, a.size);
          for (int64_t k = first; k < last && a.inner == 1; ++k) {
            if (!is_within(entries[k], size)) return false;
            *out++ = in[entries[k]];
          }
          for (int64_t k = first; k < last && a.inner > 1; ++k) {
            for (int64_t j = 0; j < a.inner; ++j) {
              const int64_t entry = entries[k * a.stride + j * a.inner_stride];
              if (!is_within(entry, size)) return false;
              *out++ = in[entry * a.inner + j];
            }
          }
        }
        return true;
      };
      index.run_checked("gather", x.at<int64_t>(1), size, index.outer * index.size,
                        divide_up(kIndexGrain, index.inner), copy_items);
    });
  };
  const DType dtype = compute_type(call.inputs[0].dtype);
  return staged(
      call,
      {Layout::dense(call.inputs[0].shape, dtype), index.layout, Layout::dense(call.outputs[0].shape, dtype)},
      with_compute_type(dtype, bind));
}

KernelPtr bind_one_hot(const OpCall& call) {
  const int64_t count = call.inputs.front().numel();
  const int64_t size = call.outputs.front().shape[-1];
  const auto bind = [&]<class T>(T) {
    return make_kernel([count, size](Operands x) {
      check_indices("one_hot", x.at<int64_t>(0), count, 1, size);
      parallel_ranges(count, divide_up(4 * kIndexGrain, size), [&](int64_t begin, int64_t end) {
        std::fill(x.at<T>(1) + begin * size, x.at<T>(1) + end * size, 0);
        for (int64_t i = begin; i < end; ++i) x.at<T>(1)[i * size + x.at<int64_t>(0)[i]] = 1;
      });
    });
  };
  return staged_dense(call, with_compute_type(call.outputs.front().dtype, bind));
}

}  // namespace tachy::cpu
