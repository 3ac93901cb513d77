// Kernels in which a thread writes one pixel from a window of another image: pooling, and crops.

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cuda/device/memory.h>

namespace tachy::cuda {
namespace {

struct Pixel {
  int64_t image, channel, row, column;
};

struct Images {
  explicit Images(const Layout& x) : values{nullptr, x.dtype} {
    std::copy_n(x.shape.begin(), 4, sizes);
    std::copy_n(x.strides.begin(), 4, strides);
  }

  constexpr int64_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  /// The `i`th pixel in row-major order.
  __device__ Pixel pixel(int64_t i) const {
    const int64_t row = i / sizes[3];
    const int64_t plane = row / sizes[2];
    return {plane / sizes[1], plane % sizes[1], row % sizes[2], i % sizes[3]};
  }
  template <class T>
  __device__ T get(const Pixel& at) const {
    return values.get<T>(at.image * strides[0] + at.channel * strides[1] + at.row * strides[2] +
                         at.column * strides[3]);
  }

  Array values;
  int64_t sizes[4] = {};
  int64_t strides[4] = {};
};

/// The parameters of a pooling kernel, whose output is dense.
struct Pool {
  Images input;
  Images output;
  detail::PoolAttrs attrs;
};

struct Range {
  int64_t begin, end;
};

__device__ Range clipped(int64_t begin, int64_t end, int64_t size) {
  return {begin < 0 ? 0 : begin, end < size ? end : size};
}

/// Calls `visit` with the value and the position of each pixel of the input in a rectangle.
template <class T, class Visit>
__device__ void for_each_in(const Images& input, Pixel at, Range rows, Range columns, const Visit& visit) {
  for (at.row = rows.begin; at.row < rows.end; ++at.row) {
    for (at.column = columns.begin; at.column < columns.end; ++at.column)
      visit(input.get<T>(at), at.row * input.sizes[3] + at.column);
  }
}

template <class T, class Visit>
__device__ void for_each_in_window(const Pool& p, const Visit& visit) {
  const Pixel at = p.output.pixel(thread_in_grid());
  const int64_t top = at.row * p.attrs.stride.height - p.attrs.padding.height;
  const int64_t left = at.column * p.attrs.stride.width - p.attrs.padding.width;
  for_each_in<T>(p.input, at, clipped(top, top + p.attrs.window.height, p.input.sizes[2]),
                 clipped(left, left + p.attrs.window.width, p.input.sizes[3]), visit);
}

template <class T>
__global__ void __launch_bounds__(kThreads) find_greatest(const __grid_constant__ Pool p) {
  if (thread_in_grid() >= p.output.count()) return;
  int64_t best = -1;
  T greatest = 0;
  for_each_in_window<T>(p, [&](T value, int64_t position) {
    if (best >= 0 && !(value > greatest) && !is_nan(value)) return;
    best = position;
    greatest = value;
  });
  static_cast<int64_t*>(p.output.values.data)[thread_in_grid()] = best;
}

/// With `kBackward`, each pixel gathers from the windows that cover it, so nothing is added atomically.
template <class T, bool kBackward>
__global__ void __launch_bounds__(kThreads, 2) average(const __grid_constant__ Pool p) {
  if (thread_in_grid() >= p.output.count()) return;
  const detail::PoolAttrs& a = p.attrs;
  T total = 0;
  const auto add = [&](T value, int64_t /*position*/) { total += value; };
  if constexpr (kBackward) {
    const auto covering = [](int64_t position, int64_t window, int64_t stride, int64_t count) {
      return clipped(position < window ? 0 : (position - window) / stride + 1, position / stride + 1, count);
    };
    const Pixel at = p.output.pixel(thread_in_grid());
    for_each_in<T>(
        p.input, at, covering(at.row + a.padding.height, a.window.height, a.stride.height, p.input.sizes[2]),
        covering(at.column + a.padding.width, a.window.width, a.stride.width, p.input.sizes[3]), add);
  } else {
    for_each_in_window<T>(p, add);
  }
  p.output.values.set(thread_in_grid(), total / static_cast<T>(a.window.height * a.window.width));
}

KernelPtr bind_pool(Gpu& gpu, const OpCall& call, void (*kernel)(Pool)) {
  Pool p{Images(call.inputs[0]), Images(call.outputs[0]), call.attrs.as<detail::PoolAttrs>()};
  return make_kernel([&gpu, kernel, p](void* const* operands, std::byte*) mutable {
    p.input.values.data = operands[0];
    p.output.values.data = operands[1];
    launch(gpu, kernel, Grid::over(p.output.count()), p);
  });
}

/// In float32, the sum over a large window would drift.
bool sums_in_float64(const OpCall& call) {
  const Size2 window = call.attrs.as<detail::PoolAttrs>().window;
  return call.inputs[0].dtype == DType::float64 || window.height * window.width > 64;
}

struct Crops {
  Images input;
  Images output;
  const int64_t* plan;
  Fault* fault;
};

__global__ void __launch_bounds__(kThreads) crop_and_flip(const __grid_constant__ Crops p) {
  if (thread_in_grid() >= p.output.count()) return;
  const Pixel to = p.output.pixel(thread_in_grid());
  const int64_t* plan = p.plan + 4 * to.image;
  const int64_t width = p.input.sizes[3];
  const Pixel from{plan[0], to.channel, detail::reflected(to.row + plan[1], p.input.sizes[2]),
                   detail::reflected((plan[3] != 0 ? width - 1 - to.column : to.column) + plan[2], width)};
  const bool exists = p.fault->admits(Fault::Op::crop_and_flip, from.image, p.input.sizes[0]);
  p.output.values.set(thread_in_grid(), exists ? p.input.get<float>(from) : 0.0F);
}

}  // namespace

KernelPtr bind_max_pool_index(Gpu& gpu, const OpCall& call) {
  return bind_pool(gpu, call,
                   with_compute_type(call.inputs[0].dtype, []<class T>(T) { return &find_greatest<T>; }));
}

KernelPtr bind_avg_pool2d(Gpu& gpu, const OpCall& call) {
  return bind_pool(gpu, call, sums_in_float64(call) ? average<double, false> : average<float, false>);
}

KernelPtr bind_avg_unpool2d(Gpu& gpu, const OpCall& call) {
  return bind_pool(gpu, call, sums_in_float64(call) ? average<double, true> : average<float, true>);
}

KernelPtr bind_crop_and_flip(Gpu& gpu, const OpCall& call) {
  Crops p{Images(call.inputs[0]), Images(call.outputs[0]), nullptr, gpu.fault()};
  return make_kernel([&gpu, p](void* const* operands, std::byte*) mutable {
    p.input.values.data = operands[0];
    p.plan = static_cast<int64_t*>(operands[1]);
    p.output.values.data = operands[2];
    launch(gpu, crop_and_flip, Grid::over(p.output.count()), p);
  });
}

}  // namespace tachy::cuda
