#include <chrono>
#include <cstring>
#include <map>
#include <mutex>

#include <tachy/core/detail/tensor_impl.h>
#include <tachy/kernels/cpu/peaks.h>
#include <tachy/kernels/cpu/simd/peak.h>
#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// The best rate of all threads together, each calling `work(thread)`, which returns how much it did.
template <class Work>
double best_rate(int tries, const Work& work) {
  std::vector<double> amounts(usable_threads());
  double best = 0;
  for (int i = 0; i < tries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    parallel_for(std::ssize(amounts), [&](int64_t thread) { amounts[thread] = work(thread); });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, amounts.front() * amounts.size() / time.count());
  }
  return best;
}

/// The better of reading and copying, by the C library, for each size.
std::vector<double> measure_bandwidths() {
  constexpr int kSmallest = 14;
  constexpr int kLargest = 27;
  constexpr size_t kLeastTraffic = 32 << 20;
  const auto memory = detail::Storage::allocate(size_t{1} << kLargest, Device());
  std::memset(memory->data, 0, memory->bytes);
  // Called through volatile pointers, which the compiler cannot see through.
  int (*volatile const compare)(const void*, const void*, size_t) = std::memcmp;
  void* (*volatile const copy)(void*, const void*, size_t) = std::memcpy;
  std::vector<double> bandwidths;
  for (int size = kSmallest; size <= kLargest; ++size) {
    const size_t half = detail::aligned((size_t{1} << size) / usable_threads() / 2 + 1) - detail::kAlignment;
    const size_t repeats = std::max<size_t>(kLeastTraffic >> size, 1);
    const auto rate_of = [&](const auto& function) {
      return best_rate(3, [&](int64_t thread) {
        for (size_t i = 0; i < repeats; ++i)
          function(memory->at(2 * thread * half), memory->at((2 * thread + 1) * half), half);
        return 2.0 * half * repeats;
      });
    };
    bandwidths.resize(size + 1, std::max(rate_of(compare), rate_of(copy)));
  }
  return bandwidths;
}

}  // namespace

detail::Peaks measure_peaks() {
  static std::mutex mutex;
  // Never destroyed, since a function with static lifetime may print its profile when it is.
  static auto* const known = new std::map<std::pair<size_t, int>, detail::Peaks>();
  const std::lock_guard lock(mutex);
  detail::Peaks& peaks = (*known)[{simd_target(), usable_threads()}];
  if (peaks.bandwidths.empty())
    peaks = {best_rate(50, [](int64_t /*thread*/) { return peak_kernels().multiply_add(); }),
             measure_bandwidths()};
  return peaks;
}

}  // namespace tachy::cpu
