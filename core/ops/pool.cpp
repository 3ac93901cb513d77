#include <algorithm>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/ops/pool.h>

namespace tachy {

using namespace detail;

namespace {

Gradients pool_gradient(const GradContext& c) { return {apply_for_input(ops::avg_unpool2d, {c.grad()}, c)}; }
Gradients unpool_gradient(const GradContext& c) { return {apply_for_input(ops::avg_pool2d, {c.grad()}, c)}; }

/// Average pooling and its gradient are passes of a depthwise convolution with a weight of ones.
template <const OpDef& kPass>
std::vector<Tensor> average_by_convolution(const std::vector<Tensor>& x, const OpCall& call) {
  const auto& [window, stride, padding] = call.attrs.as<PoolAttrs>();
  const Layout& output = call.outputs[0];
  const Tensor weight = ones({output.shape[1], 1, window.height, window.width}, output.dtype, x[0].device());
  const ConvAttrs depthwise{{.stride = stride, .padding = padding, .groups = output.shape[1]}};
  return {
      apply(kPass, {x[0] / (window.height * window.width), weight}, depthwise, output.shape, output.dtype)};
}

std::vector<Tensor> decompose_max_pool(const std::vector<Tensor>& x, const OpCall& call) {
  const Tensor index = apply(ops::max_pool_index, x, call.attrs, call.outputs[0].shape, DType::int64);
  return {reshape(gather(flatten(x[0], 2), 2, flatten(index, 2)), index.shape()), index};
}

Gradients max_pool_gradient(const GradContext& c) {
  return {apply_for_input(ops::max_unpool2d, {c.grad(), detach(c.output(1))}, c)};
}

std::vector<Tensor> decompose_max_unpool(const std::vector<Tensor>& x, const OpCall& call) {
  const Layout& image = call.outputs[0];
  const Tensor planes = flatten(zeros(image.shape, image.dtype, x[0].device()), 2);
  return {reshape(scatter_add(planes, 2, flatten(x[1].to(DType::int64), 2), flatten(x[0], 2)), image.shape)};
}

void check_images(std::string_view name, const Tensor& x) {
  if (x.rank() == 4 && x.size(2) > 0 && x.size(3) > 0) return;
  refuse("{}: needs [batch, channels, height, width], not shape {}", name, to_string(x.shape()));
}

/// Checks a call, and returns its attributes and the shape of its result.
std::pair<PoolAttrs, Shape> checked_pooling(std::string_view name, const Tensor& x, Size2 window,
                                            const PoolOptions& options) {
  check_images(name, x);
  const Size2 stride = options.stride.value_or(window);
  const Size2 padding = options.padding;
  const auto [least, most] = std::minmax({window.height, window.width, stride.height, stride.width});
  if (least < 1 || most > 1 << 20 || std::min(padding.height, padding.width) < 0 ||
      padding.height > window.height / 2 || padding.width > window.width / 2) {
    refuse("{}: window and stride must be from 1 to a million, and padding from 0 to half of the window",
           name);
  }
  const Shape shape{x.size(0), x.size(1),
                    window_count(x.size(2), window.height, stride.height, padding.height),
                    window_count(x.size(3), window.width, stride.width, padding.width)};
  if (shape[2] == 0 || shape[3] == 0) {
    refuse("{}: a window of {}x{} does not fit shape {}", name, window.height, window.width,
           to_string(x.shape()));
  }
  return {{window, stride, padding}, shape};
}

}  // namespace

const OpDef detail::ops::max_pool_index{"max_pool_index"};
const OpDef detail::ops::max_pool2d{"max_pool2d", kGradientNeedsKernel | kGradientIgnoresSource,
                                    max_pool_gradient, decompose_max_pool};
const OpDef detail::ops::max_unpool2d{"max_unpool2d", 0, nullptr, decompose_max_unpool};
const OpDef detail::ops::avg_pool2d{"avg_pool2d", 0, pool_gradient, average_by_convolution<conv2d>};
const OpDef detail::ops::avg_unpool2d{"avg_unpool2d", 0, unpool_gradient,
                                      average_by_convolution<conv2d_input_grad>};

Tensor max_pool2d(const Tensor& x, Size2 window, const PoolOptions& options) {
  const auto [attrs, shape] = checked_pooling("max_pool2d", x, window, options);
  return apply_many(ops::max_pool2d, {x}, attrs, {{x.dtype(), shape, {}}, {DType::float32, shape, {}}})
      .front();
}

Tensor avg_pool2d(const Tensor& x, Size2 window, const PoolOptions& options) {
  const Tensor real = as_floating(x);
  const auto [attrs, shape] = checked_pooling("avg_pool2d", real, window, options);
  return apply(ops::avg_pool2d, {real}, attrs, shape, real.dtype());
}

Tensor global_avg_pool2d(const Tensor& x) {
  check_images("global_avg_pool2d", x);
  return mean(x, {2, 3});
}

}  // namespace tachy
