// The GPU self-test. Each step draws its own inputs, and uniform draws are the same on every device.

#include <fmt/core.h>

#include <cstdlib>

#include <tachy/core/autodiff.h>
#include <tachy/core/cpu.h>
#include <tachy/core/detail/gpu_cache.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/core/detail/selected_algorithms.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/experiment/device/self_test.h>
#include <tachy/nn/losses.h>
#include <tachy/nn/optimizers.h>

namespace tachy::experiment::detail {
namespace {

using tachy::detail::cache_test_result;
using tachy::detail::cached_test_result;

constexpr const char* kFullCheck = "tachy check";

/// Uniform values from -`limit` to `limit`, which must be a power of two so that scaling is exact.
Tensor symmetric(const Rng& rng, const Shape& shape, double limit = 1, DType dtype = DType::float32) {
  return (rng.uniform(shape, dtype) - 0.5) * (2 * limit);
}

/// `results`, and then the gradients of `loss`.
std::vector<Tensor> with_gradients(std::vector<Tensor> results, const Tensor& loss,
                                   const std::vector<Tensor>& wrt) {
  for (const Tensor& gradient : grad(loss, wrt)) results.push_back(gradient);
  return results;
}

/// relu(x) squared. Its gradient depends on the ReLU's mask below zero and is small just above it, so an
/// element that rounding moves across zero changes little.
Tensor smooth_relu(const Tensor& x) {
  const Tensor y = relu(x);
  return y * detach(where(y > 0, y, 1));
}

std::vector<Tensor> elementwise_step(const Rng& rng, DType dtype) {
  const Tensor x = symmetric(rng, {3, 11}, 2, dtype);
  const Tensor y = rng.uniform({11}, dtype) + 0.5;
  const Tensor all =
      stack({x * y - x / y, exp(x) + expm1(-x), log(y) + log1p(square(x)), sqrt(y) * x + rsqrt(y),
             tanh(x) + atanh(x / 4), sin(x) * cos(y), sigmoid(x) + softplus(x), gelu(x) + silu(x),
             elu(x) + leaky_relu(x), pow(y, x), clamp(x, -1, 1) + abs(x), minimum(x, y) - maximum(x, -y),
             lerp(x, y, 0.25), where(x > y || !isfinite(x), floor(x), round(x) * sign(x))});
  return with_gradients({all, variance(x, 0)}, sum(all), {x, y});
}

std::vector<Tensor> reduction_step(const Rng& rng) {
  const Tensor x = symmetric(rng, {5, 300});
  const Tensor line = rng.uniform({5000});
  const Tensor pieces = concatenate({max(x, 1), min(x, 1), mean(x, 1), logsumexp(x, 1), sum(x, 0)});
  const Tensor softmaxes = softmax(x) * 100 + log_softmax(x, 0);
  return with_gradients({pieces, softmaxes, mean(line), argmax(x), argmin(x), cumsum(x), any(x > 0.99, 1),
                         rng.split().normal({33})},
                        sum(square(pieces)) + sum(softmaxes * x), {x});
}

std::vector<Tensor> indexing_step(const Rng& rng) {
  const Device device = rng.state().device();
  const Tensor table = symmetric(rng, {9, 8});
  const Tensor rows = take(table, rng.integers({40}, 9));
  const Tensor gathered = gather(slice(rows, 1, 2, 7), 1, rng.integers({40, 1}, 5));
  const Tensor written = clone(detach(table));
  const Tensor places = rng.integers({4}, 9);
  put(written, places, symmetric(rng, {4, 8}));
  const Tensor bytes = rng.integers({3, 2, 4, 5}, 256).to(DType::uint8);
  const Tensor flipped =
      tachy::detail::crop_and_flip(bytes, Tensor::from({2, 1, -2, 1}, {1, 4}, DType::int64).to(device));
  return with_gradients(
      {rows, gathered, written, one_hot(rng.integers({6}, 4), 4), flipped.to(DType::float32),
       pow(full({7}, 2, DType::int64, device), arange(7, DType::int64, device))},
      sum(square(rows)) + sum(square(gathered)), {table});
}

std::vector<Tensor> dense_step(const Rng& rng) {
  const std::vector p{symmetric(rng, {33, 24}), symmetric(rng, {32, 24}, 0.25),
                      symmetric(rng, {32}),     symmetric(rng, {16, 32}, 0.25),
                      symmetric(rng, {16}),     symmetric(rng, {5, 16})};
  const Tensor hidden = smooth_relu(matmul(p[0], transpose(p[1])) + p[2]);
  const Tensor normalised = layer_norm(matmul(hidden, transpose(p[3])) + p[4], p[4], p[4], 1e-5);
  const Tensor logits = matmul(tanh(normalised), transpose(p[5]));
  const Tensor batched = matmul(reshape(p[0], {3, 11, 24}), reshape(p[0], {3, 24, 11}));
  const Tensor loss = nn::cross_entropy(logits, rng.integers({33}, 5), nn::Reduction::sum);
  return with_gradients({hidden, logits, batched, loss}, loss, p);
}

/// A residual block. The convolution algorithm is fixed, since autotuning is slow and validates its own
/// choices.
std::vector<Tensor> image_step(const Rng& rng, ImageLayout layout) {
  const std::vector p{symmetric(rng, {3, 8, 6, 6}), symmetric(rng, {8, 8, 3, 3}, 0.25),
                      symmetric(rng, {8, 8, 3, 3}, 0.25), rng.uniform({8}) + 0.5, symmetric(rng, {8}, 0.5)};
  const auto convolve = [&](const Tensor& x, const Tensor& weight, int64_t stride) {
    return conv2d(x, weight,
                  {.stride = stride, .padding = 1, .algorithms = ConvAlgorithm::direct, .layout = layout});
  };
  const Tensor running_mean = clone(zeros_like(p[3]));
  const Tensor running_variance = clone(ones_like(p[3]));
  const Tensor first = convolve(p[0], p[1], 1);
  const Tensor hidden =
      smooth_relu(batch_norm(first, p[3], p[4], running_mean, running_variance, {.momentum = 1}));
  const Tensor y = convolve(hidden + first, p[2], 2).to(DType::float32);
  const Tensor pooled = avg_pool2d(max_pool2d(p[0], 2, {1}), 2);
  const Tensor evaluated = batch_norm(p[0], p[3], p[4], running_mean, running_variance, {.training = false});
  return with_gradients({y, pooled, evaluated, global_avg_pool2d(y)},
                        sum(y * symmetric(rng, y.shape())) + sum(square(pooled)), p);
}

/// An optimiser step whose state and learning rate change between calls. A CUDA graph must freeze neither.
template <class Optimizer, class Options>
TestStep optimizer_step(const Options& options, const Rng& rng) {
  const std::vector parameters{clone(symmetric(rng, {7, 41})), clone(symmetric(rng, {3}))};
  const std::vector targets{clone(symmetric(rng, {7, 41})), clone(symmetric(rng, {3}))};
  return [=, optimizer = std::make_shared<Optimizer>(parameters, options)] {
    optimizer->set_learning_rate(rng.uniform({}, DType::float64) / 4 + 0.1);
    optimizer->step(nn::clip_by_norm({rng.uniform({7, 41}) + 0.5, -0.5 - rng.uniform({3})}, 10));
    nn::polyak_update(targets, parameters, 0.5);
    return std::vector{clone(parameters[0]), clone(parameters[1]), clone(targets[0])};
  };
}

/// The first failure of the self-test in one precision; empty if it passes.
std::string self_test_result(Device gpu, Precision precision) {
  // With TACHY_COMPILE=off or profile, no CUDA graph is tested, so the result is cached under another key.
  const char* mode = std::getenv("TACHY_COMPILE");
  const std::string test = fmt::format("self-test in {}{}", to_string(precision),
                                       mode == nullptr ? "" : std::string(", TACHY_COMPILE=") + mode);
  if (const auto cached = cached_test_result(gpu, test)) return *cached;
  DeviceComparison comparison(gpu);
  // On a worker, the caller's precision, selected algorithms, NoGrad and Shard neither apply nor change.
  tachy::detail::BackgroundTask([&] {
    set_num_threads(1);
    run_self_test(comparison, precision);
    tachy::detail::selected_algorithms().clear();  // the worker outlives the test
  }).wait();
  const std::vector<std::string>& failures = comparison.result().failures;
  std::string failure = failures.empty() ? "" : failures[0].substr(0, failures[0].find('\n'));
  if (failure.empty() || comparison.result().disagrees) cache_test_result(gpu, test, failure);
  return failure;
}

}  // namespace

void run_self_test(DeviceComparison& comparison, Precision precision) {
  const double tolerance = precision == Precision::fp32 ? 1e-4 : precision == Precision::tf32 ? 1e-2 : 5e-2;
  const auto compare_stateful = [&](const char* name, const std::function<TestStep(const Rng&)>& make) {
    if (comparison.result().failures.empty()) comparison.run_steps(name, precision, tolerance, make);
  };
  const auto compare = [&](const char* name, auto step, auto... arguments) {
    compare_stateful(name, [&](const Rng& rng) { return std::bind_front(step, rng, arguments...); });
  };
  const bool was_deterministic = is_deterministic();
  set_deterministic(false);
  compare("dense layers", dense_step);
  if (precision == Precision::fp32) {
    compare("elementwise ops", elementwise_step, DType::float32);
    compare("elementwise ops on float64", elementwise_step, DType::float64);
    compare("reductions", reduction_step);
    compare("indexing", indexing_step);
    compare_stateful("Adam", std::bind_front(optimizer_step<nn::Adam, nn::AdamOptions>,
                                             nn::AdamOptions{.weight_decay = 0.01}));
    compare_stateful("SGD",
                     std::bind_front(optimizer_step<nn::Sgd, nn::SgdOptions>,
                                     nn::SgdOptions{.momentum = 0.9, .nesterov = true, .weight_decay = 0.1}));
  }
  // Deterministic mode selects tachy's own batch norm. cuDNN's is validated for each layer that uses it.
  set_deterministic(true);
  compare("a residual block in NCHW", image_step, ImageLayout::nchw);
  compare("a residual block in NHWC", image_step, ImageLayout::nhwc);
  set_deterministic(was_deterministic);
}

std::string self_test_failure(Device gpu, Precision precision) {
  std::string failure = cached_test_result(gpu, kFullCheck).value_or("");
  const char* test = failure.empty() ? "its self-test" : "its last check";
  for (const Precision each : {Precision::fp32, precision}) {
    if (failure.empty()) failure = self_test_result(gpu, each);
  }
  if (failure.empty()) return "";
  return fmt::format("{0} failed {1} ({2}); 'tachy check --device {0}' tests it again", to_string(gpu), test,
                     failure);
}

void forget_self_tests(Device gpu) {
  const std::optional<std::string> check = cached_test_result(gpu, kFullCheck);
  tachy::detail::clear_test_results(gpu);
  if (check) remember_check(gpu, *check);
}

void remember_check(Device gpu, const std::string& failure) { cache_test_result(gpu, kFullCheck, failure); }

}  // namespace tachy::experiment::detail
