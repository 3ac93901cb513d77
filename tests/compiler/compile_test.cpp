#include <tachy/nn/layers.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("the first call takes effect once, like every later one") {
  const Tensor count = zeros({});
  int recordings = 0;
  const auto add = compile([&](Tensor x) {
    ++recordings;
    count.assign(count + sum(x));
  });
  for (int call = 1; call <= 3; ++call) {
    add(ones({1}));
    check_close(count, {1.0 * call});
  }
  CHECK(recordings == 1);
  add(ones({2}));
  add(ones({2}, DType::float64));
  add(slice(ones({4}), 0, 0, 4, 2));
  add(slice(ones({4}), 0, 2));
  CHECK(recordings == 4);
  check_close(count, {11});
}

TEST_CASE("results stay valid after later calls") {
  const Tensor weight = zeros({});
  const auto function = compile([&](Tensor x) { return std::tuple(x + 1, x, weight); });
  std::vector<Tensor> kept;
  for (int call = 0; call < 5; ++call) {
    weight.assign(call);
    const auto [sum, same, old_weight] = function(full({1}, call));
    kept.push_back(stack({sum[0], same[0], old_weight}));
    kept.push_back(sum[0]);  // only a view
  }
  for (int call = 0; call < 5; ++call) {
    check_close(kept[2 * call], {call + 1.0, 1.0 * call, 1.0 * call});
    check_close(kept[2 * call + 1], {call + 1.0});
  }
}

TEST_CASE("a result can be fed back, and an argument written to") {
  const auto twice = compile([](Tensor x) { return concatenate({slice(x, 0, 1), 2 * slice(x, 0, 0, 1)}); });
  Tensor x = Tensor::from({1, 3});
  for (int call = 0; call < 4; ++call) x = twice(x);
  check_close(x, {4, 12});
  compile([](Tensor y) { y[1].assign(0); })(x);
  check_close(x, {4, 0});
}

TEST_CASE("a replayed training step allocates nothing") {
  const Rng rng(0);
  const nn::Mlp net({8, 256, 256, 1}, nn::Activation::relu, rng);
  nn::Adam adam(net.parameters());
  const auto step = compile([&](Tensor x, Tensor y) {
    Tensor loss = nn::mse_loss(net(x + rng.normal(x.shape())), y);
    adam.step(nn::clip_by_norm(grad(loss, net.parameters()), 1));
    return loss;
  });
  const Tensor x = rng.normal({64, 8});
  const Tensor y = rng.normal({64, 1});
  Tensor loss;
  const auto train = [&] {
    for (int i = 0; i < 3; ++i) {
      loss = step(x, y);
      adam.set_learning_rate(1e-4 * loss.item<float>());
    }
  };
  CHECK(allocations_in(train) > 0);
  CHECK(allocations_in(train) == 0);
}

TEST_CASE("a program follows the learning rate, loaded weights, the mode and a change of type") {
  const Rng rng(0);
  const nn::Linear layer(2, 1, rng, {.bias = false});
  const nn::Dropout dropout(0.5, rng);
  nn::Sgd sgd(layer.parameters(), {.learning_rate = 1});
  const auto step = compile([&] { sgd.minimize(sum(layer.weight())); });
  const auto forward = compile([&](Tensor x) { return dropout(layer(x)); });
  step();
  layer.load_state({{"weight", full({1, 2}, 5)}});
  sgd.set_learning_rate(2);
  step();
  check_close(layer.weight(), {3, 3});

  const Tensor x = ones({100, 2});
  check_close(stack({min(forward(x)), max(forward(x))}), {0, 12});
  CHECK(!identical(forward(x), forward(x)));
  dropout.eval();
  check_close(forward(x), full({100, 1}, 6));
  layer.to(DType::float64);
  CHECK(forward(x).dtype() == DType::float64);
  CHECK_ERROR(step(), "make the optimiser after");
}

TEST_CASE("a Switch that the function sets is set by a replay too") {
  const Switch odd;
  const auto next = compile([&] {
    odd.set(!odd.on());
    return full({}, odd.on() ? 1 : 0);
  });
  check_close(stack({next(), next(), next(), next(), next()}), {1, 0, 1, 0, 1});
}

TEST_CASE("a constant made inside starts afresh on each call") {
  const auto function = compile([] {
    Tensor x = Tensor::from({1, 2});
    x[0].assign(x[0] + 1);
    return x;
  });
  function();
  check_close(function(), {2, 2});
}

