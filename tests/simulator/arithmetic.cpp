#include "arithmetic.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "calls.h"

namespace tachy::simulator {
namespace {

// To nearest, ties to even, keeping all but the last `dropped` bits of the significand.
float shorten(float value, int dropped) {
  if (std::isnan(value)) return NAN;
  auto bits = __builtin_bit_cast(uint32_t, value);
  bits += (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
  return __builtin_bit_cast(float, bits >> dropped << dropped);
}

double load(const View& view, int64_t offset) {
  if (view.type == Type::float32) return static_cast<const float*>(view.data)[offset];
  if (view.type == Type::float64) return static_cast<const double*>(view.data)[offset];
  return __builtin_bit_cast(float, uint32_t{static_cast<const uint16_t*>(view.data)[offset]} << 16);
}

void store(const View& view, int64_t offset, double value) {
  if (view.type == Type::float32) {
    static_cast<float*>(view.data)[offset] = static_cast<float>(value);
  } else if (view.type == Type::float64) {
    static_cast<double*>(view.data)[offset] = value;
  } else {
    const float rounded = shorten(static_cast<float>(value), 16);
    static_cast<uint16_t*>(view.data)[offset] = __builtin_bit_cast(uint32_t, rounded) >> 16;
  }
}

// Calls visit(index in row-major order, offset in memory).
template <class Visit>
void for_each(const View& view, Visit visit) {
  int64_t index = 0;
  for (int64_t a = 0; a < view.size[0]; ++a) {
    for (int64_t b = 0; b < view.size[1]; ++b) {
      for (int64_t c = 0; c < view.size[2]; ++c) {
        const int64_t row = a * view.stride[0] + b * view.stride[1] + c * view.stride[2];
        for (int64_t d = 0; d < view.size[3]; ++d) visit(index++, row + d * view.stride[3]);
      }
    }
  }
}

// The elements in row-major order, or none for a view without data.
template <class T>
[[gnu::noinline]] std::vector<T> gather(const View& view, Rounding rounding = Rounding::none) {
  if (view.data == nullptr) return {};
  std::vector<T> values(view.count());
  for_each(view, [&](int64_t index, int64_t offset) { values[index] = static_cast<T>(load(view, offset)); });
  if (rounding != Rounding::none) {
    for (T& value : values) value = shorten(static_cast<float>(value), rounding == Rounding::tf32 ? 13 : 16);
  }
  return values;
}

template <class T>
[[gnu::noinline]] void scatter(const View& view, const std::vector<T>& values, Blend blend = {}) {
  if (view.data == nullptr) return;
  for_each(view, [&](int64_t index, int64_t offset) {
    const double scaled = blend.alpha * values[index];
    store(view, offset, blend.beta == 0 ? scaled : scaled + blend.beta * load(view, offset));
  });
}

template <class T>
T rectify(T value, bool drops_nan) {
  return value > 0 || (std::isnan(value) && !drops_nan) ? value : 0;
}

// Adds to `kCount` neighbours in a row of c, each a number or a vector of numbers, and keeps them in
// registers.
template <class Lanes, int kCount, class T>
void add_strip(const T* a, const T* b, T* c, int64_t n, int64_t k, int64_t first) {
  constexpr size_t kWidth = sizeof(Lanes) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)
  Lanes sums[kCount];
  std::memcpy(sums, c, sizeof(sums));
  for (int64_t step = 0, p = first; step < k; ++step, p = p + 1 < k ? p + 1 : 0) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      Lanes lanes;
      std::memcpy(&lanes, b + p * n + i * kWidth, sizeof(lanes));
      sums[i] += a[p] * lanes;
    }
  }
  std::memcpy(c, sums, sizeof(sums));
}

// c[m, n] += a[m, k] b[k, n], all row-major.
template <class T>
[[gnu::noinline]] void add_product(const T* a, const T* b, T* c, int64_t m, int64_t n, int64_t k,
                                   int64_t order) {
  typedef T Vector __attribute__((vector_size(16)));  // NOLINT(modernize-use-using): an alias loses the size.
  constexpr int64_t kWidth = 16 / sizeof(T);
  const int64_t first = order % k;
  for (int64_t row = 0; row < m; ++row, a += k, c += n) {
    int64_t j = 0;
    for (; j + 8 * kWidth <= n; j += 8 * kWidth) add_strip<Vector, 8>(a, b + j, c + j, n, k, first);
    for (; j + 4 * kWidth <= n; j += 4 * kWidth) add_strip<Vector, 4>(a, b + j, c + j, n, k, first);
    for (; j + kWidth <= n; j += kWidth) add_strip<Vector, 1>(a, b + j, c + j, n, k, first);
    for (; j < n; ++j) add_strip<T, 1>(a, b + j, c + j, n, k, first);
  }
}

