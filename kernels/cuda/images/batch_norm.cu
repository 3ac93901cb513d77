// Batch norm with its ReLU and addition, in both directions and both layouts. Each thread works on one
// column: a channel in NCHW, or a pack of channels in NHWC. Blocks leave partial sums, which are combined in
// float64.

#include <limits>
#include <numeric>

#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cuda/device/groups.h>
#include <tachy/kernels/cuda/device/memory.h>
#include <tachy/kernels/cuda/images/batch_norm.h>

namespace tachy::cuda {
namespace {

struct Norm {
  __device__ int64_t channel(int64_t column, int lane) const {
    return is_planar ? column : column * lanes + lane;
  }
  /// The offset, in packs, of pack `i` of a column.
  __device__ int64_t place(int64_t column, int64_t i) const {
    if (!is_planar) return i * columns + column;
    const int64_t image = i / plane;
    return (image * columns + column) * plane + (i - image * plane);
  }

  /// A channel's mean or variance.
  __device__ double moment(const void* values, int64_t c) const {
    return has_wide_moments ? static_cast<const double*>(values)[c] : static_cast<const float*>(values)[c];
  }

  const void *x, *mean, *variance, *weight, *bias, *incoming, *addend;
  void* output;
  /// The mean and the variance, or the gradients of the weight and the bias.
  void* per_channel[2];
  /// [splits, channels] pairs; and then, for a gradient, each channel's shift and slope.
  void* sums;
  /// A column has `packs` packs, in NCHW `plane` of them in a row.
  int64_t channels, columns, packs, plane, splits;
  /// The number of values in a channel.
  double count;
  double epsilon;
  Groups groups;
  int lanes;
  bool is_planar, relu;
  /// Whether the mean and the variance are float64 and not float32.
  bool has_wide_moments;
};

template <class T>
struct Sums {
  __device__ Sums operator+(const Sums& other) const { return {first + other.first, second + other.second}; }

  T first, second;
};

template <class T>
__device__ T at(const void* values, int64_t i) {
  return static_cast<const T*>(values)[i];
}

/// The affine transform of one channel. The backward pass recomputes it for the ReLU's mask.
template <class T>
struct Channel {
  __device__ static T inverse(const Norm& p, int64_t c) {
    // A power of two brings the sum into the range of float32, whose square root is much faster.
    const double spread = p.moment(p.variance, c) + p.epsilon;
    const double factor = spread > 0x1p100 ? 0x1p-80 : spread < 0x1p-100 ? 0x1p80 : 1;
    return static_cast<T>(factor) / std::sqrt(static_cast<T>(spread * factor * factor));
  }
  /// The error of rounding the mean to T, which is folded into the bias.
  __device__ static T mean_rest(const Norm& p, int64_t c) {
    return static_cast<T>(p.moment(p.mean, c) - static_cast<T>(p.moment(p.mean, c)));
  }
  __device__ static Channel of(const Norm& p, int64_t c) {
    const T scale = inverse(p, c) * at<T>(p.weight, c);
    return {static_cast<T>(p.moment(p.mean, c)), scale, at<T>(p.bias, c) - mean_rest(p, c) * scale};
  }

  __device__ T operator()(T x) const { return std::fma(x - mean, scale, bias); }
  __device__ T gated(bool relu, T x, T gradient) const { return relu && (*this)(x) <= 0 ? 0 : gradient; }

