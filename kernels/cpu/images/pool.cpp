// Pooling of float32 and its gradients, on tiles. pool_scalar.cpp has the other types and the largest
// windows.

#include <bit>
#include <limits>

#include <tachy/core/ops/pool.h>
#include <tachy/kernels/cpu/images/pool.h>
#include <tachy/kernels/cpu/images/window_tiles.h>

namespace tachy::cpu {
namespace {

using detail::PoolAttrs;

SlidingWindow pooling_window(const OpCall& call) {
  const auto& [window, stride, padding] = call.attrs.as<PoolAttrs>();
  return {window, stride, padding, 1,
          &call.op == &detail::ops::avg_unpool2d || &call.op == &detail::ops::max_unpool2d};
}

bool pools_on_tiles(const OpCall& call) {
  return compute_type(call.inputs[0].dtype) == DType::float32 &&
         WindowTiles::fit(pooling_window(call), call.outputs[0].shape);
}

/// A pooling op's tiles, and the layouts in which it walks its operands.
struct TiledPooling {
  TiledPooling(const OpCall& call, const Shape& key_strides)
      : layouts(as_walked(wanted(call))),
        tiles(pooling_window(call), layouts.front(), layouts.back(), key_strides),
        inputs(std::ssize(call.inputs)),
        per_thread(inputs * tiles.source_floats() + std::ssize(call.outputs) * tiles.result_floats()) {}

  static std::vector<Layout> wanted(const OpCall& call) {
    return detail::map_to_vector(operand_layouts(call), tileable);
  }

  /// A batch in NCHW becomes one image of all its planes, so that few channels fill vectors too.
  static std::vector<Layout> as_walked(std::vector<Layout> images) {
    if (!std::ranges::all_of(images, &Layout::is_dense)) return images;
    for (Layout& x : images) x = Layout::dense({1, x.shape[0] * x.shape[1], x.shape[2], x.shape[3]}, x.dtype);
    return images;
  }

  /// The kernel that copies each input's part, one after another, and calls `task(operands, tile, copies,
  /// result)`.
  template <class Task>
  KernelPtr bind(const OpCall& call, float padding, Task task) && {
    const size_t bytes = tiles.threads() * per_thread * sizeof(float);
    auto run = [self = std::move(*this), padding, task](Operands x, void* workspace) {
      self.tiles.for_each([&](int64_t thread, const WindowTiles::Tile& tile) {
        float* copies = static_cast<float*>(workspace) + thread * self.per_thread;
        float* next = copies;
        for (int64_t i = 0; i < self.inputs; ++i, next += self.tiles.source_floats())
          self.tiles.read(tile, self.layouts[i], x.at<float>(i), next, padding);
        self.tiles.write(tile, self.layouts[self.inputs], x.at<float>(self.inputs), next,
                         [&](const PixelBox& result) { task(self, x, tile, copies, result); });
      });
    };
    return staged(call, wanted(call), make_kernel(bytes, std::move(run)));
  }