template <class T>
void multiply_as(const Product& product) {
  const int64_t m = product.d.size[2], n = product.d.size[3], k = product.a.size[3];
  std::vector<T> d(product.d.count());
  if (k > 0 && product.blend.alpha != 0) {
    const auto a = gather<T>(product.a, product.rounding), b = gather<T>(product.b, product.rounding);
    for (int64_t i = 0; i < product.d.size[1]; ++i) {
      add_product(&a[i * m * k], &b[i * k * n], &d[i * m * n], m, n, k, 0);
    }
  }
  const auto c = gather<T>(product.blend.beta != 0 ? product.c : View{}), bias = gather<T>(product.bias);
  for (size_t i = 0; i < d.size(); ++i) {
    d[i] *= static_cast<T>(product.blend.alpha);
    if (!c.empty()) d[i] += static_cast<T>(product.blend.beta) * c[i];
    if (!bias.empty()) d[i] += bias[i];
    if (product.relu) d[i] = rectify(d[i], product.relu_drops_nan);
  }
  scatter(product.d, d);
}

// For each tap of the filter and each output pixel, the input pixel that they meet at, or -1 in the padding.
std::vector<int64_t> meeting_pixels(const Convolution& conv) {
  const int64_t height = conv.x.size[2], width = conv.x.size[3], rows = conv.w.size[2],
                columns = conv.w.size[3];
  const int64_t taps = rows * columns, outputs = conv.y.size[2] * conv.y.size[3];
  std::vector<int64_t> pixels(taps * outputs);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t place = conv.flips_filter ? taps - 1 - tap : tap;
    for (int64_t o = 0; o < outputs; ++o) {
      const int64_t h =
          o / conv.y.size[3] * conv.stride[0] + place / columns * conv.dilation[0] - conv.pad[0];
      const int64_t w =
          o % conv.y.size[3] * conv.stride[1] + place % columns * conv.dilation[1] - conv.pad[1];
      pixels[tap * outputs + o] = h >= 0 && h < height && w >= 0 && w < width ? h * width + w : -1;
    }
  }
  return pixels;
}

// Each pass is a matrix product with the patches of one group of one image.
template <class T>
void convolve_as(const Convolution& conv, int64_t order) {
  const int64_t images = conv.x.size[0], channels = conv.w.size[1], filters = conv.w.size[0] / conv.groups;
  const int64_t inputs = conv.x.size[2] * conv.x.size[3], outputs = conv.y.size[2] * conv.y.size[3];
  const int64_t taps = conv.w.size[2] * conv.w.size[3], depth = channels * taps;
  const std::vector<int64_t> pixels = meeting_pixels(conv);
  const auto operand = [&](const View& view, Pass writer) {
    return conv.pass == writer ? std::vector<T>(view.count()) : gather<T>(view, conv.rounding);
  };
  std::vector<T> x = operand(conv.x, Pass::backward_data), w = operand(conv.w, Pass::backward_filter);
  std::vector<T> y = operand(conv.y, Pass::forward);
  std::vector<T> patches(depth * outputs), transposed(conv.pass == Pass::backward_data ? depth * filters : 0);
  // Patches are [depth, outputs], except for the filter's gradient, which sums over the outputs.
  const int64_t depth_stride = conv.pass == Pass::backward_filter ? 1 : outputs;
  const int64_t output_stride = conv.pass == Pass::backward_filter ? depth : 1;

  for (int64_t group = 0; group < conv.groups; ++group) {
    T* weights = &w[group * filters * depth];
    for (size_t i = 0; i < transposed.size(); ++i) transposed[i] = weights[i % filters * depth + i / filters];
    for (int64_t turn = 0; turn < images; ++turn) {
      const int64_t slice = (turn + order) % images * conv.groups + group;
      T *input = &x[slice * channels * inputs], *output = &y[slice * filters * outputs];
      if (conv.pass == Pass::backward_data) {
        patches.assign(patches.size(), 0);
        add_product(transposed.data(), output, patches.data(), depth, outputs, filters, order);
      }
      for (int64_t step = 0; step < taps; ++step) {
        const int64_t tap = (step + order) % taps;
        const int64_t* pixel = &pixels[tap * outputs];
        for (int64_t channel = 0; channel < channels; ++channel) {
          T *plane = input + channel * inputs, *patch = &patches[(channel * taps + tap) * depth_stride];
          if (conv.pass != Pass::backward_data) {
            for (int64_t o = 0; o < outputs; ++o)
              patch[o * output_stride] = pixel[o] < 0 ? 0 : plane[pixel[o]];
            continue;
          }
          for (int64_t o = 0; o < outputs; ++o) {
            if (pixel[o] >= 0) plane[pixel[o]] += patch[o];
          }
        }
      }
      if (conv.pass == Pass::forward) {
        add_product(weights, patches.data(), output, filters, outputs, depth, order);
      } else if (conv.pass == Pass::backward_filter) {
        add_product(output, patches.data(), weights, filters, depth, outputs, order);
      }
    }
  }
  if (conv.pass == Pass::forward) scatter(conv.y, y, conv.blend);
  if (conv.pass == Pass::backward_data) scatter(conv.x, x, conv.blend);
  if (conv.pass == Pass::backward_filter) scatter(conv.w, w, conv.blend);
}

