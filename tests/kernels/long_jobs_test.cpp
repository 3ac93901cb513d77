// Sums of many terms, large initialisations, and more threads than OpenBLAS was built for.

#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <string>
#include <thread>

#include <tachy/core/cpu.h>
#include <tachy/nn/init.h>
#include <tachy/nn/layers.h>

#include "support/tensors.h"

namespace {

std::atomic<bool> watches_blas = false;
std::atomic<int> blas_callers = 0;
std::atomic<int> most_blas_callers = 0;

}  // namespace

/// Wraps OpenBLAS's function, to count the threads that are in it at once.
extern "C" [[gnu::visibility("default")]] void cblas_dgemm(int order, int flip_a, int flip_b, int m, int n,
                                                           int k, double alpha, const double* a, int a_stride,
                                                           const double* b, int b_stride, double beta,
                                                           double* c, int c_stride) {
  static const auto real = reinterpret_cast<decltype(&cblas_dgemm)>(dlsym(RTLD_NEXT, "cblas_dgemm"));
  const int callers = ++blas_callers;
  if (watches_blas) {
    int most = most_blas_callers;
    while (most < callers && !most_blas_callers.compare_exchange_weak(most, callers)) continue;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  real(order, flip_a, flip_b, m, n, k, alpha, a, a_stride, b, b_stride, beta, c, c_stride);
  --blas_callers;
}

namespace tachy::testing {
namespace {

TEST_CASE("no more threads enter OpenBLAS than it was built for") {
  const std::string config = reinterpret_cast<char* (*)()>(dlsym(RTLD_DEFAULT, "openblas_get_config"))();
  const size_t place = config.find("MAX_THREADS=");
  if (place == std::string::npos) return;
  const int limit = std::stoi(config.substr(place + 12));
  const Tensor factors = ones({limit + 16, 32, 32}, DType::float64);
  set_num_threads(limit + 16);
  watches_blas = true;
  const Tensor products = matmul(factors, factors);
  watches_blas = false;
  set_num_threads(0);
  CHECK(most_blas_callers.load() > 1);
  CHECK(most_blas_callers.load() <= limit);
  CHECK(all(products == 32).item<bool>());
}

TEST_CASE("a long sum does not drift at one index, in a product or in a layer norm") {
  constexpr int64_t kCount = 1'000'000;
  const Tensor tenths = full({kCount}, 0.1);
  const Tensor first = zeros({kCount}, DType::int64);
  const Tensor table = zeros({2});
  check_close(scatter_add(table, 0, first, tenths), {100'000, 0});
  check_close(vjp({take(table, first)}, {tenths}, {table})[0], {100'000, 0});
  check_close(scatter_add(table.to(DType::float64), 0, first, full({kCount}, 0.1, DType::float64)),
              {100'000, 0}, 1e-15);
  check_close(scatter_add(table, 0, first, where(arange(kCount) == 5, INFINITY, tenths)), {INFINITY, 0});
  check_close(matmul(tenths, ones({kCount})), {100'000}, 2e-5);
  check_close(matmul(ones({3, kCount / 20}), reshape(tenths, {-1, 20})), full({3, 20}, 5000), 2e-5);
  const Tensor signs = flatten(broadcast_to(Tensor::from({1, -1}), {kCount / 2, 2}));
  CHECK(max(abs(nn::LayerNorm(kCount, 1e-12)(0.3 * signs) - signs)).item<double>() < 2e-6);
}

TEST_CASE("a long product has its epilogue, and the same bits compiled and on any threads") {
  const Rng rng(0);
  const Tensor x = rng.normal({2, 9, 5003});
  const Tensor weight = rng.normal({2, 21, 5003});
  const Tensor bias = rng.normal({21});
  const auto layer = [&](const Tensor& input) {
    return relu(matmul(input, transpose(weight)) + bias + slice(input, 2, 0, 21) * 2);
  };
  set_num_threads(1);
  const Tensor eager = layer(x);
  set_num_threads(3);
  CHECK(identical(compile(layer)(x), eager));
  set_num_threads(0);
  check_close(eager / 70, layer(x.to(DType::float64)) / 70, 1e-5);
}

TEST_CASE("orthogonal weights match Gram-Schmidt, on any number of threads") {
  const auto on_threads = [](int threads) {
    set_num_threads(threads);
    return nn::initial_weights({530, 600}, nn::Init::orthogonal, Rng(5));
  };
  const Tensor weights = on_threads(3);
  CHECK(identical(weights, on_threads(1)));
  set_num_threads(0);
  CHECK(max(abs(matmul(weights, transpose(weights)) - eye(530))).item<double>() < 1e-5);
  // Each drawn row lies in the span of the rows up to its own, and on the positive side of that one.
  const Tensor shares = matmul(Rng(5).normal({530, 600}, DType::float64), transpose(weights));
  const Tensor later = arange(530) - unsqueeze(arange(530), 1);
  CHECK(all(where(later == 0, shares > 0, later < 0 || abs(shares) < 1e-5)).item<bool>());
}

}  // namespace
}  // namespace tachy::testing
