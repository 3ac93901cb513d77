#pragma once

#include <benchmark/benchmark.h>

namespace tachy::bench {

/// The best rate of float32 multiply-adds that this core was seen to reach, in FLOP/s. It takes 0.2 s.
double measure_peak();

/// Adds the counters GFLOP/s and "of peak", one core's, to a benchmark that does `flops` in each iteration.
void count_flops(benchmark::State& state, double flops);

}  // namespace tachy::bench
