#pragma once

#include <atomic>
#include <bit>
#include <optional>

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/images/normaliser.h>
#include <tachy/kernels/cpu/simd/wide.h>
#include <tachy/kernels/cpu/thread_pool.h>

// What the algorithms of convolution share. Images have their channels last. Weights lie as the user has
// them, but for gemm: there they are [height, width, inputs of a group, outputs], or for the input's gradient
// [height, width, outputs, inputs of a group].
namespace tachy::cpu {

using detail::ConvPass;

/// The sizes of x, w and y, as detail::ConvAttrs names them.
struct Conv {
  int64_t taps() const { return kernel.height * kernel.width; }
  int64_t group_inputs() const { return inputs / options.groups; }
  int64_t group_outputs() const { return outputs / options.groups; }
  int64_t x_pixels() const { return x.height * x.width; }
  int64_t y_pixels() const { return y.height * y.width; }
  int64_t weights() const { return taps() * group_inputs() * outputs; }
  /// The row or column of x that a tap meets; it may lie in the padding.
  int64_t x_row(int64_t y_row, int64_t tap_row) const {
    return y_row * options.stride.height + tap_row * options.dilation.height - options.padding.height;
  }
  int64_t x_column(int64_t y_column, int64_t tap_column) const {
    return y_column * options.stride.width + tap_column * options.dilation.width - options.padding.width;
  }

  ConvPass pass;
  ConvOptions options;
  int64_t batch;
  int64_t inputs;
  int64_t outputs;
  Size2 kernel;
  Size2 x;
  Size2 y;
  /// Whether products may round their factors to bfloat16.
  bool rounds;
};

/// The two operands and the result of a pass, and the ops that are fused before and after it.
template <class T>
struct ConvOperands {
  using Norm = std::optional<typename Normaliser<T>::View>;

  /// Writes `count` pixels of the result, `step` apart from pixel `start` on, with the fused ops applied.
  /// Their sums lie `pitch` apart at `sums`, which may be their own place.
  void finish(const T* sums, int64_t pitch, int64_t start, int64_t count, int64_t step = 1) const {
    with_wide_vectors([=, self = *this] {
      const int64_t size = self.channels;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t at = (start + i * step) * size;
        const T* from = sums + i * pitch;
        T* y = self.result + at;
        if (self.addend != nullptr) {
          for_each_channel(size, [=, other = self.addend + at](int64_t c) { y[c] = from[c] + other[c]; });
        } else if (from != y) {
          for_each_channel(size, [=](int64_t c) { y[c] = from[c]; });
        }
        if (self.norm)
          for_each_channel(size, [y, normalise = *self.norm](int64_t c) { y[c] = normalise(y[c], c); });
        if (self.relu) for_each_channel(size, [y](int64_t c) { y[c] = rectified(y[c]); });
      }
    });
  }

  const T* first;
  const T* second;
  T* result = nullptr;
  /// A batch norm that, with a ReLU, turns `first` into x.
  Norm first_norm = std::nullopt;
  int64_t channels = 0;
  const T* addend = nullptr;
  Norm norm = std::nullopt;
  bool relu = false;
};

/// One algorithm, for one pass of one convolution.
template <class T>
class ConvMethod {
 public:
  virtual ~ConvMethod() = default;
  /// In elements.
  virtual int64_t workspace_size() const = 0;
  virtual void run(const ConvOperands<T>& operands, T* workspace) const = 0;
};

template <class T>
std::unique_ptr<ConvMethod<T>> gemm_method(const Conv& conv);
std::unique_ptr<ConvMethod<float>> direct_method(const Conv& conv);
std::unique_ptr<ConvMethod<float>> winograd_method(const Conv& conv);

/// Calls `task(slot, i)` for each i below `count`. No two tasks run at once with the same slot, which is
/// below `slots`: so a slot can own scratch memory.
template <class Task>
void in_slots(int64_t slots, int64_t count, const Task& task) {
  std::atomic<int64_t> next = 0;
  parallel_for(std::min(slots, count), [&](int64_t slot) {
    for (int64_t i = next++; i < count; i = next++) task(slot, i);
  });
}

/// A weight's gradient as the sum of a few parts, each over its own run of `items`. Their number follows from
/// the sizes alone, and they are added in order.
struct PartialSums {
  PartialSums(int64_t weights, int64_t item_count)
      : size(weights),
        items(item_count),
        parts(std::min<int64_t>(items,
                                std::bit_floor<uint64_t>(std::clamp<int64_t>((1 << 21) / weights, 2, 16)))) {}

  int64_t workspace_size() const { return size * (parts - 1); }

  /// Calls `add(slot, item, sums)` for each item, to add its share to `sums`.
  template <class T, class Add>
  void run(int64_t slots, T* result, T* workspace, const Add& add) const {
    in_slots(slots, parts, [&](int64_t slot, int64_t part) {
      T* sums = part == 0 ? result : workspace + (part - 1) * size;
      std::fill_n(sums, size, 0);
      for (int64_t item = items * part / parts; item < items * (part + 1) / parts; ++item)
        add(slot, item, sums);
    });
    parallel_ranges(size, 1 << 14, [&](int64_t begin, int64_t end) {
      for (int64_t part = 1; part < parts; ++part) {
        for (int64_t i = begin; i < end; ++i) result[i] += workspace[(part - 1) * size + i];
      }
    });
  }

  int64_t size;
  int64_t items;
  int64_t parts;
};

}  // namespace tachy::cpu
