#include <tachy/core/cpu.h>
#include <tachy/core/random_stream.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

std::vector<double> naive_product(const Tensor& a, const Tensor& b) {
  const std::vector<double> left = a.to_vector<double>();
  const std::vector<double> right = b.to_vector<double>();
  const int64_t m = a.size(0), k = a.size(1), n = b.size(1);
  std::vector<double> product(m * n);
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t t = 0; t < k; ++t) {
      const double factor = left[i * k + t];
      const double* row = &right[t * n];
      double* out = &product[i * n];
      for (int64_t j = 0; j < n; ++j) out[j] += factor * row[j];
    }
  }
  return product;
}

/// A matrix that is row-major, column-major, or a slice of a wider one.
Tensor matrix(int64_t rows, int64_t columns, RandomStream& random) {
  const Rng rng(random.bits());
  switch (random.integer(3)) {
    case 0: return rng.uniform({rows, columns}, -1, 1);
    case 1: return transpose(rng.uniform({columns, rows}, -1, 1));
    default: return slice(rng.uniform({rows, columns + 3}, -1, 1), 1, 3);
  }
}

TEST_CASE("products of random sizes and strides agree with a loop, fused or not, on 1 to 3 threads") {
  RandomStream random(0);
  const auto side = [&] {
    constexpr int64_t kLimits[] = {4, 20, 140, 450};
    return random.integer(4) == 0 ? 16 * (1 + random.integer(9))
                                  : 1 + random.integer(kLimits[random.integer(4)]);
  };
  const auto layer = [](Tensor a, Tensor b, Tensor bias, Tensor x) {
    return std::vector{relu(matmul(a, b) + bias), vjp({relu(x)}, {matmul(-a, b)}, {x})[0],
                       vjp({tanh(x)}, {matmul(a, -b)}, {x})[0], relu(matmul(-a, -b) + bias + x)};
  };
  for (int trial = 0; trial < 140; ++trial) {
    // The first shapes have special kernels.
    constexpr int64_t kShapes[][3] = {{4, 64, 35},    {4, 48, 64},   {70, 300, 541},
                                      {131, 270, 75}, {64, 261, 64}, {90, 300, 258},
                                      {40, 280, 157}, {3, 130, 530}, {11, 270, 300}};
    const int64_t* shape = trial < 45 ? kShapes[trial % 9] : nullptr;
    const int64_t m = shape ? shape[0] : side(), k = shape ? shape[1] : side(), n = shape ? shape[2] : side();
    const Tensor a = matrix(m, k, random);
    const Tensor b = matrix(k, n, random);
    const Tensor x = Rng(trial).normal({m, n});
    INFO(m, " x ", k, " x ", n, ", strides ", to_string(a.strides()), " and ", to_string(b.strides()));
    const std::vector<double> expected = naive_product(a, b);
    check_close(matmul(a.to(DType::float64), b), expected, 1e-12);
    on_each_instruction_set([&] {
      set_num_threads(1);
      check_close(matmul(a, b), expected, 2e-5);
      const std::vector<Tensor> eager = layer(a, b, x[0], x);
      set_num_threads(2 + trial % 2);
      // A factor that the function captures may be packed once and kept.
      const auto program = compile([&](Tensor left, Tensor right, Tensor bias, Tensor y) {
        return layer(left, trial % 4 < 2 ? right : b, bias, y);
      });
      CHECK(identical(program(a, b, detach(x[0]), x), eager));
    });
  }
  set_num_threads(0);
}

TEST_CASE("a deep right factor of each narrow width is right, whether it is packed or read in place") {
  const Rng rng(0);
  set_num_threads(1);
  for (const int64_t m : {48, 49}) {
    const Tensor a = rng.uniform({m, 260}, -1, 1);
    for (int64_t n = 1; n <= 66; ++n) {
      INFO(m, " x 260 x ", n);
      const Tensor b = rng.uniform({260, n}, -1, 1);
      const Tensor expected = matmul(a.to(DType::float64), b);
      on_each_instruction_set([&] { CHECK(max(abs(matmul(a, b) - expected)).item<double>() < 1e-4); });
    }
  }
  set_num_threads(0);
}