  T mean, scale, bias;
};

template <class Stored>
using Real = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

/// Calls `use` with the offset of each of this thread's packs, and with those of x and of two more operands
/// where they are not null. It is unrolled twice, to keep more loads in flight.
template <class Whole, class Use>
__device__ void for_each_pack(const Norm& p, int64_t column, const void* second, const void* third,
                              const Use& use) {
  const int64_t step = p.groups.step();
  for (int64_t i = p.groups.first(); i < p.packs; i += 2 * step) {
    const bool has_two = i + step < p.packs;
    const int64_t places[] = {p.place(column, i), p.place(column, has_two ? i + step : i)};
    Whole packs[2][3] = {};
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      packs[turn][0] = at<Whole>(p.x, places[turn]);
      if (second != nullptr) packs[turn][1] = at<Whole>(second, places[turn]);
      if (third != nullptr) packs[turn][2] = at<Whole>(third, places[turn]);
    }
    use(places[0], packs[0][0], packs[0][1], packs[0][2]);
    if (has_two) use(places[1], packs[1][0], packs[1][1], packs[1][2]);
  }
}

/// For the moments, the sums of d and d * d, where d is x less the channel's first value: a large mean must
/// not cancel the variance away. For the gradient g, those of g and g * (x - mean).
template <class Stored, int kLanes, bool kGradient>
__global__ void __launch_bounds__(kThreads, 2) partial_sums(const __grid_constant__ Norm p) {
  using T = Real<Stored>;
  using Whole = Pack<Stored, kLanes>;
  const bool exists = p.groups.item() < p.columns;
  const int64_t column = exists ? p.groups.item() : 0;
  Channel<T> channels[kLanes] = {};
  struct {
    Sums<T> lanes[kLanes];
  } sums{};
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if constexpr (kGradient) {
      channels[lane] = Channel<T>::of(p, p.channel(column, lane));
    } else {
      channels[lane].mean =
          convert<T>(at<Stored>(p.x, p.place(column, 0) * kLanes + (p.is_planar ? 0 : lane)));
    }
  }
  const auto add = [&](int64_t /*place*/, const Whole& x, const Whole& incoming, const Whole& /*none*/) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const T centred = convert<T>(x[lane]) - channels[lane].mean;
      const T term =
          kGradient ? channels[lane].gated(p.relu, convert<T>(x[lane]), convert<T>(incoming[lane])) : centred;
      sums.lanes[lane] = {sums.lanes[lane].first + term, std::fma(term, centred, sums.lanes[lane].second)};
    }
  };
  if (exists) for_each_pack<Whole>(p, column, kGradient ? p.incoming : nullptr, nullptr, add);
  sums = p.groups.reduce(sums, [](auto a, const auto& b) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) a.lanes[lane] = a.lanes[lane] + b.lanes[lane];
    return a;
  });
  if (!exists || p.groups.member() != 0) return;
  Sums<T> total{};
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    total = p.is_planar ? total + sums.lanes[lane] : sums.lanes[lane];
    static_cast<Sums<T>*>(p.sums)[blockIdx.y * p.channels + p.channel(column, lane)] = total;
  }
}

/// Combines the blocks' partial sums. Here the items of `groups` are channels, and their members splits.
template <class Stored, bool kGradient>
__global__ void __launch_bounds__(kThreads) finish_sums(const __grid_constant__ Norm p) {
  using T = Real<Stored>;
  const int64_t c = p.groups.item();
  auto* sums = static_cast<Sums<T>*>(p.sums);
  Sums<double> total{};
  for (int64_t i = p.groups.first(); c < p.channels && i < p.splits; i += p.groups.step())
    total = total + Sums<double>{sums[i * p.channels + c].first, sums[i * p.channels + c].second};
  const auto add = [](const Sums<double>& a, const Sums<double>& b) { return a + b; };
  total = p.groups.reduce(total, add);
  const bool writes = c < p.channels && p.groups.member() == 0;
  if constexpr (kGradient) {
    if (!writes) return;
    const double inverse = Channel<T>::inverse(p, c);
    const double mean_rest = Channel<T>::mean_rest(p, c);
    const double weight_gradient = (total.second - mean_rest * total.first) * inverse;
    const double slope = weight_gradient * inverse / p.count;
    sums[p.splits * p.channels + c] = {static_cast<T>(total.first / p.count - mean_rest * slope),
                                       static_cast<T>(slope)};
    static_cast<T*>(p.per_channel[0])[c] = static_cast<T>(weight_gradient);
    static_cast<T*>(p.per_channel[1])[c] = static_cast<T>(total.first);
  } else {
    const auto value = [&](int64_t i) {
      const int64_t pixels = p.is_planar ? p.plane * p.lanes : 1;
      return convert<double>(at<Stored>(p.x, (i / pixels * p.channels + c) * pixels + i % pixels));
    };
    // The rare channel whose squares overflowed T, or whose first value is an outlier, is summed again.
    const bool is_sound = total.second < std::numeric_limits<double>::infinity() &&
                          total.second <= 256 * (total.second - total.first * total.first / p.count);
    Sums<double> again{};
    for (int64_t i = p.groups.first(); !is_sound && i < static_cast<int64_t>(p.count); i += p.groups.step()) {
      const double d = value(i) - value(0);
      again = again + Sums<double>{d, d * d};
    }
    again = p.groups.reduce(again, add);
    if (!writes) return;
    if (!is_sound) total = again;
    const double average = total.first / p.count;
    const double variance = total.second / p.count - average * average;
    const DType dtype = p.has_wide_moments ? DType::float64 : DType::float32;
    Array{p.per_channel[0], dtype}.set(c, value(0) + average);
    Array{p.per_channel[1], dtype}.set(c, variance < 0 ? 0 : variance);
  }
}

