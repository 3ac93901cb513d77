#include <tachy/core/image_ops.h>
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
  for (int call = 1; call <= 100; ++call) {
    add(ones({1}));
    check_close(count, {1.0 * call});
  }
  CHECK(recordings == 7);  // on calls 1, 2, 4, ..., 64
  add(ones({2}));
  add(ones({2}, DType::float64));
  add(slice(ones({4}), 0, 0, 4, 2));
  CHECK(recordings == 10);
  add(ones({2}));
  add(slice(ones({4}), 0, 2));
  CHECK(recordings == 11);
  check_close(count, {110});
}

TEST_CASE("results stay valid after later calls") {
  const Tensor weight = zeros({});
  const auto function = compile([&](Tensor x) { return std::tuple(x + 1, x, weight); });
  std::vector<Tensor> kept;
  for (int call = 0; call < 5; ++call) {
    weight.assign(call);
    const auto [sum, same, old_weight] = function(full({1}, call));
    kept.push_back(stack({sum[0], same[0], old_weight}));
    kept.push_back(sum[0]);  // only a view of the result is kept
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
  for (int round = 0; round < 3; ++round) train();  // past the recheck on call 8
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

TEST_CASE("a gradient never stops silently at the boundary of a compiled function") {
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

TEST_CASE("a gradient through an argument is noticed at any distance") {
  const Tensor weight = ones({});
  const nn::Adam makes_it_a_parameter({weight});
  const auto far_from = [](Tensor x) {
    for (int i = 0; i < 1500; ++i) x = x + 1;
    return x;
  };
  const Tensor far = far_from(weight);
  const auto captured = compile([&](Tensor y) { return grad(y * weight, weight); });
  const auto passed = compile([](Tensor y, Tensor x) { return grad(y * x, x); });
  const auto twice = compile([](Tensor y) { return 2 * y; });
  CHECK_ERROR(captured(far), "gradients stop at arguments");
  CHECK_ERROR(captured(twice(far)), "gradients stop at arguments");
  CHECK_ERROR(captured(far_from(twice(weight))), "gradients stop at arguments");

  // An ancestry cached by one call must not hide the dependency from the next call.
  const Tensor data = ones({});
  const Tensor other = far_from(data);
  check_close(captured(other), {1501});
  check_close(passed(other, weight), {1501});
  CHECK_ERROR(captured(other + far), "gradients stop at arguments");
  CHECK_ERROR(passed(other + 1, data), "gradients stop at arguments");
  check_close(passed(far, data), {1501});
}

TEST_CASE("a replay's writes invalidate older histories") {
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

TEST_CASE("checking shows an option of an op that has changed") {
  double epsilon = 0.25;
  int64_t padding = 0;
  const auto function = compile(
      [&](Tensor x) {
        return layer_norm(avg_pool2d(x, 3, {.stride = 9, .padding = padding}), {}, {}, epsilon);
      },
      {.check = true});
  const Tensor x = ones({1, 1, 3, 3});
  function(x);
  epsilon = 0.5;
  for (const char* part : {"layer_norm epsilon=0.25", "layer_norm epsilon=0.5"})
    CHECK_ERROR(function(x), part);
  padding = 1;
  CHECK_ERROR(function(x), "now has other options");
}

TEST_CASE("a captured number, flag or handle that changes from the start is followed") {
  double rate = 0;
  bool flag = false;
  Tensor offset;
  const auto by_number = compile([&] { return full({}, rate); });
  const auto by_constant = compile([&] { return Tensor::from({rate}); });
  const auto by_flag = compile([&](Tensor x) { return flag ? -x : x; });
  const auto by_handle = compile([&] { return offset + 1; });
  for (const double value : {1, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5}) {
    rate = value;
    flag = value == 2 || value == 4;
    offset = full({}, value);
    check_close(by_number(), {value});
    check_close(by_constant(), {value});
    check_close(by_flag(ones({})), {flag ? -1.0 : 1.0});
    check_close(by_handle(), {value + 1});
  }
}

TEST_CASE("a captured number that earlier calls may have missed is an error, before any write") {
  const Tensor total = zeros({});
  const Switch odd;
  double rate = 1;
  const auto add = compile([&] {
    odd.set(!odd.on());
    total.assign(total + rate);
  });
  for (int call = 0; call < 10; ++call) add();  // five for each value of the Switch
  rate = 2;
  for (int call = 0; call < 4; ++call) add();
  const std::string message = error_of(add);
  for (const char* part : {"fill 1", "fill 2", "last 3 calls", "tensor or a Switch"})
    check_mentions(message, part);
  CHECK_ERROR(add(), "has changed");
  check_close(total, {14});
  CHECK(!odd.on());
}

TEST_CASE("a function still works after a call has thrown") {
  const auto pick = compile([](Tensor index) { return take(arange(3), index); });
  CHECK_ERROR(pick(full({}, 3, DType::int64)), "out of range");
  CHECK_ERROR(pick(Tensor()), "undefined");
  check_close(pick(full({}, 2, DType::int64)), {2});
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

TEST_CASE("hundreds of shapes in turn keep their programs, in one arena") {
  int recordings = 0;
  const auto function = compile([&](const Tensor& x) {
    ++recordings;
    return max(cumsum(broadcast_to(x, {x.size(0), 256})));
  });
  const auto all_shapes = [&] {
    for (int64_t rows = 1; rows <= 200; ++rows) check_close(function(full({rows, 1}, rows)), {256.0 * rows});
  };
  const int64_t before = heap_bytes();
  all_shapes();
  CHECK(heap_bytes() - before < 5'000'000);  // the last 64 arenas alone would take 11 MB
  all_shapes();
  recordings = 0;
  all_shapes();
  CHECK(recordings == 0);
}

TEST_CASE("large results and constants do not pile up with the shapes") {
  constexpr int64_t kMegabyte = 1 << 20;
  const int64_t before = heap_bytes();
  const auto wide = compile([](const Tensor& x) { return broadcast_to(sum(x), {kMegabyte / 2}); });
  for (int64_t size = 1; size <= 40; ++size) check_close(wide(ones({size}))[0], {1.0 * size});
  CHECK(heap_bytes() - before < 40 * kMegabyte);

  const std::vector<float> table(2 * kMegabyte, 1);
  const auto look_up = compile([&](const Tensor& index) { return sum(take(Tensor::from(table), index)); });
  for (int64_t size = 1; size <= 48; ++size) check_close(look_up(arange(size)), {1.0 * size});
  CHECK(heap_bytes() - before < 320 * kMegabyte);
  check_close(look_up(arange(1)), {1});
}

}  // namespace
}  // namespace tachy::testing