using Doubles = std::vector<double>;

// Batch norm works on images with the channel outermost.
Doubles gather_channels(const View& images) { return gather<double>(images.swapped(0, 1)); }

struct Moments {
  Doubles mean, variance, inverse_deviation;
};

Moments measure(const Doubles& x, int64_t channels, double epsilon) {
  const auto count = static_cast<int64_t>(x.size()) / channels;
  Moments moments{Doubles(channels), Doubles(channels), Doubles(channels)};
  for (int64_t c = 0; c < channels; ++c) {
    double sum = 0, squares = 0;
    for (int64_t i = c * count; i < (c + 1) * count; ++i) sum += x[i];
    const double mean = sum / count;
    for (int64_t i = c * count; i < (c + 1) * count; ++i) squares += (x[i] - mean) * (x[i] - mean);
    moments.mean[c] = mean;
    moments.variance[c] = squares / (count - 1);  // Assumed: unbiased, and so NaN for a single value.
    moments.inverse_deviation[c] = 1 / std::sqrt(squares / count + epsilon);
  }
  return moments;
}

// Unlike a blend, this reads the old value even when its weight is 0.
void update_average(const View& average, Doubles batch, double factor) {
  const Doubles old = gather<double>(average);
  for (size_t c = 0; c < old.size(); ++c) batch[c] = (1 - factor) * old[c] + factor * batch[c];
  scatter(average, batch);
}

}  // namespace

void multiply(const Product& product) {
  product.d.type == Type::float64 ? multiply_as<double>(product) : multiply_as<float>(product);
}

void convolve(const Convolution& convolution, int64_t order) {
  convolution.x.type == Type::float64 ? convolve_as<double>(convolution, order)
                                      : convolve_as<float>(convolution, order);
}

void normalize(const BatchNorm& norm) {
  const int64_t channels = norm.x.size[1], count = norm.x.count() / channels;
  Doubles x = gather_channels(norm.x);
  const Doubles z = gather_channels(norm.z), scale = gather<double>(norm.scale),
                bias = gather<double>(norm.bias);
  const Moments moments = measure(x, channels, norm.epsilon);
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = c * count; i < (c + 1) * count; ++i) {
      x[i] = scale[c] * (x[i] - moments.mean[c]) * moments.inverse_deviation[c] + bias[c];
      if (!z.empty()) x[i] += z[i];
      if (norm.relu) x[i] = rectify(x[i], norm.relu_drops_nan);
    }
  }
  scatter(norm.y.swapped(0, 1), x, norm.blend);
  scatter(norm.saved_mean, moments.mean);
  scatter(norm.saved_inverse_deviation, moments.inverse_deviation);
  update_average(norm.running_mean, moments.mean, norm.factor);
  update_average(norm.running_variance, moments.variance, norm.factor);
}

void normalize_backward(const BatchNorm& norm) {
  const int64_t channels = norm.x.size[1], count = norm.x.count() / channels;
  Doubles x = gather_channels(norm.x), dy = gather_channels(norm.dy), dscale(channels), dbias(channels);
  const Doubles y = gather_channels(norm.y), scale = gather<double>(norm.scale);
  const Moments moments =
      norm.saved_mean.data == nullptr
          ? measure(x, channels, norm.epsilon)
          : Moments{gather<double>(norm.saved_mean), {}, gather<double>(norm.saved_inverse_deviation)};
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = c * count; i < (c + 1) * count; ++i) {
      if (norm.relu && !(y[i] > 0)) dy[i] = 0;
      x[i] = (x[i] - moments.mean[c]) * moments.inverse_deviation[c];
      dbias[c] += dy[i];
      dscale[c] += dy[i] * x[i];
    }
    for (int64_t i = c * count; i < (c + 1) * count; ++i) {
      x[i] = scale[c] * moments.inverse_deviation[c] * (dy[i] - (dbias[c] + x[i] * dscale[c]) / count);
    }
  }
  scatter(norm.dx.swapped(0, 1), x, norm.blend);
  scatter(norm.dz.swapped(0, 1), dy);
  scatter(norm.dscale, dscale, norm.parameter_blend);
  scatter(norm.dbias, dbias, norm.parameter_blend);
}

uint64_t gate_fingerprint(const BatchNorm& norm) {
  uint64_t hash = 0;
  for (const double value : gather<double>(norm.y)) hash = mix(hash, value > 0 ? 1 : 0);
  for (const double value : gather<double>(norm.bias)) hash = mix(hash, __builtin_bit_cast(uint64_t, value));
  return hash;
}

}  // namespace tachy::simulator