TEST_CASE("what a replay could not repeat is refused") {
  const Tensor x = ones({});
  CHECK_ERROR(compile([&] { return x * x.item<float>(); })(), "item: the host cannot touch");
  CHECK_ERROR(compile([&] { nn::Adam({x}).minimize(x); })(), "outside compile()");
  nn::Adam adam({ones({})});
  CHECK_ERROR(compile([&] { adam.set_learning_rate(0.1); })(), "frozen");

  Tensor kept = x;
  CHECK_ERROR(compile([&] { kept = kept - 1; })(), "kept outside");
  CHECK_ERROR(kept + 1, "kept outside");

  CHECK_ERROR(compile([&](Tensor y) { x.assign(y + 1); })(x), "shares memory");
  check_close(x + 1, {2});
}

TEST_CASE("a gradient never stops silently at the edge of a program") {
  const Tensor weight = ones({});
  CHECK_ERROR(grad(2 * compile([&] { return square(weight); })(), weight), "result of a compiled function");
  const Tensor outside = square(weight);
  CHECK_ERROR(compile([&](Tensor y) { return grad(2 * y, weight); })(outside), "gradients stop at arguments");
  CHECK_ERROR(compile([&] { return grad(2 * outside, weight); })(), "ran outside the function");

  CHECK_ERROR(compile([&](Tensor w) { return grad(2 * weight, w); })(weight), "also reaches that tensor");
  const auto slope = compile([](Tensor y, Tensor x) { return grad(y * x, x); });
  check_close(slope(full({}, 3), weight), {3});
  CHECK_ERROR(slope(outside, weight), "gradients stop at arguments");  // on a replay too
  CHECK_ERROR(slope(weight, weight), "gradients stop at arguments");
  const auto second_half = compile([&](Tensor y) { return grad(y * weight, weight); });
  CHECK_ERROR(second_half(compile([&] { return square(weight); })()), "gradients stop at arguments");
  const auto twice = compile([](Tensor y) { return 2 * y; });
  CHECK_ERROR(second_half(twice(compile([&] { return square(weight); })())), "gradients stop at arguments");
  const nn::Adam makes_it_a_parameter({weight});
  CHECK_ERROR(second_half(twice(weight)), "gradients stop at arguments");
  check_close(second_half(twice(ones({}))), {2});
  check_close(second_half(compile([] { return full({}, 5); })()), {5});

  const auto inner = compile([](Tensor y) { return square(y); });
  check_close(compile([&](Tensor y) { return grad(inner(y), y); })(full({}, 3)), {6});
}

TEST_CASE("a replay's writes spoil older histories") {
  const Tensor x = ones({});
  const auto bump = compile([&] { x.assign(x + 1); });
  bump();
  const Tensor y = square(x);
  bump();
  CHECK_ERROR(grad(y, x), "overwritten");
}

TEST_CASE("checking finds a captured number or handle that has changed") {
  double scale = 2;
  Tensor offset = zeros({});
  const auto function = compile([&](Tensor x) { return scale * x + offset; }, {.check = true});
  function(ones({}));
  check_close(function(full({}, 2)), {4});
  scale = 3;
  CHECK_ERROR(function(ones({})), "fill 2");
  CHECK_ERROR(function(ones({})), "fill 3");
  scale = 2;
  offset = ones({});
  CHECK_ERROR(function(ones({})), "now uses another tensor");
}

TEST_CASE("a function still works after a call has thrown") {
  const auto pick = compile([](Tensor index) { return take(arange(3), index); });
  CHECK_ERROR(pick(full({}, 3, DType::int64)), "out of range");
  CHECK_ERROR(pick(Tensor()), "undefined");
  check_close(pick(full({}, 2, DType::int64)), {2});
}

TEST_CASE("a profile has each op's arithmetic and time") {
  const auto function = compile([](Tensor x) { return sum(matmul(x, x)); }, {.profile = true});
  CHECK_ERROR(function.profile(), "no program");
  function(ones({32, 32}));
  const std::vector<OpProfile> profile = function.profile();
  REQUIRE(profile.size() == 2);
  CHECK(profile[0].flops == 2 * 32 * 32 * 32);
  CHECK(profile[0].seconds > 0);
  check_mentions(to_string(profile), "matmul(a0[32, 32], a0[32, 32]) by tiles");
}

TEST_CASE("the programs of one function share an arena, and its results stay their own") {
  const auto function = [](const Tensor& x) { return matmul(tanh(matmul(x, transpose(x))), x); };
  const auto compiled = compile(function);
  std::vector<std::pair<Tensor, Tensor>> results;
  for (const int64_t rows : {20, 7, 30, 20, 7}) {
    const Tensor x = Rng(results.size()).normal({rows, 4});
    results.emplace_back(compiled(x), function(x));
  }
  for (const auto& [actual, expected] : results) CHECK(identical(actual, expected));
}

}  // namespace
}  // namespace tachy::testing
