// Values at the edges of what a type can hold. The file is also part of the GPU's tests, and then runs there.

#include <cmath>
#include <limits>

#include <tachy/core/cuda.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/random_stream.h>
#include <tachy/nn/distributions.h>
#include <tachy/nn/image_layers.h>
#include <tachy/nn/layers.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace extremes {
namespace {

using Values = std::vector<double>;
constexpr double kInf = std::numeric_limits<double>::infinity();

Device device() { return cuda_status().devices.empty() ? Device() : Device{Device::Kind::cuda, 0}; }

Tensor reals(const Values& values, DType dtype = DType::float32) {
  return detach(Tensor::from(values).to(dtype).to(device()));
}

Tensor whole(const std::vector<int64_t>& values) { return Tensor::from(values).to(device()); }

/// Compares ratios, so that it also tells small values apart.
void check_ratio(const Tensor& actual, const Values& expected, double tolerance = 1e-6) {
  Values ratios = actual.to_vector<double>();
  REQUIRE(ratios.size() == expected.size());
  for (size_t i = 0; i < ratios.size(); ++i) ratios[i] /= expected[i];
  check_close(Tensor::from(ratios), Values(ratios.size(), 1), tolerance);
}

/// The standardised values, and the gradient of the sum of those times `weights`.
struct Standardized {
  Standardized(const Values& x, const Values& weights, long double epsilon) {
    const auto average = [&](const auto& term) {
      long double total = 0;
      for (size_t i = 0; i < x.size(); ++i) total += term(i);
      return total / x.size();
    };
    const long double centre = x[0] + average([&](size_t i) { return x[i] - x[0]; });
    const long double root =
        std::sqrt(average([&](size_t i) { return (x[i] - centre) * (x[i] - centre); }) + epsilon);
    for (const double each : x) values.push_back(static_cast<double>((each - centre) / root));
    const long double shift = average([&](size_t i) { return weights[i]; });
    const long double slope = average([&](size_t i) { return weights[i] * values[i]; });
    for (size_t i = 0; i < x.size(); ++i)
      unit_gradient.push_back(static_cast<double>(weights[i] - shift - values[i] * slope));
    deviation = static_cast<double>(root);
  }

