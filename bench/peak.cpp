// Measures a core's peak FLOP/s.

#include "peak.h"

#include <tachy/core/cpu.h>
#include <tachy/kernels/cpu/peaks.h>

namespace tachy::bench {

static double measure_peak() {
  const int threads = num_threads();
  set_num_threads(1);
  const double flops = cpu::measure_peaks().flops;
  set_num_threads(threads);
  return flops;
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
