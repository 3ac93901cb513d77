// Vector functions, sampling and Adam.

#include <benchmark/benchmark.h>

#include <tachy/tachy.h>

namespace tachy::bench {
namespace {

constexpr int64_t kCount = 4096;

/// The default type selects among the overloads of a name such as exp.
template <class Function = Tensor (*)(const Tensor&)>
void function(benchmark::State& state, Function apply) {
  const Tensor x = Rng(0).uniform({kCount}, 0.1, 4);
  const auto compiled = compile([&] { return apply(x); });
  for ([[maybe_unused]] auto turn : state) compiled();
  state.SetItemsProcessed(state.iterations() * kCount);
}
BENCHMARK_CAPTURE(function, exp, exp);
BENCHMARK_CAPTURE(function, log, log);
BENCHMARK_CAPTURE(function, tanh, tanh);
BENCHMARK_CAPTURE(function, softplus, softplus);
BENCHMARK_CAPTURE(function, normal, [rng = Rng(0)](const Tensor& x) { return rng.normal(x.shape()); });

/// Adam after one gradient and many zero ones. Unless flushed to zero, the first moment is subnormal from
/// about step 800 on, which is slow. The time must be the same for every count of zeros.
void adam_after_zeros(benchmark::State& state) {
  set_num_threads(static_cast<int>(state.range(1)));
  const Tensor weights = Rng(0).normal({64 * kCount});
  const Tensor gradient = Rng(1).normal(weights.shape());
  nn::Adam adam({weights});
  const auto step = compile([&] { adam.step({gradient}); });
  step();
  gradient.assign(0);
  for (int64_t i = 0; i < state.range(0); ++i) step();
  for ([[maybe_unused]] auto turn : state) step();
}
BENCHMARK(adam_after_zeros)
    ->ArgNames({"zeros", "threads"})
    ->ArgsProduct({{0, 800, 2000}, {1, 2}})
    ->Iterations(200)
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace tachy::bench
