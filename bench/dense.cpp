// Dense products on one thread, beside OpenBLAS, in all four transposes. Usage: tachy_dense [M K N]...

#include <cblas.h>
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include <tachy/core/detail/backend.h>
#include <tachy/tachy.h>

namespace tachy::bench {
namespace {

struct Sides {
  int64_t m, k, n;
};

/// Cubes, and seeded shapes whose sides are log-uniform.
std::vector<Sides> usual_shapes() {
  std::vector<Sides> shapes;
  for (const int64_t side : {16, 17, 31, 32, 63, 64, 100, 128, 255, 256, 512, 769, 1023, 1024})
    shapes.push_back({side, side, side});
  for (const Sides& corner : {Sides{16, 1024, 1024},
                              {1024, 16, 1024},
                              {1024, 1024, 16},
                              {16, 16, 1024},
                              {16, 1024, 16},
                              {1024, 16, 16}})
    shapes.push_back(corner);
  RandomStream random(0);
  const auto side = [&] { return std::llround(std::exp2(random.uniform(4, 10))); };
  for (int i = 0; i < 30; ++i) shapes.push_back({side(), side(), side()});
  return shapes;
}

template <class Work>
double seconds_for(int64_t turns, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < turns; ++i) work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / turns;
}

/// GFLOP/s of tachy and of OpenBLAS: for each, the best of several alternating rounds.
std::pair<double, double> rates(const Sides& sides, bool a_transposed, bool b_transposed) {
  const int64_t m = sides.m;
  const int64_t k = sides.k;
  const int64_t n = sides.n;
  const Rng rng(0);
  const Tensor stored_a = rng.normal(a_transposed ? Shape(k, m) : Shape(m, k));
  const Tensor stored_b = rng.normal(b_transposed ? Shape(n, k) : Shape(k, n));
  // The factors are arguments, so that compile() cannot treat them as constants.
  const Tensor a = a_transposed ? transpose(stored_a) : stored_a;
  const Tensor b = b_transposed ? transpose(stored_b) : stored_b;
  const auto ours = compile([](const Tensor& left, const Tensor& right) { return matmul(left, right); });

  const std::vector<float> left = stored_a.to_vector<float>();
  const std::vector<float> right = stored_b.to_vector<float>();
  std::vector<float> c(m * n);
  const auto theirs = [&] {
    cblas_sgemm(CblasRowMajor, a_transposed ? CblasTrans : CblasNoTrans,
                b_transposed ? CblasTrans : CblasNoTrans, m, n, k, 1, left.data(), a_transposed ? m : k,
                right.data(), b_transposed ? k : n, 0, c.data(), n);
  };
  theirs();
  if (!(max(abs(ours(a, b) - Tensor::from(c, Shape(m, n)))).item<double>() < 1e-5 * k))
    throw Error("the products differ");

  const double flops = 2.0 * m * k * n;
  const auto turns = static_cast<int64_t>(1 + 5e7 / flops);
  std::pair<double, double> best;
  for (int round = 0; round < (flops > 5e8 ? 5 : 15); ++round) {
    best.first = std::max(best.first, flops / 1e9 / seconds_for(turns, [&] { ours(a, b); }));
    best.second = std::max(best.second, flops / 1e9 / seconds_for(turns, theirs));
  }
  return best;
}

/// The seconds that a compiled call adds to any kernel, OpenBLAS's included, from a copy of one element.
double call_seconds() {
  const Tensor x = ones({1});
  const auto call = compile([](const Tensor& left, const Tensor& /*right*/) { return left; });
  double least = 1;
  for (int round = 0; round < 15; ++round) least = std::min(least, seconds_for(5000, [&] { call(x, x); }));
  return least;
}

void print_summary(std::string_view title, std::vector<double> ratios) {
  if (ratios.empty()) return;
  std::ranges::sort(ratios);
  fmt::print("\n{}, times as fast: median {:.2f}, least {:.2f}; slower in {} of {}\n", title,
             ratios[ratios.size() / 2], ratios.front(),
             std::ranges::lower_bound(ratios, 1.0) - ratios.begin(), ratios.size());
}

void compare(const std::vector<Sides>& shapes) {
  set_num_threads(1);
  openblas_set_num_threads(1);
  fmt::print("GFLOP/s of tachy ({}), and of {}\n\n", instruction_set(), tachy::detail::blas_description());
  fmt::print("| m, k, n | A B | A B' | A' B | A' B' |\n| --- | --- | --- | --- | --- |\n");
  std::vector<double> ratios;
  std::vector<double> kernel_ratios;
  const double overhead = call_seconds();
  for (const Sides& sides : shapes) {
    fmt::print("| {}, {}, {} |", sides.m, sides.k, sides.n);
    for (int transposes = 0; transposes < 4; ++transposes) {
      const auto [ours, theirs] = rates(sides, transposes / 2 == 1, transposes % 2 == 1);
      ratios.push_back(ours / theirs);
      const double gigaflops = 2e-9 * sides.m * sides.k * sides.n;
      kernel_ratios.push_back((gigaflops / theirs + overhead) / (gigaflops / ours));
      fmt::print(" {:.1f}, {:.1f}{} |", ours, theirs, ours < theirs ? " (slower)" : "");
    }
    fmt::print("\n");
  }
  print_summary("all products", ratios);
  print_summary(fmt::format("if OpenBLAS too paid the {:.0f} ns of a compiled call", overhead * 1e9),
                kernel_ratios);
}

}  // namespace
}  // namespace tachy::bench

int main(int argc, char** argv) {
  std::vector<tachy::bench::Sides> shapes;
  for (int i = 1; i + 2 < argc; i += 3)
    shapes.push_back({std::stoll(argv[i]), std::stoll(argv[i + 1]), std::stoll(argv[i + 2])});
  tachy::bench::compare(shapes.empty() ? tachy::bench::usual_shapes() : shapes);
}