template <class Stored, int kLanes, bool kGradient, bool kAdds>
__global__ void __launch_bounds__(kThreads, 2) write_images(const __grid_constant__ Norm p) {
  using T = Real<Stored>;
  using Whole = Pack<Stored, kLanes>;
  const int64_t column = p.groups.item();
  if (column >= p.columns) return;
  Channel<T> channels[kLanes];
  Sums<T> lines[kLanes] = {};
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    channels[lane] = Channel<T>::of(p, p.channel(column, lane));
    if (kGradient) lines[lane] = at<Sums<T>>(p.sums, p.splits * p.channels + p.channel(column, lane));
  }
  const auto write = [&](int64_t place, Whole values, const Whole& incoming, const Whole& addend) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const Channel<T>& c = channels[lane];
      const T x = convert<T>(values[lane]);
      T y = kGradient ? (c.gated(p.relu, x, convert<T>(incoming[lane])) - lines[lane].first -
                         (x - c.mean) * lines[lane].second) *
                            c.scale
                      : c(x);
      if (kAdds) y = convert<T>(convert<Stored>(y)) + convert<T>(addend[lane]);  // rounded as two ops would
      values[lane] = convert<Stored>(!kGradient && p.relu && y < 0 ? 0 : y);
    }
    static_cast<Whole*>(p.output)[place] = values;
  };
  for_each_pack<Whole>(p, column, kGradient ? p.incoming : nullptr, kAdds ? p.addend : nullptr, write);
}

struct Inverses {
  const float* inverse;
  float* variance;
  int64_t count;
  double epsilon;
};

__global__ void __launch_bounds__(kThreads) undo_inverses(const __grid_constant__ Inverses p) {
  if (thread_in_grid() >= p.count) return;
  const double inverse = p.inverse[thread_in_grid()];
  const double variance = 1 / (inverse * inverse) - p.epsilon;
  p.variance[thread_in_grid()] = static_cast<float>(variance < 0 ? 0 : variance);
}

enum class Job : uint8_t { moments, forward, gradient };

template <class Stored, int kLanes>
void enqueue(const Gpu& gpu, Job job, const Norm& p) {
  const Grid grid = p.groups.grid<Sums<Real<Stored>>[kLanes]>(p.columns, p.splits);
  const bool is_gradient = job == Job::gradient;
  if (job != Job::forward) {
    launch(gpu, is_gradient ? partial_sums<Stored, kLanes, true> : partial_sums<Stored, kLanes, false>, grid,
           p);
    Norm finish = p;
    finish.groups = Groups::make(p.channels, divided_up(p.splits, 4), false);
    launch(gpu, is_gradient ? finish_sums<Stored, true> : finish_sums<Stored, false>,
           finish.groups.grid<Sums<double>>(p.channels), finish);
  }
  constexpr void (*kWriters[2][2])(Norm) = {
      {write_images<Stored, kLanes, false, false>, write_images<Stored, kLanes, false, true>},
      {write_images<Stored, kLanes, true, false>, write_images<Stored, kLanes, true, true>}};
  if (job != Job::moments) launch(gpu, kWriters[is_gradient][p.addend != nullptr], {grid.x, grid.y}, p);
}

