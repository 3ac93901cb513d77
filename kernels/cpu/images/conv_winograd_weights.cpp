// The weight's gradient of Winograd's convolution.

#include <array>

#include <tachy/kernels/cpu/images/winograd.h>

namespace tachy::cpu {
namespace {

using namespace winograd;

/// Blocks of tiles are transformed, and their products added to the sums of the 36 points. Where those sums
/// are small, each thread takes blocks and partial sums of its own. Else the threads share each block, and
/// then its points. If there is only one block, a task takes a patch of the weights through all the points
/// and transforms it at once, so the sums never leave the cache. In bfloat16, each image is paired with the
/// next.
class WinogradWeightGrad final : public Pass {
 public:
  explicit WinogradWeightGrad(const Conv& conv)
      : Pass(conv, conv.uses_bf16 ? divide_up(conv.batch, 2) : conv.batch),
        shared_(PointMatrices::plain(6, c_.inputs, c_.outputs).size() > 1 << 18),
        by_patches_(shared_ && tiles_ <= 128 / stride_),
        block_(std::min<int64_t>(tiles_, shared_ ? 128 / stride_ : 64)),
        sums_(by_patches_ ? PointMatrices::plain(6, kPatchInputs, kOutputs)
                          : PointMatrices::plain(6, c_.inputs, c_.outputs)),
        parts_(sums_.size(), shared_ ? 1 : divide_up(tiles_, block_)),
        inputs_(PointMatrices::plain(scheme_.input.side, block_, c_.inputs)),
        gradients_(PointMatrices::packed(scheme_.output_grad.side, block_, c_.outputs)),
        rows_(multiples(c_.inputs, 1)),
        places_(multiples(c_.inputs, sums_.row_stride)),
        terms_(multiples(block_, inputs_.row_stride)) {
    // With a stride, the middle tap's point has 16 products, so its rows are split among several tasks.
    for (int64_t point = std::ssize(products_) - 1; point >= 0; --point) {
      const int64_t rows =
          round_up(divide_up(c_.inputs, divide_up(std::ssize(products_[point]), 4)), GatheredProduct::kRows);
      for (int64_t row = 0; row < c_.inputs; row += rows)
        tasks_.push_back({point, {row, std::min(rows, c_.inputs - row), 0, c_.outputs}});
    }
  }

 private:
  static constexpr int64_t kPatchInputs = 48;

  int64_t sums_size() const { return (by_patches_ ? slots_ : 1) * sums_.size() + parts_.workspace_size(); }
  int64_t own_workspace_size() const override { return sums_size() + (shared_ ? 1 : slots_) * block_size(); }

  bool attempt(const ConvOperands<float>& operands, float* sums) const override {
    constexpr int64_t kShare = 8;
    float* blocks = sums + sums_size();
    for (int64_t first = 0; shared_ && first < tiles_; first += block_) {
      const int64_t count = std::min(block_, tiles_ - first);
      parallel_for(divide_up(count, kShare), [&](int64_t part) {
        transform_tiles(operands, first, part * kShare, std::min(kShare, count - part * kShare), blocks);
      });
      if (by_patches_) break;
      parallel_for(std::ssize(tasks_), [&](int64_t i) {
        multiply(tasks_[i], count, blocks, sums + places_[tasks_[i].patch.input], first > 0);
      });
    }
    if (!shared_) {
      parts_.run(slots_, sums, sums + sums_.size(), [&](int64_t slot, int64_t index, float* own) {
        const int64_t count = std::min(block_, tiles_ - index * block_);
        float* block = blocks + slot * block_size();
        transform_tiles(operands, index * block_, 0, count, block);
        Prefetcher ahead = next_block(operands, index * block_);
        for (const Task& task : tasks_)
          multiply(task, count, block, own + places_[task.patch.input], true, &ahead);
      });
    }
    const int64_t down = divide_up(c_.inputs, kPatchInputs);
    in_slots(slots_, down * divide_up(c_.outputs, kOutputs), [&](int64_t slot, int64_t index) {
      const int64_t input = index % down * kPatchInputs;
      const int64_t output = index / down * kOutputs;
      const Patch patch{input, std::min(kPatchInputs, c_.inputs - input), output,
                        std::min(kOutputs, c_.outputs - output)};
      float* own = sums + (by_patches_ ? slot * sums_.size() : places_[input] + output);
      for (int64_t point = 0; by_patches_ && point < std::ssize(products_); ++point)
        multiply({point, patch}, tiles_, blocks, own, false);
      transform_sums(patch, own, operands.result);
    });
    // An unsafe value in x reaches the weights of every output, and one in y those of every input.
    bool are_safe = std::all_of(operands.result, operands.result + 9 * c_.inputs, is_safe);
    for (int64_t output = 1; output < c_.outputs; ++output) {
      const float* taps = operands.result + 9 * c_.inputs * output;
      are_safe &= std::all_of(taps, taps + 9, is_safe);
    }
    return are_safe;
  }