TEST_CASE("a few columns beyond the whole vectors take a method of their own") {
  const Rng rng(0);
  const Tensor b = rng.uniform({200, 65}, -1, 1);
  for (const bool transposed : {false, true}) {
    const Tensor a = transposed ? transpose(rng.uniform({200, 150}, -1, 1)) : rng.uniform({150, 200}, -1, 1);
    const auto product = compile([&] { return matmul(a, b); });
    check_close(product(), naive_product(a, b), 2e-5);
    if (instruction_set().starts_with("avx"))
      check_mentions(product.listing(), transposed ? "by tiles and swapped tiles" : "by tiles and dots");
  }
}

TEST_CASE("long narrow products take dots or swapped tiles, with the same bits on any number of threads") {
  const Rng rng(0);
  const auto factor = [&](int64_t rows, int64_t columns, bool transposed) {
    return transposed ? transpose(rng.uniform({columns, rows}, -1, 1)) : rng.uniform({rows, columns}, -1, 1);
  };
  for (const auto& [m, k, n] :
       {std::array<int64_t, 3>{18, 301, 15}, {32, 140, 50}, {300, 200, 16}, {300, 200, 8}}) {
    for (const bool transposed : {false, true}) {
      const Tensor a = factor(m, k, transposed);
      const Tensor b = factor(k, n, true);
      const std::vector<double> expected = naive_product(a, b);
      on_each_instruction_set([&] {
        set_num_threads(1);
        const Tensor alone = matmul(a, b);
        check_close(alone, expected, 2e-5);
        set_num_threads(3);
        CHECK(identical(compile([&] { return matmul(a, b); })(), alone));
      });
    }
  }
  set_num_threads(0);
}

TEST_CASE("a weight is packed once for a loop, or kept until it is written, and no bit changes") {
  const Rng rng(0);
  for (const int64_t width : {128, 150}) {
    Tensor weight = rng.uniform({width, width}, -0.1, 0.1);
    const Tensor x = rng.normal({7, width});
    const auto loop = [](Tensor h, const Tensor& w) {
      for (int step = 0; step < 3; ++step) h = matmul(tanh(matmul(h, transpose(w)) + h), w);
      return h;
    };
    on_each_instruction_set([&] {
      set_num_threads(3);
      const auto given = compile([&](Tensor h, Tensor w) { return loop(h, w); });
      CHECK(identical(given(x, weight), loop(x, weight)));
      if (width == 128) check_mentions(given.listing(), "by packed tiles");

      const auto kept = compile([&](Tensor h) { return loop(h, weight); });
      const auto overwriting = [&](Tensor h, Tensor w) {
        h = loop(h, w);
        w.assign(-w);
        return loop(h, w);
      };
      for (int call = 0; call < 2; ++call) {
        CHECK(identical(kept(x), loop(x, weight)));
        const Tensor expected = overwriting(x, clone(weight));
        CHECK(identical(compile([&](Tensor h) { return overwriting(h, weight); })(x), expected));
      }
    });
  }
  set_num_threads(0);
}

TEST_CASE("gradients of weights are right, and repeat on any number of threads, however they are cut") {
  const Rng rng(0);
  // The first four are cut by their terms, in one round or in several.
  constexpr int64_t kShapes[][3] = {{20, 5000, 33},   {70, 1100, 90}, {2, 70'000, 3},
                                    {370, 4100, 360}, {2900, 100, 3}, {1100, 40, 1030}};
  for (const auto& [m, k, n] : kShapes) {
    const Tensor a = transpose(rng.uniform({k, m}, -1, 1));
    const Tensor b = rng.uniform({k, n}, -1, 1);
    set_num_threads(1);
    const Tensor alone = matmul(a, b);
    CHECK(max(abs(alone - matmul(a.to(DType::float64), b))).item<double>() < 2e-3);
    set_num_threads(3);
    CHECK(identical(matmul(a, b), alone));
  }
  set_num_threads(0);
}

TEST_CASE("a batch with one right factor is one product") {
  const Tensor a = Rng(0).normal({3, 5, 7});
  const Tensor b = Rng(1).normal({1, 1, 7, 9});
  const auto product = compile([&] { return matmul(a, b); });
  CHECK(product().shape() == Shape(1, 3, 5, 9));
  check_close(reshape(product(), {15, 9}), naive_product(reshape(a, {15, 7}), b[0][0]), 1e-5);
  check_mentions(product.listing(), "[15, 7]");
}

}  // namespace
}  // namespace tachy::testing