  Values values;
  /// The gradient times the standard deviation.
  Values unit_gradient;
  double deviation;
};

/// Layer norm and batch norm of centre + spread * noise, eager and compiled, against long double loops.
void check_norms(double centre, double spread, double epsilon = 1e-5, DType dtype = DType::float32) {
  constexpr int64_t kSize = 771;
  INFO(centre, " +- ", spread, " with epsilon ", epsilon, " in ", to_string(dtype));
  const Tensor x =
      reals((centre + spread * Rng(1).normal({kSize}, DType::float64)).to_vector<double>(), dtype);
  const Tensor weights = reals(Rng(2).normal({kSize}).to_vector<double>(), dtype);
  const Standardized exact(x.to_vector<double>(), weights.to_vector<double>(), epsilon);
  nn::LayerNorm layer(kSize, epsilon);
  nn::BatchNorm batch(1, epsilon);
  for (nn::Module* module : std::array<nn::Module*, 2>{&layer, &batch}) {
    INFO((module == &layer ? "layer norm" : "batch norm"));
    module->to(device());
    module->to(dtype);
    const auto function = [&](const Tensor& input) {
      const Tensor y = module == &layer ? layer(input) : flatten(batch(unsqueeze(input, 1)));
      return std::vector{y, grad(sum(y * weights), input)};
    };
    const double tolerance = dtype == DType::bfloat16 ? 2e-2 : dtype == DType::float32 ? 1e-5 : 1e-11;
    for (const std::vector<Tensor>& found : {function(x), compile(function)(x)}) {
      check_close(found[0], exact.values, tolerance);
      check_close(found[1].to(DType::float64) * exact.deviation, exact.unit_gradient, tolerance);
    }
  }
}

TEST_CASE("extremes: a large mean does not cancel in a norm") {
  on_each_instruction_set([] {
    for (const double centre : {1000.1, 100000.1, -3e30}) check_norms(centre, 0);
    check_norms(100000.1, 0.01);
    check_norms(1e7, 1);
  });
  check_norms(1e15 + 0.125, 0, 1e-5, DType::float64);
  check_norms(1000, 3, 1e-5, DType::bfloat16);
  check_ratio(variance(reals({256, 258}, DType::bfloat16)), {2});

  Values outlier = Rng(3).normal({1 << 16}).to_vector<double>();
  outlier[0] = 3000;
  nn::BatchNorm batch(1);
  batch.to(device());
  const Tensor x = reals(outlier);
  check_close(flatten(batch(unsqueeze(x, 1))), Standardized(x.to_vector<double>(), outlier, 1e-5).values,
              1e-4);
}

TEST_CASE("extremes: integers stay exact") {
  using Integers = std::vector<int64_t>;
  constexpr int64_t kOdd = (1 << 24) + 1;
  constexpr int64_t kHuge = (int64_t{1} << 53) + 1;
  const auto read = [](const Tensor& x) { return x.to_vector<int64_t>(); };
  CHECK(read(pow(whole({4097, -3}), 2)) == Integers{16785409, 9});
  CHECK(read(pow(whole({3, -1, 0}), whole({39, -3, 0}))) == Integers{4052555153018976267, -1, 1});
  CHECK(read(pow(7, whole({20}))) == Integers{79792266297612001});
  CHECK(read(pow(whole({255}).to(DType::uint8), 7)) == Integers{70110209207109375});
  check_close(pow(whole({2}), -2), {0.25});
  check_close(pow(2.0, whole({-1})), {0.5});
  CHECK_ERROR(read(pow(2, whole({3, -1}))), "negative power -1");
  CHECK_ERROR(read(compile([](Tensor x) { return pow(x, -x); })(whole({1, 2}))), "negative power -2");
  CHECK(read(compile([](Tensor x) { return pow(x, 3) + kOdd; })(whole({4097}))) == Integers{68786597890});
  CHECK(read(full({1}, kHuge, DType::int64, device())) == Integers{kHuge});
  CHECK(read(clamp(whole({kHuge, -5}), 0, kInf)) == Integers{kHuge, 0});

  CHECK(read(whole({kOdd - 1, kOdd}) > 16777216.5) == Integers{0, 1});
  CHECK(read(whole({kOdd - 1, kOdd}) == reals({0x1p24})) == Integers{1, 0});
  CHECK(read(whole({kHuge - 1, kHuge}) == 0x1p53) == Integers{1, 0});
  CHECK(read(reals({0x1p24}) < kOdd) == Integers{1});
  CHECK(read(reals({256}, DType::bfloat16) == 257) == Integers{0});

  const Tensor neighbours = whole({kOdd - 1, kOdd});
  check_close(mean(whole({kOdd, 1 - kOdd})), {0.5});
  check_close(variance(neighbours), {0.5});
  check_close(softmax(neighbours), {0.26894142, 0.73105858});
  check_close(nn::mse_loss(neighbours, neighbours + 1), {1});
  check_close(mean(full({259}, 1.5, DType::bfloat16, device())), {1.5}, 0);
}

TEST_CASE("extremes: lerp is exact at weights 0 and 1") {
  const auto check = [](DType dtype) {
    const Tensor from = reals({1e8, 1, 1e30, kInf, 1, -3e38}, dtype);
    const Tensor to = reals({1, 1e8, 1, 1, -kInf, 3e38}, dtype);
    CHECK(identical(lerp(from, to, 0), from));
    CHECK(identical(lerp(from, to, 1), to));
    check_close(slice(lerp(from, to, 0.5), 0, 3), {kInf, -kInf, 0}, 0);
    CHECK(identical(lerp(from, from, 0.3), from));
  };
  check(DType::float64);
  on_each_instruction_set([&] { check(DType::float32); });
}

TEST_CASE("extremes: squares may leave the range of their type") {
  const auto check = [](double unit, DType dtype) {
    INFO(unit);
    const Tensor x = reals({3 * unit, 4 * unit}, dtype);
    check_ratio(norm(x), {5 * unit});
    check_ratio(compile([](Tensor y) { return norm(y); })(x), {5 * unit});
    check_ratio(norm(broadcast_to(x, {100, 2}), 0), {30 * unit, 40 * unit});
    check_close(grad(norm(x), x), {0.6, 0.8});
    if (dtype == DType::float32) check_ratio(grad(norm(x) * unit, x), {0.6 * unit, 0.8 * unit});
    check_ratio(stddev(x), {std::sqrt(0.5) * unit});
    check_close(grad(stddev(x), x), {-std::sqrt(0.5), std::sqrt(0.5)});
    check_ratio(nn::global_norm({x[0], x[1]}), {5 * unit});
    const double limit = std::min(unit, 1.0);
    check_ratio(stack(nn::clip_by_norm({x[0], x[1]}, limit)), {0.6 * limit, 0.8 * limit});
  };
  for (const double unit : {1e20, 1e-25, 5e36}) check(unit, DType::float32);
  for (const double unit : {1e200, 1e-200}) check(unit, DType::float64);

  check_close(nn::LayerNorm(2)(reals({3e200, 4e200}, DType::float64)), {-1, 1});
  check_ratio(nn::clip_by_norm({reals({3e38, 3e38})}, 1e-3)[0], Values(2, 1e-3 * std::sqrt(0.5)));
  check_ratio(mean(reals(Values(40, 3e38))), {3e38});
  check_ratio(mean(reshape(reals(Values(40, 3e38)), {20, 2}), 0), {3e38, 3e38});
  const Tensor swings = flatten(broadcast_to(reals({1e19, -1e19}), {50, 2}));
  check_ratio(variance(swings, {}, false, 0), {1e38});
  check_ratio(nn::mse_loss(swings, zeros_like(swings)), {1e38});
  on_each_instruction_set([] {
    check_norms(0, 1e20);
    check_norms(1e33, 1e30);
    check_norms(0, 1e-24, 1e-55);
  });
}

TEST_CASE("extremes: Adam follows gradients of any size") {
  for (const auto& [unit, epsilon] : {std::pair{1e30, 1e-8}, {3e20, 1e-8}, {1e-25, 1e-40}, {1e-25, 0.0}}) {
    INFO(unit, " with epsilon ", epsilon);
    on_each_instruction_set([unit = unit, epsilon = epsilon] {
      const Tensor weight = reals({0, 0, 0});
      nn::Adam adam({weight}, {.learning_rate = 0.1, .beta2 = 0.5, .epsilon = epsilon});
      const auto step = compile([&](Tensor gradient) { adam.step({gradient}); });
      double expected = 0;
      double first = 0;
      double second = 0;
      for (int t = 1; t <= 20; ++t) {
        const double g = unit * std::sin(t);
        step(reals({g, std::sin(t), 0}));
        first = 0.9 * first + 0.1 * g;
        second = 0.5 * second + 0.5 * g * g;
        expected -= 0.1 * first / (1 - std::pow(0.9, t)) / std::sqrt(second / (1 - std::pow(0.5, t)));
      }
      check_close(weight, {expected, expected, 0}, 1e-5);
    });
  }
}

TEST_CASE("extremes: a tiny constant does not vanish") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const double epsilon : {1e-40, 1e-320, 0.0}) {
      const Tensor weight = reals({1}, dtype);
      nn::Adam({weight}, {.epsilon = epsilon}).step({zeros_like(weight)});
      check_close(weight, {1}, 0);
    }
  }
  check_norms(5, 0, 1e-50);
  check_norms(5, 0, 1e-50, DType::bfloat16);
  const Tensor constant = reshape(reals({5, 5}), {2, 1});
  check_close(batch_norm(constant, reals({1}), reals({0}), reals({0}), reals({1}), {true, 0.1, 1e-300}),
              {0, 0});
  check_ratio(reals({1e30}) * 1e-50, {1e-20});
  check_ratio(reals({1e30}) / 1e50, {1e-20});
  CHECK((reals({0}) < 1e-50).item<bool>());
  check_close(nn::clip_by_norm({reals({0, 0})}, 1e-50)[0], {0, 0});
  check_close(nn::Normal::with_log_stddev(reals({1}), reals({-200})).log_prob(reals({1})), {199.0810615});
}

