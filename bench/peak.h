#pragma once

#include <benchmark/benchmark.h>

namespace tachy::bench {

/// Reports the GFLOP/s of a benchmark that does `flops` per iteration, and its share of one core's peak.
void count_flops(benchmark::State& state, double flops);

}  // namespace tachy::bench