KernelPtr bind_job(Gpu& gpu, const OpCall& call, Job job) {
  const Layout& x = call.inputs[0];
  const detail::NormAttrs attrs =
      job == Job::moments ? detail::NormAttrs() : call.attrs.as<detail::NormAttrs>();
  const detail::AroundAxis a(x.shape, 1);
  Norm p{};
  p.is_planar = a.inner > 1 && !detail::is_channels_last(x);
  const int widest = x.dtype == DType::float64 ? 1 : static_cast<int>(16 / size_of(x.dtype));
  p.lanes = (p.is_planar ? a.inner : a.size) % widest == 0 ? widest : 1;
  p.channels = a.size;
  p.columns = p.is_planar ? a.size : a.size / p.lanes;
  p.packs = x.numel() / p.lanes / p.columns;
  p.plane = a.inner / p.lanes;
  // Blocks of a width that divides the columns leave no thread idle, if they still read 64 bytes in a row.
  const int64_t even_width = std::gcd(p.columns, 32);
  p.groups = Groups::make(even_width * p.lanes * size_of(x.dtype) >= 64 ? even_width : p.columns, p.packs,
                          !p.is_planar);
  p.splits = p.groups.splits(p.columns, p.packs);
  p.count = static_cast<double>(a.outer * a.inner);
  p.epsilon = attrs.epsilon;
  p.relu = attrs.relu;
  p.has_wide_moments =
      (job == Job::moments ? call.outputs[0] : call.inputs[detail::kNormMean]).dtype == DType::float64;

  const auto run = x.dtype == DType::float64   ? enqueue<double, 1>
                   : x.dtype == DType::float32 ? (p.lanes > 1 ? enqueue<float, 4> : enqueue<float, 1>)
                                               : (p.lanes > 1 ? enqueue<BFloat16, 8> : enqueue<BFloat16, 1>);
  const auto point_and_run = [&gpu, p, job, run, adds = attrs.addend](void* const* next,
                                                                      std::byte* workspace) mutable {
    p.x = *next++;
    if (job != Job::moments) {
      for (const void** input : {&p.weight, &p.bias, &p.mean, &p.variance}) *input = *next++;
      if (job == Job::gradient) p.incoming = *next++;
      if (adds) p.addend = *next++;
      p.output = *next++;
    }
    if (job != Job::forward) std::copy_n(next, 2, p.per_channel);
    p.sums = workspace;
    run(gpu, job, p);
  };
  const size_t bytes =
      job == Job::forward ? 0 : (p.splits + 1) * p.channels * 2 * size_of(compute_type(x.dtype));
  return staged(gpu, call, dense_operands_of(call, !p.is_planar), make_kernel(point_and_run, bytes),
                p.lanes * size_of(x.dtype));
}

}  // namespace

void variances_from_inverses(const Gpu& gpu, const float* inverse, float* variance, int64_t count,
                             double epsilon) {
  launch(gpu, undo_inverses, Grid::over(count), {inverse, variance, count, epsilon});
}

KernelPtr bind_channel_moments(Gpu& gpu, const OpCall& call) { return bind_job(gpu, call, Job::moments); }
KernelPtr bind_batch_norm(Gpu& gpu, const OpCall& call) { return bind_job(gpu, call, Job::forward); }
KernelPtr bind_batch_norm_grad(Gpu& gpu, const OpCall& call) { return bind_job(gpu, call, Job::gradient); }

}  // namespace tachy::cuda
