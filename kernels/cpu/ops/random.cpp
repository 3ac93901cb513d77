// A draw is a sequence of 64-bit Philox words. One word makes one int64 or float64, or two float32.

#include <cmath>
#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/philox.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/random.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

constexpr int64_t kWords = 256;
/// Elements per task of the thread pool.
constexpr int64_t kRandomGrain = 1 << 15;

/// Fills the output by `make(words, out, count)`, which turns words into samples, up to kWords at a time.
template <class T, class Make>
void draw(const RandomKernels& kernels, const void* state, const detail::DrawPart& part, T* out,
          int64_t count, const Make& make) {
  constexpr int64_t kPerBlock = 16 / sizeof(T);
  constexpr int64_t kChunk = kWords / 2 * kPerBlock;
  const auto* key = static_cast<const uint64_t*>(state);
  parallel_ranges(count, kRandomGrain, [&](int64_t begin, int64_t end) {
    alignas(64) uint64_t words[kWords];
    alignas(64) T samples[kChunk];
    for (int64_t i = begin, size = 0; i < end; i += size) {
      const int64_t range = part.stride == 0 ? 0 : i / part.length;
      const int64_t offset = i - range * part.length;
      const int64_t source = part.first + range * part.stride + offset;
      const int64_t skipped = source % kPerBlock;
      size = std::min({kChunk - skipped, part.length - offset, end - i});
      kernels.philox(key[0], key[1], source / kPerBlock, divide_up(skipped + size, kPerBlock), words);
      make(words, skipped == 0 ? out + i : samples, skipped + size);
      if (skipped != 0) std::copy_n(samples + skipped, size, out + i);
    }
  });
}

template <class T, class Make>
KernelPtr bind_draw(const OpCall& call, Make make) {
  return make_kernel([kernels = &random_kernels(), make, part = call.attrs.as<detail::DrawPart>(),
                      count = call.outputs.front().numel()](Operands x) {
    draw(*kernels, x[0], part, x.at<T>(1), count, make);
  });
}

}  // namespace

KernelPtr bind_uniform(const OpCall& call) {
  if (call.outputs.front().dtype == DType::float32) return bind_draw<float>(call, random_kernels().uniform);
  return bind_draw<double>(call, [](const uint64_t* words, double* out, int64_t count) {
    std::transform(words, words + count, out, detail::unit_double);
  });
}

KernelPtr bind_normal(const OpCall& call) {
  if (call.outputs.front().dtype == DType::float32) return bind_draw<float>(call, random_kernels().normal);
  return bind_draw<double>(call, [](const uint64_t* words, double* out, int64_t count) {  // Box-Muller
    for (int64_t i = 0; i < count; i += 2) {
      const double radius = std::sqrt(-2 * std::log(1 - detail::unit_double(words[i])));
      const double angle = 2 * std::numbers::pi * detail::unit_double(words[i + 1]);
      out[i] = radius * std::cos(angle);
      if (i + 1 < count) out[i + 1] = radius * std::sin(angle);
    }
  });
}

KernelPtr bind_integers(const OpCall& call) {
  return make_kernel([kernels = &random_kernels(), part = call.attrs.as<detail::DrawPart>(),
                      count = call.outputs.front().numel()](Operands x) {
    const int64_t choices = *x.at<int64_t>(1);
    if (choices < 1) detail::refuse("Rng::integers: the count must be at least 1, not {}", choices);
    draw(*kernels, x[0], part, x.at<int64_t>(2), count,
         [&](const uint64_t* words, int64_t* out, int64_t size) {
           for (int64_t i = 0; i < size; ++i) out[i] = static_cast<int64_t>(detail::below(words[i], choices));
         });
  });
}

KernelPtr bind_split_state(const OpCall& /*call*/) {
  return make_kernel([](Operands x) {
    x.at<uint64_t>(1)[0] = detail::philox_word(x.at<uint64_t>(0)[0], x.at<uint64_t>(0)[1], 0);
    x.at<uint64_t>(1)[1] = 0;
  });
}

}  // namespace tachy::cpu
