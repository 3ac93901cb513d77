// Dense products on one thread, against OpenBLAS. The arguments are m, k, n and whether a and b are
// transposed.

#include <cblas.h>

#include <tachy/tachy.h>

#include "peak.h"

namespace tachy::bench {
namespace {

struct Factors {
  explicit Factors(const benchmark::State& state)
      : m(state.range(0)),
        k(state.range(1)),
        n(state.range(2)),
        a(matrix(m, k, state.range(3) != 0)),
        b(matrix(k, n, state.range(4) != 0)) {}

  Tensor matrix(int64_t rows, int64_t columns, bool transposed) const {
    return transposed ? transpose(rng.normal({columns, rows})) : rng.normal({rows, columns});
  }

  /// Against float64.
  bool are_multiplied_in(const Tensor& product) const {
    return max(abs(product - matmul(a.to(DType::float64), b.to(DType::float64)))).item<double>() < 1e-5 * k;
  }

  Rng rng{0};
  int64_t m, k, n;
  Tensor a, b;
};

void product_tachy(benchmark::State& state) {
  set_num_threads(1);
  const Factors x(state);
  const auto multiply = compile([&] { return matmul(x.a, x.b); });
  if (!x.are_multiplied_in(multiply())) return state.SkipWithError("the product is wrong");
  for ([[maybe_unused]] auto turn : state) multiply();
  count_flops(state, 2.0 * x.m * x.k * x.n);
}

void product_openblas(benchmark::State& state) {
  openblas_set_num_threads(1);
  const Factors x(state);
  const bool a_transposed = state.range(3) != 0;
  const bool b_transposed = state.range(4) != 0;
  const std::vector<float> a = (a_transposed ? transpose(x.a) : x.a).to_vector<float>();
  const std::vector<float> b = (b_transposed ? transpose(x.b) : x.b).to_vector<float>();
  std::vector<float> c(x.m * x.n);
  const auto multiply = [&] {
    cblas_sgemm(CblasRowMajor, a_transposed ? CblasTrans : CblasNoTrans,
                b_transposed ? CblasTrans : CblasNoTrans, x.m, x.n, x.k, 1, a.data(),
                a_transposed ? x.m : x.k, b.data(), b_transposed ? x.k : x.n, 0, c.data(), x.n);
  };
  multiply();
  if (!x.are_multiplied_in(Tensor::from(c, Shape(x.m, x.n))))
    return state.SkipWithError("the product is wrong");
  for ([[maybe_unused]] auto turn : state) multiply();
  count_flops(state, 2.0 * x.m * x.k * x.n);
}

void shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"m", "k", "n", "ta", "tb"})->Unit(benchmark::kMicrosecond);
  // A layer's three products: forward, the gradient of its input, and that of its weight.
  const auto layer = [&](int64_t batch, int64_t inputs, int64_t outputs) {
    benchmark->Args({batch, inputs, outputs, 0, 1})
        ->Args({batch, outputs, inputs, 0, 0})
        ->Args({outputs, batch, inputs, 1, 0});
  };
  layer(100, 4, 64);
  layer(100, 64, 1);
  layer(100, 64, 64);
  layer(256, 10, 256);
  for (const int64_t side : {256, 512, 1024, 2048}) layer(side, side, side);
}

BENCHMARK(product_tachy)->Apply(shapes);
BENCHMARK(product_openblas)->Apply(shapes);

}  // namespace
}  // namespace tachy::bench
