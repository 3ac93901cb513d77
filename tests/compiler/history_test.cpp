// Eager code frees the autodiff graphs of earlier training steps, unless a gradient still needs them.

#include <atomic>
#include <thread>

#include <tachy/nn/layers.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// The bytes that each call of `step` leaves behind, once the first few are over.
int64_t growth_per_call(const std::function<void()>& step) {
  constexpr int kCalls = 60;
  for (int i = 0; i < 10; ++i) step();
  const int64_t before = heap_bytes();
  for (int i = 0; i < kCalls; ++i) step();
  return (heap_bytes() - before) / kCalls;
}

TEST_CASE("a running total or a list of losses does not keep the steps' histories") {
  const Rng rng(0);
  const nn::Mlp net({8, 32, 32}, nn::Activation::tanh, rng);
  const nn::Linear frozen(32, 32, rng);
  nn::Adam adam(net.parameters());
  const Tensor y = rng.normal({64, 32});
  const Tensor teacher = 0.1 * rng.normal({32, 32});
  const nn::Sgd trained_the_teacher({teacher});
  const auto new_loss = [&] { return nn::mse_loss(frozen(net(rng.normal({64, 8}))), y); };
  Tensor total = zeros({});
  double expected = 0;
  const auto add = [&](const Tensor& loss) {
    total = total + loss;
    expected += loss.item<double>();
  };
  constexpr int kFlat = 300;  // one step's graph takes 100,000 bytes

  CHECK(growth_per_call([&] {
          const Tensor loss = new_loss();
          adam.minimize(loss);
          add(loss);
        }) < kFlat);
  CHECK(growth_per_call([&] {
          const Tensor loss = new_loss();
          add(loss);
          const std::vector<Tensor> gradients = grad(loss, net.parameters());
          add(nn::global_norm(gradients));
          adam.step(gradients);
        }) < kFlat);
  total = full({}, total.item<double>());
  CHECK(growth_per_call([&] {
          const Tensor loss = new_loss();
          adam.minimize(loss);
          add(detach(loss));
        }) < kFlat);
  const auto compiled_step = compile([&] {
    Tensor loss = new_loss();
    adam.minimize(loss);
    return loss;
  });
  total = full({}, total.item<double>());
  CHECK(growth_per_call([&] { add(compiled_step()); }) < kFlat);
  CHECK(growth_per_call([&] {
          compiled_step();
          add(new_loss());
        }) < kFlat);
  total = full({}, total.item<double>());  // the last loss could still train `net`
  const Tensor plain = 0.1 * rng.normal({32, 32});
  CHECK(growth_per_call([&] {
          const Tensor loss = mean(square(matmul(y, plain)));
          plain.assign(plain - 0.01 * grad(loss, plain));
          add(loss);
        }) < kFlat);
  const nn::Linear searched(32, 32, rng);
  CHECK(growth_per_call([&] {
          searched.weight().assign(0.1 * rng.normal({32, 32}));
          add(mean(square(searched(y))));
        }) < kFlat);
  CHECK(growth_per_call([&] {  // against an input that is written later than any weight, and used only once
          const Tensor x = rng.normal({64, 8});
          x.assign(x + 0.1 * grad(sum(net(x)), x));
          const Tensor loss = nn::mse_loss(net(x), y);
          adam.minimize(loss);
          add(loss);
        }) < kFlat);
  CHECK(growth_per_call([&] {  // beside a teacher that was trained earlier
          const Tensor loss = nn::mse_loss(net(slice(y, 1, 0, 8)), matmul(y, teacher));
          adam.minimize(loss);
          add(loss);
        }) < kFlat);
  total = full({}, total.item<double>());
  CHECK(growth_per_call([&] {  // an accuracy
          const Tensor prediction = net(rng.normal({64, 8}));
          adam.minimize(nn::mse_loss(prediction, y));
          add(mean((argmax(prediction) == argmax(y)).to(DType::float32)));
        }) < kFlat);
  check_close(total, {expected}, 1e-5);

  std::vector<Tensor> losses;
  CHECK(growth_per_call([&] { adam.minimize(losses.emplace_back(new_loss())); }) < 3000);
}

TEST_CASE("a released history is a constant to other weights, and an error to its own") {
  const Tensor first = full({}, 2);
  const Tensor second = full({}, 3);
  const Tensor data = full({}, 5);
  nn::Sgd sgd({first});
  const nn::Sgd makes_it_a_parameter({second});
  first.assign(2);
  const Tensor old = 2 * (first + data);
  const Tensor old_product = old * second;
  Tensor total = old_product;
  for (int step = 0; step < 4; ++step) {
    const Tensor loss = square(first);
    sgd.minimize(loss);
    total = total + loss;
  }
  check_close(grad(old * second, second), {14});
  check_close(grad(square(old), old), {28});
  const Tensor fresh = ones({});
  check_close(grad(old_product * fresh, fresh), {42});
  CHECK_ERROR(grad(old * first, first), "overwritten");
  CHECK_ERROR(grad(old, data), "overwritten");
  check_close(grad(old_product, second), {14});
  check_close(grad(total, second), {14});

  const auto slope = compile([&](Tensor x) { return grad(x * second, second); });
  check_close(slope(old), {14});
  CHECK_ERROR(slope(old_product), "gradients stop at arguments");
}

