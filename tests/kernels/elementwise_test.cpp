#include <cmath>
#include <numeric>

#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/random_stream.h>
#include <tachy/nn/optimizers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// The largest relative error of `found`, in units of the last place of 1. Special values must be the same.
template <class Exact>
double worst_error(const Tensor& found, const Tensor& a, const Tensor& b, const Exact& exact) {
  const bool is_float = found.dtype() == DType::float32;
  const std::vector<double> results = found.to_vector<double>();
  const std::vector<double> first = a.to_vector<double>();
  const std::vector<double> second = b.to_vector<double>();
  double worst = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const long double expected = exact(first[i], second[i]);
    const double rounded = is_float ? static_cast<float>(expected) : static_cast<double>(expected);
    if (results[i] == rounded || (std::isnan(results[i]) && std::isnan(rounded))) continue;
    if (results[i] == 0 && std::abs(rounded) < (is_float ? 0x1p-125 : 0x1p-1021)) continue;  // flushed
    const auto error = static_cast<double>(std::abs((results[i] - expected) / expected));
    worst = std::max(worst, std::isnan(error) ? INFINITY : error / (is_float ? 0x1p-23 : 0x1p-52));
  }
  return worst;
}

Tensor special_numbers() {
  return Tensor::from(
      {0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e30, -1e30, 1e-30, INFINITY, -INFINITY, NAN});
}

/// Special numbers, ordinary ones, and ones of either sign whose logarithms are from -20 to `largest`.
Tensor sample_numbers(uint64_t seed, double largest) {
  const Rng rng(seed);
  return concatenate({special_numbers(), 3 * rng.normal({1000}),
                      exp(rng.uniform({1001}, -20, largest)) * sign(rng.normal({1001}))});
}

TEST_CASE("the series of floats and doubles are within four units in the last place of the C library") {
  using Long = long double;
  const std::vector<std::tuple<std::string, Tensor (*)(const Tensor&), Long (*)(Long)>> functions{
      {"sin", sin, sinl},
      {"cos", cos, cosl},
      {"erf", erf, erfl},
      {"exp", exp, expl},
      {"expm1", expm1, expm1l},
      {"log", log, logl},
      {"log1p", log1p, log1pl},
      {"tanh", tanh, tanhl},
      {"sigmoid", sigmoid, [](Long x) { return 1 / (1 + expl(-x)); }},
      {"softplus", softplus, [](Long x) { return (x < 0 ? 0 : x) + log1pl(expl(-fabsl(x))); }},
      {"elu", elu, [](Long x) { return x > 0 ? x : expm1l(x); }}};
  const Tensor floats = concatenate({sample_numbers(0, 20), arange(500, DType::float32) * (M_PI / 2)});
  on_each_instruction_set([&] {
    for (const Tensor& x : {floats, floats.to(DType::float64) * 1.000000001}) {
      for (const auto& row : functions) {
        INFO(std::get<0>(row), " of ", x.dtype());
        CHECK(worst_error(std::get<1>(row)(x), x, x, [&](Long a, Long) { return std::get<2>(row)(a); }) < 4);
      }
    }
    for (const DType dtype : {DType::float32, DType::float64})
      CHECK(identical(cos(zeros({1}, dtype)), ones({1}, dtype)));
  });
}

TEST_CASE("gelu keeps its digits in the tail") {
  const Tensor x = Rng(0).uniform({2000}, -5, 5);
  const auto exact = [](double a, double) { return 0.5 * a * std::erfc(-a / std::sqrt(2)); };
  const Tensor wide = x.to(DType::float64);
  on_each_instruction_set([&] {
    CHECK(worst_error(gelu(x), x, x, exact) < 12);
    check_close(grad(sum(gelu(x)), x), grad(sum(gelu(wide)), wide).to(DType::float32), 3e-7);
  });
}

TEST_CASE("pow, remainder and floor_divide of floats agree with the C library") {
  const Tensor pairs = broadcast_to(special_numbers(), {16, 16});
  const Tensor whole = round(10 * Rng(3).normal({500}));
  const Tensor a = concatenate({reshape(pairs, {-1}), sample_numbers(1, 20), whole * 0.1});
  const Tensor b = concatenate({reshape(transpose(pairs), {-1}), sample_numbers(2, 3), full({500}, 0.1)});
  const auto rest = [](double x, double y) {
    const double r = std::fmod(x, y);
    return r != 0 && (r < 0) != (y < 0) ? r + y : r;
  };
  const Tensor quotient = floor_divide(a.to(DType::float64), b).to(DType::float32);
  on_each_instruction_set([&] {
    for (const Tensor& exponent : {b, round(b)})
      CHECK(worst_error(pow(a, exponent), a, exponent, [](double x, double y) { return std::pow(x, y); }) <
            1);
    CHECK(worst_error(remainder(a, b), a, b, rest) == 0);
    CHECK(all(!(abs(quotient) < 1e6) || floor_divide(a, b) == quotient).item<bool>());
  });
}

/// A view, and its elements in row-major order, found without a kernel.
struct KnownView {
  Tensor view;
  std::vector<double> elements;
};

