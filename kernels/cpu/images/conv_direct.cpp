// Convolution as one small product for each tap and row of y, on the images where they lie.

#include <tachy/kernels/cpu/images/conv.h>
#include <tachy/kernels/cpu/simd/simd.h>

namespace tachy::cpu {
namespace {

class Direct final : public ConvMethod<float> {
 public:
  explicit Direct(const Conv& conv) : c_(conv), sums_(c_.weights(), c_.batch) {}

  int64_t workspace_size() const override {
    return c_.pass == ConvPass::weight_grad ? sums_.workspace_size() : 0;
  }

  void run(const ConvOperands<float>& operands, float* workspace) const override {
    const float* first = operands.first;
    const float* second = operands.second;
    float* result = operands.result;
    const int64_t inputs = c_.group_inputs();
    const int64_t outputs = c_.group_outputs();
    const int64_t x_step = c_.options.stride.width * c_.inputs;
    if (c_.pass == ConvPass::weight_grad) {
      return sums_.run(num_threads(), result, workspace, [&](int64_t /*slot*/, int64_t image, float* sums) {
        for_each_run(image, [&](const Run& r) {
          multiply_({inputs,
                     outputs,
                     r.count,
                     {first + r.x, 1, x_step},
                     {second + r.y, c_.outputs, 1},
                     sums + r.tap * inputs * c_.outputs + r.output,
                     c_.outputs,
                     true});
        });
      });
    }
    const bool forward = c_.pass == ConvPass::forward;
    const int64_t size = forward ? c_.y_pixels() * c_.outputs : c_.x_pixels() * c_.inputs;
    parallel_for(c_.batch, [&](int64_t image) {
      std::fill_n(result + image * size, size, 0);
      for_each_run(image, [&](const Run& r) {
        if (forward) {
          multiply_({r.count,
                     outputs,
                     inputs,
                     {first + r.x, x_step, 1},
                     {second + r.tap * inputs * c_.outputs + r.output, c_.outputs, 1},
                     result + r.y,
                     c_.outputs,
                     true});
        } else {
          multiply_({r.count,
                     inputs,
                     outputs,
                     {first + r.y, c_.outputs, 1},
                     {second + (r.tap * c_.outputs + r.output) * inputs, inputs, 1},
                     result + r.x,
                     x_step,
                     true});
        }
      });
      if (forward) operands.finish(image * c_.y_pixels(), c_.y_pixels());
    });
  }

 private:
  /// The pixels of a row of y at which a tap is inside x, for one group: where they start in each, and how
  /// many.
  struct Run {
    int64_t tap;
    /// The group's first.
    int64_t output;
    int64_t x;
    int64_t y;
    int64_t count;
  };

  /// Tap by tap, so that its weights stay in the cache.
  template <class Visit>
  void for_each_run(int64_t image, const Visit& visit) const {
    const int64_t stride = c_.options.stride.width;
    for (int64_t tap = 0; tap < c_.taps(); ++tap) {
      const int64_t offset = c_.x_column(0, tap % c_.kernel.width);
      const int64_t begin = divide_up(std::max<int64_t>(-offset, 0), stride);
      const int64_t end = std::min(c_.y.width, divide_up(std::max<int64_t>(c_.x.width - offset, 0), stride));
      for (int64_t y_row = 0; y_row < c_.y.height && begin < end; ++y_row) {
        const int64_t x_row = c_.x_row(y_row, tap / c_.kernel.width);
        if (x_row < 0 || x_row >= c_.x.height) continue;
        const int64_t x = ((image * c_.x.height + x_row) * c_.x.width + offset + begin * stride) * c_.inputs;
        const int64_t y = ((image * c_.y.height + y_row) * c_.y.width + begin) * c_.outputs;
        for (int64_t group = 0; group < c_.options.groups; ++group) {
          const int64_t output = group * c_.group_outputs();
          visit(Run{tap, output, x + group * c_.group_inputs(), y + output, end - begin});
        }
      }
    }
  }

  Conv c_;
  PartialSums sums_;
  void (*multiply_)(const Product<float>&) = simd().gemm->tiles;
};

}  // namespace

std::unique_ptr<ConvMethod<float>> direct_method(const Conv& conv) { return std::make_unique<Direct>(conv); }

}  // namespace tachy::cpu
