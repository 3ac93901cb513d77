#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

const OpDef kMaxIndex{"max_pool_index"};

Gradients pool_gradient(const GradContext& c);
Gradients unpool_gradient(const GradContext& c);
const OpDef kAverage{"avg_pool2d", pool_gradient};
const OpDef kSpread{"avg_unpool2d", unpool_gradient};

Gradients pool_gradient(const GradContext& c) {
  return {apply(kSpread, {c.grad()}, c.attrs(), c.input_layout().shape, c.input_layout().dtype)};
}
Gradients unpool_gradient(const GradContext& c) {
  return {apply(kAverage, {c.grad()}, c.attrs(), c.input_layout().shape, c.input_layout().dtype)};
}

void check_images(std::string_view name, const Tensor& x) {
  if (x.rank() == 4 && x.size(2) > 0 && x.size(3) > 0) return;
  refuse("{}: needs [batch, channels, height, width], not shape {}", name, to_string(x.shape()));
}

Tensor pool(const OpDef& op, std::string_view name, const Tensor& x, Size2 window, const PoolOptions& options,
            DType dtype) {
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
  return apply(op, {x}, PoolAttrs{window, stride, padding}.attrs(), shape, dtype);
}

}  // namespace

Tensor max_pool2d(const Tensor& x, Size2 window, const PoolOptions& options) {
  const Tensor index = pool(kMaxIndex, "max_pool2d", x, window, options, DType::int64);
  return reshape(gather(flatten(x, 2), 2, flatten(index, 2)), index.shape());
}

Tensor avg_pool2d(const Tensor& x, Size2 window, const PoolOptions& options) {
  const Tensor real = as_floating(x);
  return pool(kAverage, "avg_pool2d", real, window, options, real.dtype());
}

Tensor global_avg_pool2d(const Tensor& x) {
  check_images("global_avg_pool2d", x);
  return mean(x, {2, 3});
}

}  // namespace tachy