  std::vector<Layout> layouts;
  WindowTiles tiles;
  int64_t inputs;
  int64_t per_thread;
};

/// A kernel for 2x2 average pooling of even sizes in NCHW or its gradient, and null for any other call.
KernelPtr bind_halving(const OpCall& call, const SlidingWindow& window) {
  const Layout& large = (window.is_reversed ? call.outputs : call.inputs)[0];
  const Layout& small = (window.is_reversed ? call.inputs : call.outputs)[0];
  if (window.size != 2 || window.stride != 2 || window.padding != 0 || large.numel() != 4 * small.numel() ||
      !large.is_dense() || !small.is_dense())
    return nullptr;
  const auto run = [width = small.shape[3], count = small.numel(), is_grad = window.is_reversed](Operands x) {
    parallel_ranges(count / width, divide_up(1 << 13, width), [&](int64_t begin, int64_t end) {
      (is_grad ? window_kernels().halve_grad : window_kernels().halve)(
          x.at<float>(0) + begin * width * (is_grad ? 1 : 4), end - begin, width,
          x.at<float>(1) + begin * width * (is_grad ? 4 : 1));
    });
  };
  return staged_dense(call, make_kernel(run));
}

KernelPtr bind_average(const OpCall& call, KernelPtr (*otherwise)(const OpCall&)) {
  // A longer sum would lose too much in float32.
  constexpr int64_t kMostTaps = 256;
  const SlidingWindow window = pooling_window(call);
  const auto area = static_cast<uint64_t>(window.size.height * window.size.width);
  if (area > kMostTaps || !pools_on_tiles(call)) return otherwise(call);
  if (KernelPtr kernel = bind_halving(call, window)) return kernel;
  // A weight that is a power of two is exact, and keeps the sum from overflowing.
  const float weight = 1 / static_cast<float>(window.is_reversed ? area : std::bit_ceil(area));
  const float divisor = window.is_reversed ? 1 : weight * static_cast<float>(area);
  const auto average = [weights = std::vector(WindowTiles::kMostChannels, weight), divisor](
                           const TiledPooling& pooling, Operands /*x*/, const WindowTiles::Tile& /*tile*/,
                           float* copy, const PixelBox& result) {
    pooling.tiles.for_each_phase(copy, result, [&](const WindowTiles::Phase& phase) {
      window_kernels().sums(phase.grid, weights.data(), divisor);
    });
  };
  return TiledPooling(call, {0, 0, 0}).bind(call, 0, average);
}

}  // namespace

KernelPtr bind_avg_pool2d(const OpCall& call) { return bind_average(call, bind_scalar_avg_pool); }
KernelPtr bind_avg_unpool2d(const OpCall& call) { return bind_average(call, bind_scalar_avg_unpool); }

bool fits_max_pool_kernels(const OpCall& call) {
  const SlidingWindow window = pooling_window(call);
  const Shape& image = (window.is_reversed ? call.outputs : call.inputs)[0].shape;
  // Positions are float32.
  return (image[2] + window.size.height) * (image[3] + window.size.width) <= 1 << 24 && pools_on_tiles(call);
}

KernelPtr bind_max_pool2d(const OpCall& call) {
  const int64_t width = call.inputs[0].shape[3];
  const auto maxima = [attrs = call.attrs.as<PoolAttrs>(), width](const TiledPooling& pooling, Operands x,
                                                                  const WindowTiles::Tile& tile, float* copy,
                                                                  const PixelBox& result) {
    const WindowTiles& tiles = pooling.tiles;
    const auto& [window, stride, padding] = attrs;
    const GridPosition corners{tile.top * stride.height - padding.height,
                               tile.left * stride.width - padding.width, stride.height, stride.width, width};
    float* scratch = copy + tiles.source_floats() + tiles.result_floats();
    tiles.write(tile, pooling.layouts[2], x.at<float>(2), scratch, [&](const PixelBox& positions) {
      tiles.for_each_phase(copy, result, [&](const WindowTiles::Phase& phase) {
        window_kernels().maxima(phase.grid, corners, positions);
      });
    });
  };
  return TiledPooling(call, {0, width, 1}).bind(call, -std::numeric_limits<float>::infinity(), maxima);
}

KernelPtr bind_max_unpool2d(const OpCall& call) {
  const auto route = [stride = call.attrs.as<PoolAttrs>().stride, width = call.outputs[0].shape[3]](
                         const TiledPooling& pooling, Operands /*x*/, const WindowTiles::Tile& tile,
                         float* copies, const PixelBox& result) {
    pooling.tiles.for_each_phase(copies, result, [&](const WindowTiles::Phase& phase) {
      const GridPosition own{tile.top + phase.top, tile.left + phase.left, stride.height, stride.width,
                             width};
      window_kernels().route(phase.grid, own, pooling.tiles.source_floats());
    });
  };
  return TiledPooling(call, {0, 0, 0}).bind(call, 0, route);
}

}  // namespace tachy::cpu