/// Small whole numbers with the axes in any order in memory, and some axes cut, strided or broadcast.
KnownView random_view(const Shape& shape, DType dtype, RandomStream& random) {
  const int rank = shape.rank();
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (random.integer(2) == 0) std::swap(order[random.integer(rank)], order.back());
  Shape sizes = shape, steps = shape, stored = shape, strides = shape, back = shape;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t kind = random.integer(10);
    steps[axis] = kind == 0 ? 0 : kind == 1 ? 2 : 1;
    sizes[axis] = kind == 0 ? 1 : shape[axis] * steps[axis] + (kind == 2 ? 3 : 0);
  }
  int64_t count = 1;
  for (int place = rank - 1; place >= 0; --place) {
    const auto axis = static_cast<int>(order[place]);
    back[axis] = place;
    stored[place] = sizes[axis];
    strides[axis] = std::exchange(count, count * sizes[axis]) * steps[axis];
  }
  std::vector<double> memory(count);
  for (double& x : memory) x = static_cast<double>(random.integer(dtype == DType::boolean ? 2 : 15));
  KnownView known{permute(Tensor::from(memory, stored).to(dtype), back), std::vector<double>(shape.numel())};
  for (int axis = 0; axis < rank; ++axis) {
    if (steps[axis] > 0) known.view = slice(known.view, axis, 0, shape[axis] * steps[axis], steps[axis]);
  }
  known.view = broadcast_to(known.view, shape);
  for (int64_t i = 0; i < shape.numel(); ++i) {
    int64_t at = 0;
    for (int64_t axis = rank - 1, rest = i; axis >= 0; rest /= shape[static_cast<int>(axis--)])
      at += rest % shape[static_cast<int>(axis)] * strides[static_cast<int>(axis)];
    known.elements[i] = memory[at];
  }
  return known;
}

TEST_CASE("copies and formulas read and write any layout of any type") {
  const std::vector<Shape> shapes{{70, 2}, {3, 45},    {2, 37, 3},   {4, 50},  {19, 21},     {9, 70},
                                  {1300},  {30, 2, 3}, {2, 3, 5, 7}, {33, 65}, {5, 1, 12, 1}};
  RandomStream random(0);
  const auto check = [&](const Shape& shape, DType dtype) {
    const KnownView a = random_view(shape, dtype, random);
    const KnownView b = random_view(shape, dtype, random);
    INFO(shape, " of ", dtype);
    CHECK(clone(a.view).to_vector<double>() == a.elements);
    CHECK(a.view.to(DType::float64).to_vector<double>() == a.elements);
    std::vector<double> expected = a.elements;
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] = a.elements[i] < b.elements[i] ? 1 : a.elements[i] * b.elements[i];
    const Tensor target = random_view(shape, dtype, random).view;
    const auto function = [&] { return where(a.view < b.view, 1, a.view * b.view).to(dtype); };
    CHECK(function().to_vector<double>() == expected);
    if (detail::layout_of(target).is_broadcast()) return;
    compile([&] { target.assign(function()); })();
    CHECK(target.to_vector<double>() == expected);
  };
  on_each_instruction_set([&] {
    for (const DType dtype : {DType::boolean, DType::uint8, DType::bfloat16, DType::float32, DType::int64}) {
      for (const Shape& shape : shapes) check(shape, dtype);
    }
    check({150, 270}, DType::float32);
  });
}

TEST_CASE("transposed copies are right at the edges of vectors") {
  on_each_instruction_set([] {
    for (const DType dtype : {DType::uint8, DType::bfloat16, DType::float32, DType::float64}) {
      for (const int64_t rows : {2, 3, 4, 5, 9, 16, 35}) {
        const int64_t columns = 37;
        std::vector<double> values(rows * columns);
        std::vector<double> expected(values.size());
        for (int64_t i = 0; i < rows * columns; ++i)
          expected[i % columns * rows + i / columns] = values[i] = static_cast<double>(i % 251);
        const Tensor there = clone(transpose(Tensor::from(values, {rows, columns}).to(dtype)));
        CHECK(there.to_vector<double>() == expected);
        CHECK(clone(transpose(there)).to_vector<double>() == values);
        CHECK(transpose(there).to(DType::int64).to_vector<double>() == values);
      }
    }
  });
}

TEST_CASE("neighbouring elementwise ops with several results are one kernel, with eager's bits") {
  const Rng rng(0);
  const Tensor gates = rng.normal({40, 300});
  const Tensor start = rng.normal({40, 100});
  const auto cell = [&](const Tensor& state) {
    const Tensor forget = sigmoid(slice(gates, 1, 0, 100));
    const Tensor candidate = tanh(slice(gates, 1, 100, 200));
    state.assign(forget * state + candidate);
    const Tensor is_open = slice(gates, 1, 200) > state;
    return std::vector{forget, candidate, is_open, where(is_open, tanh(state), forget)};
  };
  const Tensor eager = clone(start);
  const Tensor state = clone(start);
  const auto joined = compile([&] { return cell(state); });
  CHECK(identical(joined(), cell(eager)));
  CHECK(identical(state, eager));
  CHECK(joined.profile().size() == 1);
}

TEST_CASE("SGD's kernel gives the bits of its decomposition") {
  for (const nn::SgdOptions& options :
       std::vector<nn::SgdOptions>{{},
                                   {.momentum = 0.9},
                                   {.weight_decay = 0.01},
                                   {.momentum = 0.9, .nesterov = true, .weight_decay = 0.01}}) {
    const auto trained = [&](bool compiles) {
      const Rng rng(0);
      std::vector weights{rng.normal({37}), rng.normal({40'001})};
      nn::Sgd sgd(weights, options);
      const auto step = [&] { sgd.minimize(sum(square(weights[0])) + sum(sin(weights[1]))); };
      const auto compiled = compile(step);
      for (int i = 0; i < 2; ++i) compiles ? compiled() : step();
      return weights;
    };
    const std::vector<Tensor> by_kernel = trained(true);
    const detail::PrimitivesOnly decomposes;
    CHECK(identical(by_kernel, trained(false)));
  }
}

}  // namespace
}  // namespace tachy::testing