TEST_CASE("extremes: a draw stays inside its bounds") {
  const Rng rng(0, device());
  const auto check = [&](double low, double high, DType dtype) {
    INFO(low, " to ", high, " in ", to_string(dtype));
    const Values draws = rng.uniform({4000}, low, high, dtype).to_vector<double>();
    const auto [least, most] = std::ranges::minmax(draws);
    CHECK(least >= low);
    CHECK(most < high);
    CHECK(most / 2 - least / 2 > (high / 2 - low / 2) / 2);
  };
  check(0, 4, DType::bfloat16);
  check(-4, 0, DType::bfloat16);
  check(0.7, 0.9, DType::bfloat16);
  check(1e6, 1e6 + 1, DType::float32);
  check(-3e38, 3e38, DType::float32);
  check(1e15, 1e15 + 1, DType::float64);
  check(-1e308, 1e308, DType::float64);
  check_close(rng.uniform({1}, 0.1, 0.1), {0.1});
  CHECK_ERROR(rng.uniform({1}, 1.001, 1.002, DType::bfloat16), "no bfloat16");
  CHECK_ERROR(rng.uniform({1}, 0, 1e39), "range of float32");

  RandomStream stream(0);
  int outside = 0;
  for (int i = 0; i < 100; ++i)
    outside +=
        stream.uniform(1e15, 1e15 + 1) < 1e15 + 1 && std::isfinite(stream.uniform(-1e308, 1e308)) ? 0 : 1;
  CHECK(outside == 0);
}

