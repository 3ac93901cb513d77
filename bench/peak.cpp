// Measures a core's peak FLOP/s, by independent multiply-adds that never leave the registers.

#include "peak.h"

#include <algorithm>
#include <chrono>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tachy::bench::HWY_NAMESPACE {

/// Returns the number of operations done.
double multiply_add(float factor) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int kChains = 12;
  constexpr int kRounds = 500'000;
  const hn::ScalableTag<float> floats;
  const auto term = hn::Set(floats, factor);
  hn::Vec<decltype(floats)> sums[kChains];
#pragma GCC unroll 12
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Iota(floats, factor * static_cast<float>(i));
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, term, term);
  }
  auto total = term;
#pragma GCC unroll 12
  for (const auto& sum : sums) total = hn::Add(total, sum);
  benchmark::DoNotOptimize(hn::GetLane(hn::SumOfLanes(floats, total)));
  return 2.0 * kChains * kRounds * static_cast<double>(hn::Lanes(floats));
}

}  // namespace tachy::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tachy::bench {

HWY_EXPORT(multiply_add);

/// The best rate of float32 multiply-adds that this core reaches within 0.2 s, in FLOP/s.
static double measure_peak() {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (const auto end = Clock::now() + std::chrono::milliseconds(200); Clock::now() < end;) {
    const auto start = Clock::now();
    const double flops = HWY_DYNAMIC_DISPATCH(multiply_add)(0.999F);
    best = std::max(best, flops / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

void count_flops(benchmark::State& state, double flops) {
  static const double peak = measure_peak();
  state.counters["GFLOP"] = {flops / 1e9, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["% of peak"] = {100 * flops / peak, benchmark::Counter::kIsIterationInvariantRate};
}

namespace {

void peak(benchmark::State& state) {
  for ([[maybe_unused]] auto turn : state) state.counters["GFLOP/s"] = measure_peak() / 1e9;
}
BENCHMARK(peak)->Iterations(1)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tachy::bench
#endif
