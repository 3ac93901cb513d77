// Convolution by im2col and OpenBLAS. The matrix of patches, one to a row, is made a block of rows at a time.

#include <tachy/kernels/cpu/blas.h>
#include <tachy/kernels/cpu/images/conv.h>

namespace tachy::cpu {
namespace {

template <class T>
class Gemm final : public ConvMethod<T> {
 public:
  explicit Gemm(const Conv& conv)
      : c_(conv),
        patch_(c_.taps() * c_.group_inputs()),
        pixels_(c_.batch * c_.y_pixels()),
        rows_(std::min<int64_t>(pixels_, 256)),
        sums_(c_.weights(), divide_up(pixels_, rows_)) {}

  int64_t workspace_size() const override {
    return slots_ * rows_ * patch_ + (c_.pass == ConvPass::weight_grad ? sums_.workspace_size() : 0);
  }

  void run(const ConvOperands<T>& operands, T* workspace) const override {
    if (c_.pass == ConvPass::forward) forward(operands, workspace);
    if (c_.pass == ConvPass::input_grad) input_grad(operands, workspace);
    if (c_.pass == ConvPass::weight_grad) weight_grad(operands, workspace);
  }

 private:
  /// The position in x of the first tap of a pixel of y, whose number counts through the whole batch.
  Size2 corner_of(int64_t pixel) const {
    return {pixel % c_.y_pixels() / c_.y.width * c_.options.stride.height - c_.options.padding.height,
            pixel % c_.y.width * c_.options.stride.width - c_.options.padding.width};
  }

  /// col2im: adds the patches of `count` pixels of y to the group of channels that starts at `x`.
  void add_patches(const T* patches, int64_t first, int64_t count, T* x) const {
    const int64_t run = c_.group_inputs();
    const int64_t width = c_.kernel.width;
    const bool are_adjacent = run == c_.inputs && c_.options.dilation.width == 1;
    for (int64_t pixel = first; pixel < first + count; ++pixel) {
      const int64_t image = pixel / c_.y_pixels();
      const Size2 corner = corner_of(pixel);
      const int64_t taps =
          are_adjacent && corner.width >= 0 && corner.width + width <= c_.x.width ? width : 1;
      for (int64_t i = 0; i < c_.kernel.height; ++i) {
        const int64_t row = corner.height + i * c_.options.dilation.height;
        for (int64_t j = 0; j < width; j += taps, patches += taps * run) {
          const int64_t column = corner.width + j * c_.options.dilation.width;
          if (row < 0 || row >= c_.x.height || column < 0 || column >= c_.x.width) continue;
          T* to = x + ((image * c_.x.height + row) * c_.x.width + column) * c_.inputs;
          for_each_channel(taps * run, [=](int64_t c) { to[c] += patches[c]; });
        }
      }
    }
  }

  /// Gathers the patches of a block of pixels, a group at a time, and calls `use(first pixel, count, the
  /// group's first output)` on each.
  template <class Use>
  void with_patches(const ConvOperands<T>& operands, int64_t block, T* patches, const Use& use) const {
    const int64_t first = block * rows_;
    const int64_t count = std::min(rows_, pixels_ - first);
    const int64_t run = c_.group_inputs();
    for (int64_t group = 0; group < c_.options.groups; ++group) {
      const PaddedImages<T> x{operands.first + group * run,
                              c_.x,
                              c_.inputs,
                              operands.first_norm.from_channel(group * run),
                              run,
                              run};
      with_wide_vectors([=, this] {
        for (int64_t i = 0; i < count; ++i) {
          x.copy((first + i) / c_.y_pixels(), corner_of(first + i), c_.kernel, patches + i * patch_,
                 c_.kernel.width * run, c_.options.dilation);
        }
      });
      use(first, count, group * c_.group_outputs());
    }
  }

  void forward(const ConvOperands<T>& operands, T* workspace) const {
    in_slots(slots_, divide_up(pixels_, rows_), [&](int64_t slot, int64_t block) {
      T* patches = workspace + slot * rows_ * patch_;
      with_patches(operands, block, patches, [&](int64_t first, int64_t count, int64_t output) {
        blas_multiply(Product<T>{count,
                                 c_.group_outputs(),
                                 patch_,
                                 {patches, patch_, 1},
                                 {operands.second + output, c_.outputs, 1},
                                 operands.result + first * c_.outputs + output,
                                 c_.outputs});
        if (output + c_.group_outputs() == c_.outputs)
          operands.finish(operands.result + first * c_.outputs, c_.outputs, first, count);
      });
    });
  }

  // Patches overlap, so a task takes whole images.
  void input_grad(const ConvOperands<T>& operands, T* workspace) const {
    const int64_t images = std::max<int64_t>(rows_ / c_.y_pixels(), 1);
    const int64_t run = c_.group_inputs();
    in_slots(slots_, divide_up(c_.batch, images), [&](int64_t slot, int64_t block) {
      T* patches = workspace + slot * rows_ * patch_;
      T* x = operands.result;
      const int64_t begin = block * images;
      const int64_t end = std::min(begin + images, c_.batch);
      std::fill(x + begin * c_.x_pixels() * c_.inputs, x + end * c_.x_pixels() * c_.inputs, 0);
      for (int64_t first = begin * c_.y_pixels(); first < end * c_.y_pixels(); first += rows_) {
        const int64_t count = std::min(rows_, end * c_.y_pixels() - first);
        for (int64_t group = 0; group < c_.options.groups; ++group) {
          const int64_t output = group * c_.group_outputs();
          blas_multiply(Product<T>{count,
                                   patch_,
                                   c_.group_outputs(),
                                   {operands.first + first * c_.outputs + output, c_.outputs, 1},
                                   {operands.second + output * patch_, patch_, 1},
                                   patches,
                                   patch_});
          with_wide_vectors([=, this] { add_patches(patches, first, count, x + group * run); });
        }
      }
      operands.finish(x + begin * c_.x_pixels() * c_.inputs, c_.inputs, begin * c_.x_pixels(),
                      (end - begin) * c_.x_pixels());
    });
  }

  void weight_grad(const ConvOperands<T>& operands, T* workspace) const {
    const auto add_block = [&](int64_t slot, int64_t block, T* sums) {
      T* patches = workspace + slot * rows_ * patch_;
      with_patches(operands, block, patches, [&](int64_t first, int64_t count, int64_t output) {
        blas_multiply(Product<T>{patch_,
                                 c_.group_outputs(),
                                 count,
                                 {patches, 1, patch_},
                                 {operands.second + first * c_.outputs + output, c_.outputs, 1},
                                 sums + output,
                                 c_.outputs,
                                 true});
      });
    };
    sums_.run(slots_, operands.result, workspace + slots_ * rows_ * patch_, add_block);
  }

  Conv c_;
  int64_t slots_ = num_threads();
  int64_t patch_;
  int64_t pixels_;
  int64_t rows_;
  PartialSums sums_;
};

}  // namespace

template <class T>
std::unique_ptr<ConvMethod<T>> gemm_method(const Conv& conv) {
  return std::make_unique<Gemm<T>>(conv);
}

template std::unique_ptr<ConvMethod<float>> gemm_method(const Conv&);
template std::unique_ptr<ConvMethod<double>> gemm_method(const Conv&);

}  // namespace tachy::cpu