  /// The weights between some inputs and some outputs.
  struct Patch {
    int64_t input, inputs, output, outputs;
  };

  struct Task {
    int64_t point;
    Patch patch;
  };

  int64_t block_size() const { return inputs_.size() + gradients_.size(); }

  /// Prefetches the images of the block that follows the one at tile `first`.
  Prefetcher next_block(const ConvOperands<float>& operands, int64_t first) const {
    if (c_.uses_bf16) return {};
    return {{rows_of(operands.first, c_.x, c_.inputs, x_, first + block_, block_,
                     prefetch_steps(c_.inputs, c_.outputs)),
             rows_of(operands.second, c_.y, c_.outputs, y_, first + block_, block_,
                     prefetch_steps(c_.inputs, c_.outputs))}};
  }

  /// Transforms `count` tiles from number `index` of the block that starts at tile `first`.
  void transform_tiles(const ConvOperands<float>& operands, int64_t first, int64_t index, int64_t count,
                       float* block) const {
    for_each_run(first + index, count, [&](const Run& run) {
      const auto read = [&](const TileReader& reader, ImageSource all, Size2 size, int64_t channels,
                            const Tiling& tiling, const PointRows<float>& points) {
        ImageSource pair[2];
        for (int64_t i = 0, image = c_.uses_bf16 ? 2 * run.image : run.image; i < 2 && image < c_.batch;
             ++i, ++image)
          pair[i] = {all.pixels + image * size.height * size.width * channels, all.norm};
        reader.read[c_.uses_bf16](tiling.locate(run, size, channels, channels), pair, points);
      };
      read(scheme_.input, {operands.first, operands.first_norm}, c_.x, c_.inputs, x_,
           inputs_.rows(block, index + run.index));
      read(scheme_.output_grad, {operands.second}, c_.y, c_.outputs, y_,
           gradients_.rows(block + inputs_.size(), index + run.index));
    });
  }

  /// Sums over `count` tiles of a block. `sums` is where the task's patch starts at the first point.
  void multiply(const Task& task, int64_t count, const float* block, float* sums, bool accumulates,
                Prefetcher* ahead = nullptr) const {
    const float* gradients =
        block + inputs_.size() + task.patch.output / kernels_.panel * gradients_.panel_stride;
    for (const Points& at : products_[task.point]) {
      kernels_.multiply({.m = task.patch.inputs,
                         .n = task.patch.outputs,
                         .k = count,
                         .a = block + at.left * inputs_.point_stride + task.patch.input,
                         .rows = rows_.data(),
                         .terms = terms_.data(),
                         .b = gradients + at.right * gradients_.point_stride,
                         .b_panel = gradients_.panel_stride,
                         .b_stride = gradients_.row_stride,
                         .c = {sums + at.sum * sums_.point_stride},
                         .places = places_.data(),
                         .accumulates = std::exchange(accumulates, true),
                         .pairs = c_.uses_bf16,
                         .streams_b = shared_ && !by_patches_,
                         .ahead = ahead});
    }
  }

  void transform_sums(const Patch& patch, const float* sums, float* weights) const {
    alignas(64) std::array<float, kSources * 9 * kOutputs> taps;
    for (int64_t first = 0; first < patch.inputs; first += kSources) {
      const int64_t count = std::min(kSources, patch.inputs - first);
      for (int64_t i = 0; i < count; ++i) {
        scheme_.weight_grad(sums_.row(sums, first + i), 0, {&taps[i * 9 * kOutputs], 3 * kOutputs, kOutputs},
                            patch.outputs, kernels_.panel);
      }
      kernels_.transpose(taps.data(), kOutputs, 9 * count, patch.outputs,
                         weights + 9 * (patch.output * c_.inputs + patch.input + first), 9 * c_.inputs);
    }
  }

  bool shared_;
  bool by_patches_;
  int64_t block_;
  PointMatrices sums_;
  PartialSums parts_;
  PointMatrices inputs_;
  PointMatrices gradients_;
  std::vector<int64_t> rows_;
  std::vector<int64_t> places_;
  std::vector<int64_t> terms_;
  std::vector<Task> tasks_;
};

}  // namespace

std::unique_ptr<ConvMethod<float>> winograd_weight_grad_method(const Conv& conv) {
  return std::make_unique<WinogradWeightGrad>(conv);
}

}  // namespace tachy::cpu