TEST_CASE("extremes: an infinite input gives the limit") {
  constexpr auto kNone = nn::Reduction::none;
  on_each_instruction_set([] {
    const Tensor ends = reals({kInf, -kInf, kInf, -kInf, NAN});
    const Tensor binary = nn::binary_cross_entropy_with_logits(ends, reals({1, 0, 0, 1, 0}), kNone);
    check_close(binary, {0, 0, kInf, kInf, NAN});
    check_close(grad(sum(binary), ends), {0, 0, 1, -1, NAN});
    for (const auto activation : {silu, gelu}) {
      check_close(activation(ends), {kInf, 0, kInf, 0, NAN});
      check_close(grad(sum(activation(ends)), ends), {1, 0, 1, 0, NAN});
    }
    check_close(leaky_relu(ends, 0), {kInf, 0, kInf, 0, NAN});

    const Tensor logits = reshape(reals({kInf, 0, kInf, 0, 0, -kInf}), {3, 2});
    const Tensor losses = nn::cross_entropy(logits, whole({0, 1, 0}), kNone);
    check_close(losses, {0, kInf, 0});
    check_close(grad(sum(losses), logits), {0, 0, 1, -1, 0, 0});
    check_close(nn::cross_entropy(logits, whole({0, 1, 1}), 1.0, kNone), {kInf, kInf, kInf});
    check_close(softmax(logits), {1, 0, 1, 0, 1, 0});
    check_close(nn::Categorical(logits).entropy(), {0, 0, 0});
    check_close(grad(sum(logsumexp(logits, 1)), logits), {1, 0, 1, 0, 1, 0});
  });
  const Tensor masked = reals({-kInf, -kInf});
  check_close(grad(exp(logsumexp(masked)), masked), {0, 0});
  check_close(softmax(masked), {NAN, NAN});
  check_close(nn::huber_loss(masked, zeros_like(masked), kInf), {kInf});

  const nn::Normal unit(reals({0}), reals({1}));
  const nn::Normal degenerate(reals({0, 0}), reals({0, kInf}));
  check_close(degenerate.log_prob(reals({1e-20, 1})), {-kInf, -kInf});
  check_close(nn::kl_divergence(unit, degenerate), {kInf, kInf});
  check_close(nn::kl_divergence(degenerate, unit), {kInf, kInf});
}

TEST_CASE("extremes: a step that would train nothing is refused") {
  const Tensor weight = reals({1});
  const Tensor unused = reals({1});
  const Tensor other = reals({2});
  nn::Sgd sgd({weight, unused}, {.learning_rate = 0.5});
  CHECK_ERROR(sgd.minimize(sum(other * detach(weight))), "none of the parameters");
  CHECK_ERROR(compile([&] { sgd.minimize(sum(other)); })(), "none of the parameters");
  CHECK_ERROR(sgd.step(grad(sum(other), sgd.parameters())), "none of the parameters");
  CHECK_ERROR(sgd.step(nn::clip_by_norm(grad(sum(other), sgd.parameters()), 1)), "none of the parameters");
  sgd.minimize(sum(0 * weight));
  sgd.minimize(sum(weight));
  const std::vector<Tensor> filled = grad(sum(other), sgd.parameters());
  filled[0].assign(1);
  sgd.step(filled);
  check_close(weight, {0});
}

}  // namespace
}  // namespace extremes
}  // namespace tachy::testing
