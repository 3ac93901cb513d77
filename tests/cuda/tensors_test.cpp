#include <cmath>
#include <thread>

#include "cuda/gpu.h"
#include "support/files.h"

namespace tachy::testing {
namespace {

constexpr DType kTypes[] = {DType::boolean,  DType::uint8,   DType::int64,
                            DType::bfloat16, DType::float32, DType::float64};

void check_same(const Tensor& x, const std::function<Tensor(const Tensor&)>& op, double tolerance = 0) {
  const Tensor actual = op(x.to(kGpu));
  CHECK(actual.device() == kGpu);
  CHECK(actual.dtype() == op(x).dtype());
  check_close(actual, op(x), tolerance);
}

TEST_CASE("every type converts to every other as on the CPU") {
  const Tensor x = Tensor::from(
      {0, -0.0, 1, -1.5, 2.5, 255.9, 300, 1.00390625, 1e10, -1e30, INFINITY, NAN, 0.1}, {13}, DType::float64);
  for (const DType from : kTypes) {
    for (const DType to : kTypes)
      CHECK_MESSAGE(identical(x.to(from).to(kGpu).to(to), x.to(from).to(to)), from, " to ", to);
    CHECK(identical(full({5}, 3.7, from, kGpu), full({5}, 3.7, from)));
    CHECK(identical(arange(9, from, kGpu), arange(9, from)));
    CHECK(identical(take(x.to(from).to(kGpu), Tensor::from(std::vector{3, 12})),
                    take(x.to(from), Tensor::from(std::vector{3, 12}))));
  }
}

TEST_CASE("integers keep all their bits, and wrap around") {
  const Tensor x = Tensor::from(std::vector<int64_t>{INT64_MAX, INT64_MIN, (int64_t{1} << 53) + 1, -7, 0});
  const auto ops = [](const Tensor& y) {
    return std::vector{y + 1,      y * y,         abs(y),
                       sum(y),     max(y),        cumsum(y),
                       argmin(y),  y < INT64_MAX, y.to(DType::uint8) + 200,
                       any(y == 0)};
  };
  CHECK(identical(ops(x.to(kGpu)), ops(x)));
}

TEST_CASE("a NaN at any position passes through, and extremes saturate") {
  for (const int64_t length : {1, 3, 4, 33, 65}) {
    const Tensor x = where(eye(length, DType::boolean), NAN, linspace(-2, 2, length));
    check_same(x, [](const Tensor& y) {
      return stack({relu(y), clamp(y, -1, 1), maximum(y, 0), minimum(0, y)});
    });
    check_same(x, [](const Tensor& y) {
      return stack({max(y, 1), min(y, 0), argmax(y).to(y.dtype()), argmin(y, 0).to(y.dtype())});
    });
    check_same(reshape(x, {1, 1, length, length}), [](const Tensor& y) { return max_pool2d(y, 1); });
  }
  check_close(sigmoid(Tensor::from({89, -200}).to(kGpu)), {1, 0});
  check_close(tanh(Tensor::from({100, -100}).to(kGpu)), {1, -1});
  const Tensor logits = Tensor::from({0, 0, -INFINITY}).to(kGpu);
  const Tensor entropy = nn::Categorical(logits).entropy();
  check_close(entropy, {0.693147});
  check_close(grad(entropy, logits), {0, 0, 0});
}

TEST_CASE("the fused softmax ops have second derivatives") {
  const auto curvature = [](const Tensor& x) {
    const Tensor loss = nn::cross_entropy(x, Tensor::from(std::vector{1, 4, 0})) +
                        sum(square(softmax(x, 0)) * log_softmax(x));
    return grad(sum(square(grad(loss, x))), x);
  };
  check_same(Rng(0).normal({3, 5}, DType::float64), curvature, 1e-12);
}

TEST_CASE("a bad index is reported at the next read, and the GPU goes on") {
  const Tensor x = ones({2, 3}, DType::float32, kGpu);
  const Tensor index = Tensor::from({0, 7}, {2, 1}, DType::int64).to(kGpu);
  CHECK_ERROR(gather(x, 1, index).to_vector<float>(),
              "gather: index 7 is out of range for an axis of size 3");
  CHECK_ERROR(take(x, -index).to_vector<float>(), "take: index -7");
  CHECK_ERROR(scatter_add(x, 1, index, index).to_vector<float>(), "scatter_add: index 7");
  CHECK_ERROR(one_hot(index, 3).to_vector<float>(), "one_hot: index 7");
  CHECK_ERROR(nn::cross_entropy(x, flatten(index)).item<float>(), "cross_entropy: index 7");
  CHECK_ERROR(Rng(0, kGpu).integers({2}, 0).to_vector<int>(), "at least 1, not 0");
  CHECK(sum(x).item<float>() == 6);
}

TEST_CASE("a deterministic scatter_add adds a long line in order, in float64") {
  const Arithmetic arithmetic(Precision::fp32, true);
  const Tensor index = Rng(0).integers({2000}, 3);
  const Tensor x = Rng(1).normal({2000});
  const Tensor exact = scatter_add(zeros({3}, DType::float64), 0, index, x);
  CHECK(identical(scatter_add(zeros({3}), 0, index, x.to(kGpu)), exact.to(DType::float32)));
}

TEST_CASE("long sums at one index, and over a large window, do not drift") {
  constexpr int64_t kCount = 100'000;
  const Tensor index = zeros({kCount}, DType::int64, kGpu);
  const Tensor tenths = full({kCount}, 0.1, DType::float32, kGpu);
  const Tensor table = ones({2}, DType::float32, kGpu);
  for (const bool deterministic : {false, true}) {
    const Arithmetic arithmetic(Precision::fp32, deterministic);
    check_close(scatter_add(table, 0, index, tenths), {10'001, 1});
    check_close(grad(sum(take(table, index) * tenths), table), {10'000, 0});
  }
  check_close(avg_pool2d(reshape(tenths, {1, 1, 250, 400}), {250, 400}), {0.1});
}

TEST_CASE("put() writes what it writes on the CPU") {
  const Tensor index = Tensor::from({2, 0, 2, 1}, {4}, DType::int64);
  for (const DType dtype : {DType::uint8, DType::bfloat16, DType::float32, DType::int64}) {
    for (const int axis : {0, 1, 2}) {
      const auto written = [&](Device device) {
        Tensor x = reshape(arange(60, dtype, device), {3, 4, 5});
        put(transpose(x), index, take(transpose(x), 2 - index, axis) + 100, axis);
        put(x[1], index[1], 7);
        return x;
      };
      CHECK(identical(written(kGpu), written(Device())));
      CHECK(identical(compile([&] { return written(kGpu); })(), written(Device())));
    }
  }
  const Tensor x = ones({2}, DType::float32, kGpu);
  put(x, index, 0);
  CHECK_ERROR(x.to_vector<float>(), "put: index 2");
}

TEST_CASE("transfers larger than the pinned ring arrive whole, and the host's copy is free at once") {
  std::vector<float> values(5'000'003);
  for (size_t i = 0; i < values.size(); i += 1001) values[i] = static_cast<float>(i);
  const std::vector<float> original = values;
  const Tensor x = zeros({std::ssize(values)}, DType::float32, kGpu);
  x.copy_from(values);
  values.assign(values.size(), -1);
  CHECK((x.to_vector<float>() == original));
}

TEST_CASE("a CPU tensor that meets a GPU's joins it, with its gradient") {
  const Tensor weight = Tensor::from({1, 2});
  const Tensor x = Tensor::from({3, 4}).to(kGpu);
  const Tensor y = sum(weight * x + arange(2));
  CHECK(y.device() == kGpu);
  CHECK(y.item<float>() == 12);
  CHECK(identical(grad(y, weight), x));
  CHECK(grad(y, weight).device() == Device());
  weight.assign(x);
  check_close(weight, {3, 4});
}

TEST_CASE("a module follows its Rng to the GPU, and is saved and moved back from there") {
  struct Net : nn::Module {
    explicit Net(const Rng& rng)
        : norm(add_module("norm", nn::LayerNorm(3))), linear(add_module("linear", nn::Linear(3, 2, rng))) {}
    nn::LayerNorm norm;
    nn::Linear linear;
  };
  const Net net(Rng(0, kGpu));
  for (const Tensor& parameter : net.parameters()) CHECK(parameter.device() == kGpu);
  const Scratch folder;
  save_safetensors(folder / "net", {net.state()});
  CHECK(identical(load_safetensors(folder / "net").tensors, net.state()));
  const auto forward = compile([&](const Tensor& x) { return net.linear(net.norm(x)); });
  const Tensor x = Rng(1).normal({4, 3});
  const Tensor on_gpu = forward(x.to(kGpu));
  net.to(Device());
  check_close(forward(x), on_gpu, 1e-5);
  check_mentions(to_string(on_gpu), "cuda:0");
}

TEST_CASE("two agents on two threads give the bits that each gives alone") {
  const auto trained = [](uint64_t seed) {
    rl::Sac sac(rl::make_env("Pendulum-v1"),
                {.buffer_size = 50, .learning_starts = 5, .batch_size = 4, .net_arch = {8}}, seed, kGpu);
    sac.learn(12);
    return snapshot(sac.state());
  };
  NamedTensors beside;
  std::thread other([&] { beside = trained(1); });
  const NamedTensors own = trained(0);
  other.join();
  CHECK(identical(own, trained(0)));
  CHECK(identical(beside, trained(1)));
}

}  // namespace
}  // namespace tachy::testing
