#pragma once

#include <bit>

#include <tachy/kernels/cpu/images/normaliser.h>
#include <tachy/kernels/cpu/pitch.h>
#include <tachy/kernels/cpu/slots.h>

// What the convolution algorithms share. Images are channels-last, except those that Conv calls planar.
// Weights keep the user's layout, except for gemm: [height, width, inputs of a group, outputs], with the
// outputs first for the input's gradient.
namespace tachy::cpu {

using detail::ConvPass;

/// The sizes of x, w and y, as detail::ConvAttrs names them.
struct Conv {
  /// A tap is one position of the kernel.
  int64_t taps() const { return kernel.height * kernel.width; }
  int64_t group_inputs() const { return inputs / options.groups; }
  int64_t group_outputs() const { return outputs / options.groups; }
  int64_t x_pixels() const { return x.height * x.width; }
  int64_t y_pixels() const { return y.height * y.width; }
  int64_t weights() const { return taps() * group_inputs() * outputs; }

  ConvPass pass;
  ConvOptions options;
  int64_t batch;
  int64_t inputs;
  int64_t outputs;
  Size2 kernel;
  Size2 x;
  Size2 y;
  /// Whether products may round their factors to bfloat16.
  bool uses_bf16;
  /// Whether x and y are planar (NCHW). Only the direct algorithm takes such images.
  bool has_planar_x = false;
  bool has_planar_y = false;
  /// Whether the first operand passes through a batch norm, and whether the weights come packed.
  bool normalises_x = false;
  bool is_packed = false;
};

/// The two operands and the result of a pass, and the ops that are fused before and after it.
template <class T>
struct ConvOperands {
  /// Writes `count` pixels of the result, `step` apart from pixel `start` on, with the fused ops applied.
  /// Their sums lie `pitch` apart at `sums`, which may be the result itself.
  void finish(const T* sums, int64_t pitch, int64_t start, int64_t count, int64_t step = 1) const {
    with_wide_vectors([=, self = *this] {
      const int64_t size = self.channels;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t at = (start + i * step) * size;
        const T* from = sums + i * pitch;
        T* y = self.result + at;
        const auto add = [&](const T* other) {
          for_each_channel(size, [=, own = std::exchange(from, y)](int64_t c) { y[c] = own[c] + other[c]; });
        };
        if (self.bias != nullptr) add(self.bias);
        if (self.addend != nullptr) add(self.addend + at);
        if (from != y) for_each_channel(size, [=](int64_t c) { y[c] = from[c]; });
        if (self.norm)
          for_each_channel(size, [y, normalise = self.norm](int64_t c) { y[c] = normalise(y[c], c); });
        if (self.relu) for_each_channel(size, [y](int64_t c) { y[c] = rectified(y[c]); });
        if (self.gate != nullptr)
          for_each_channel(size, [y, relu = self.gate + at](int64_t c) { y[c] = relu[c] <= 0 ? 0 : y[c]; });
      }
    });
  }

  ImageSink sink() const { return {result, bias, addend, norm, relu, gate}; }

  const T* first;
  const T* second;
  T* result = nullptr;
  /// A batch norm that, with a ReLU, turns `first` into x.
  ChannelNorm<T> first_norm = {};
  int64_t channels = 0;
  const T* addend = nullptr;
  ChannelNorm<T> norm = {};
  bool relu = false;
  const T* bias = nullptr;
  /// The result of the ReLU whose gradient is applied last.
  const T* gate = nullptr;
  /// What ConvMethod::pack() made of the weights, if Conv::is_packed.
  const T* packed = nullptr;
};

/// 0, stride, 2 * stride and so on, for the tables of a GatheredProduct.
inline std::vector<int64_t> multiples(int64_t count, int64_t stride) {
  std::vector<int64_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * stride;
  return offsets;
}

/// A batch of images, read with zeros beyond the edges and through any fused batch norm and ReLU.
template <class T>
struct PaddedImages {
  /// Copies `shape` pixels, `step` apart from `corner` on, into rows that start `row_pitch` apart at `out`.
  /// Call it inside with_wide_vectors().
  void copy(int64_t image, Size2 corner, Size2 shape, T* out, int64_t row_pitch, Size2 step) const {
    for (int64_t i = 0; i < shape.height; ++i) {
      const int64_t row = corner.height + i * step.height;
      if (pitch == channels && copied_channels == channels && step.width == 1 && !norm) {
        copy_row(image, {row, corner.width}, shape.width, out + i * row_pitch);
        continue;
      }
      for (int64_t j = 0; j < shape.width; ++j) {
        const int64_t column = corner.width + j * step.width;
        T* to = out + i * row_pitch + j * pitch;
        if (row < 0 || row >= size.height || column < 0 || column >= size.width) {
          for_each_channel(copied_channels, [=](int64_t c) { to[c] = 0; });
          continue;
        }
        const T* from = images + ((image * size.height + row) * size.width + column) * channels;
        if (norm) {
          for_each_channel(copied_channels,
                           [=, apply = norm](int64_t c) { to[c] = rectified(apply(from[c], c)); });
        } else {
          for_each_channel(copied_channels, [=](int64_t c) { to[c] = from[c]; });
        }
      }
    }
  }

  /// Which of `width` pixels from `start` on lie in the image, as a range.
  std::pair<int64_t, int64_t> inside(Size2 start, int64_t width) const {
    if (start.height < 0 || start.height >= size.height) return {0, 0};
    return {std::clamp<int64_t>(-start.width, 0, width),
            std::clamp<int64_t>(size.width - start.width, 0, width)};
  }

  /// Copies adjacent pixels as one run of numbers.
  void copy_row(int64_t image, Size2 start, int64_t width, T* out) const {
    const auto [begin, end] = inside(start, width);
    std::fill(out, out + begin * pitch, 0);
    if (begin < end) {
      std::copy_n(images + ((image * size.height + start.height) * size.width + start.width + begin) * pitch,
                  (end - begin) * pitch, out + begin * pitch);
    }
    std::fill(out + end * pitch, out + width * pitch, 0);
  }

  const T* images;
  Size2 size;
  int64_t channels;
  ChannelNorm<T> norm;
  /// The stride between the pixels of the copy.
  int64_t pitch;
  int64_t copied_channels = channels;
};

/// One algorithm, for one pass of one convolution.
template <class T>
class ConvMethod {
 public:
  virtual ~ConvMethod() = default;
  /// The workspace that run() needs, in elements.
  virtual int64_t workspace_size() const = 0;
  virtual void run(const ConvOperands<T>& operands, T* workspace) const = 0;
  /// The elements that pack() makes of the weights, or 0 if keeping them would not pay.
  virtual int64_t packed_size() const { return 0; }
  /// Numbers that are equal if two methods of one algorithm and pass pack a weight in the same way.
  virtual std::vector<int64_t> packed_order() const { return {}; }
  virtual void pack(const T* /*weights*/, T* /*packed*/) const {}
};

template <class T>
std::unique_ptr<ConvMethod<T>> gemm_method(const Conv& conv);
std::unique_ptr<ConvMethod<float>> direct_weight_grad_method(const Conv& conv);
std::unique_ptr<ConvMethod<float>> direct_method(const Conv& conv);
std::unique_ptr<ConvMethod<float>> winograd_weight_grad_method(const Conv& conv);
std::unique_ptr<ConvMethod<float>> winograd_method(const Conv& conv);

/// A weight's gradient as a few partial sums, each over its own range of `items`. Their number depends only
/// on the sizes and they are added in order, so the number of threads changes no bit.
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
