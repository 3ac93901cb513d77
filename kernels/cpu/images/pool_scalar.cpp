// Pooling for every type and window, by scalar loops.

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cpu/images/pool.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// The pooling windows of a batch of dense NCHW images.
struct Windows {
  Windows(const OpCall& call, const Layout& large, const Layout& small)
      : attrs(call.attrs.as<detail::PoolAttrs>()), image(large.shape), pooled(small.shape) {}

  int64_t area() const { return attrs.window.height * attrs.window.width; }
  int64_t plane() const { return image[2] * image[3]; }

  /// Calls `task(start of the channel, index of the window, each)` for each window, where `each(visit)` calls
  /// `visit` with the position in the channel of each of its elements. One thread does all of a channel.
  template <class Task>
  void for_each(const Task& task) const {
    parallel_ranges(image[0] * image[1], (1 << 14) / plane() + 1, [&](int64_t begin, int64_t end) {
      int64_t index = begin * pooled[2] * pooled[3];
      for (int64_t channel = begin; channel < end; ++channel) {
        for (int64_t i = 0; i < pooled[2]; ++i) {
          for (int64_t j = 0; j < pooled[3]; ++j)
            task(channel * plane(), index++, [&](const auto& visit) { elements(i, j, visit); });
        }
      }
    });
  }

  template <class Visit>
  void elements(int64_t i, int64_t j, const Visit& visit) const {
    const int64_t top = i * attrs.stride.height - attrs.padding.height;
    const int64_t left = j * attrs.stride.width - attrs.padding.width;
    const int64_t bottom = std::min(top + attrs.window.height, image[2]);
    const int64_t right = std::min(left + attrs.window.width, image[3]);
    for (int64_t row = std::max<int64_t>(top, 0); row < bottom; ++row) {
      for (int64_t column = std::max<int64_t>(left, 0); column < right; ++column)
        visit(row * image[3] + column);
    }
  }

  detail::PoolAttrs attrs;
  Shape image;
  Shape pooled;
};

}  // namespace

KernelPtr bind_max_pool_index(const OpCall& call) {
  const Windows windows(call, call.inputs.front(), call.outputs.front());
  return make_dense_kernel(call, [windows]<class T>(Operands x, T) {
    windows.for_each([&](int64_t start, int64_t index, const auto& each) {
      const T* values = x.at<T>(0) + start;
      int64_t best = -1;
      each([&](int64_t at) {
        best = best < 0 || values[at] > values[best] || std::isnan(values[at]) ? at : best;
      });
      x.at<int64_t>(1)[index] = best;
    });
  });
}

KernelPtr bind_scalar_avg_pool(const OpCall& call) {
  const Windows windows(call, call.inputs.front(), call.outputs.front());
  return make_dense_kernel(call, [windows]<class T>(Operands x, T) {
    windows.for_each([&](int64_t start, int64_t index, const auto& each) {
      double total = 0;
      each([&](int64_t at) { total += x.at<T>(0)[start + at]; });
      x.at<T>(1)[index] = static_cast<T>(total / windows.area());
    });
  });
}

KernelPtr bind_scalar_avg_unpool(const OpCall& call) {
  const Windows windows(call, call.outputs.front(), call.inputs.front());
  return make_dense_kernel(call, [windows]<class T>(Operands x, T) {
    std::fill_n(x.at<T>(1), windows.image.numel(), 0);
    windows.for_each([&](int64_t start, int64_t index, const auto& each) {
      const T share = x.at<T>(0)[index] / static_cast<T>(windows.area());
      each([&](int64_t at) { x.at<T>(1)[start + at] += share; });
    });
  });
}

}  // namespace tachy::cpu