TEST_CASE("a view of a weight that is made once stays differentiable over any number of steps") {
  const Tensor weight = ones({2, 1});
  nn::Sgd sgd({weight}, {.learning_rate = 0.25});
  weight.assign(1);
  const Tensor tied = transpose(weight);
  Tensor total = zeros({});
  for (int step = 0; step < 5; ++step) {
    const Tensor loss = sum(square(tied));
    sgd.minimize(loss);
    total = total + loss;
  }
  check_close(weight, {1.0 / 32, 1.0 / 32});
}

TEST_CASE("a loss may gather detached values over many steps of the weights that made them") {
  const Tensor fast = ones({});
  const Tensor slow = ones({});
  nn::Sgd sgd({fast}, {.learning_rate = 0.25});
  const nn::Sgd makes_it_a_parameter({slow});
  Tensor gathered = zeros({});
  Tensor total = zeros({});
  for (int step = 0; step < 5; ++step) {
    gathered = gathered + slow * (2 * detach(clone(fast)));
    const Tensor loss = square(fast);
    sgd.minimize(loss);
    total = total + loss;
  }
  check_close(grad(gathered, slow), {2 + 1 + 0.5 + 0.25 + 0.125});
}

TEST_CASE("a loss may be summed over many updates of a teacher, a critic or a perturbation") {
  const Rng rng(0);
  const nn::Mlp student({4, 32, 32}, nn::Activation::tanh, rng);
  const nn::Mlp other({4, 32, 32}, nn::Activation::tanh, rng);
  const Tensor x = rng.normal({16, 4});
  const Tensor perturbation = zeros({16, 4});
  nn::Sgd for_student(student.parameters(), {.learning_rate = 0.01});
  nn::Sgd for_other(other.parameters(), {.learning_rate = 0.01});
  std::function<Tensor()> next_loss;
  SUBCASE("teacher") {
    next_loss = [&] {
      nn::polyak_update(other.parameters(), student.parameters(), 0.01);
      return nn::mse_loss(student(x), other(x));
    };
  }
  SUBCASE("critic") {
    next_loss = [&] {
      const Tensor value = other(x);
      for_other.minimize(mean(square(value)));
      return mean(student(x) * value);
    };
  }
  SUBCASE("perturbation") {
    next_loss = [&] {
      Tensor loss = mean(square(student(x + perturbation)));
      perturbation.assign(perturbation + 0.01 * sign(grad(loss, perturbation)));
      return loss;
    };
  }
  Tensor total = zeros({});
  const auto step = [&] {
    Tensor summed = zeros({});
    for (int i = 0; i < 4; ++i) summed = summed + next_loss();
    const std::vector<Tensor> gradients = grad(summed, student.parameters());
    REQUIRE(nn::global_norm(gradients).item<float>() > 0);
    for_student.step(gradients);
    total = total + summed;
  };
  CHECK(growth_per_call(step) < 1500);  // one step's graph would take far more bytes
}

TEST_CASE("a plain tensor may scale the detached losses of many steps") {
  const Tensor weight = ones({});
  const Tensor scale = ones({});
  nn::Sgd sgd({weight}, {.learning_rate = 0.25});
  Tensor total = zeros({});
  for (int step = 0; step < 6; ++step) {
    const Tensor loss = square(weight);
    sgd.minimize(loss);
    total = total + scale * detach(loss);
  }
  check_close(grad(total, scale), {1365.0 / 1024});
}

TEST_CASE("a thread may differentiate a history that another thread is releasing") {
  const Tensor encoder = ones({4});
  const Tensor probe = ones({4});
  nn::Sgd sgd({encoder}, {.learning_rate = 0});
  const nn::Sgd makes_it_a_parameter({probe});
  for (int round = 0; round < 20; ++round) {
    sgd.minimize(sum(encoder));
    Tensor features = encoder;
    for (int i = 0; i < 200; ++i) features = features * 1.0;
    std::atomic<bool> is_over = false;
    std::atomic<int> right = 0;
    int asked = 0;
    std::thread reader([&] {
      for (; !is_over; ++asked)
        right += sum(grad(sum(features * detach(probe) + probe), probe)).item<float>() == 4;
    });
    std::vector<Tensor> losses;
    for (int step = 0; step < 8; ++step) sgd.minimize(losses.emplace_back(sum(encoder)));
    is_over = true;
    reader.join();
    CHECK(right == asked);
  }
}

TEST_CASE("one loss serves several optimisers in turn") {
  const Tensor a = ones({2});
  const Tensor b = ones({2});
  nn::Sgd for_a({a}, {.learning_rate = 0.25});
  nn::Sgd for_b({b}, {.learning_rate = 0.25});
  Tensor total = zeros({});
  for (int step = 0; step < 4; ++step) {
    const Tensor loss = sum(square(a)) + sum(square(b));
    for_a.minimize(loss);
    a.assign(clamp(a, -1, 1));
    for (const int i : {0, 1}) a[i].assign(a[i]);
    total = total + loss;
    for_b.minimize(loss);
  }
  check_close(concatenate({a, b}), full({4}, 1.0 / 16));
}

}  // namespace
}  // namespace tachy::testing
