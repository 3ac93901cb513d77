#include <tachy/core/detail/op.h>

#include "core/sliced_loops.h"
#include "cuda/gpu.h"
#include "support/random_program.h"

namespace tachy::testing {
namespace {

TEST_CASE("random programs agree to the bit as graphs and eagerly") {
  const Arithmetic arithmetic(Precision::fp32, true);
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CompileOptions options = random_passes(seed, kGpu);
    options.disabled_passes.emplace_back("fuse_products");  // cuBLASLt may sum in another order
    require_same_bits(seed, options, kGpu);
  }
}

TEST_CASE("gradients of loops over slices match the CPU's, and agree to the bit as graphs and eagerly") {
  const Tensor x = Rng(0).normal({7, 4, 6});
  for (const auto& entry : kReadParts) {
    CAPTURE(entry.first);
    const auto gradients = [&](const Tensor& y) { return loop_gradients(entry.second, y); };
    const Tensors eager = gradients(x.to(kGpu));
    CHECK(identical(compile(gradients)(x.to(kGpu)), eager));
    check_close(stack(eager).to(Device()), stack(gradients(x)), 1e-4);
  }
}

TEST_CASE("each back end has passes of its own") {
  const auto has = [](Device device, const char* pass) {
    return std::ranges::count(compiler_passes(device), pass);
  };
  CHECK(has(kGpu, "drop_dead") + has(kGpu, "batch_elementwise") + has({}, "deal_to_lanes") == 3);
  CHECK(has(kGpu, "deal_to_lanes") + has({}, "batch_elementwise") == 0);
}

TEST_CASE("an op that was recorded for the CPU is decomposed if the function's GPU has no kernel for it") {
  const detail::PrimitivesOnly on_gpu(kGpu);
  const Tensor scale = full({}, 2, DType::float32, kGpu);
  const auto function = compile([&](const Tensor& x) { return mean(x) * scale; });
  check_close(function(Tensor::from({1, 2, 6})), {6});
  CHECK(count_of(function.profile(), "mean") == 0);
  CHECK(count_of(function.profile(), "sum") == 1);
}

TEST_CASE("a graph takes arguments wherever they lie, writes to them, and leaves earlier results alone") {
  const Tensor rows = reshape(arange(15, DType::float32, kGpu), {5, 3});
  const auto double_and_sum = compile([](const Tensor& row) {
    row.assign(2 * row);
    return sum(row);
  });
  Tensors results;
  for (int i = 0; i < 5; ++i) results.push_back(double_and_sum(rows[i]));
  check_close(stack(results), {6, 24, 42, 60, 78});
  for (int i = 0; i < 3; ++i) double_and_sum(transpose(rows)[i]);
  check_close(flatten(rows), 4 * arange(15, DType::float32));
}

TEST_CASE("a function on a GPU may make, capture, take and write tensors on the CPU") {
  const Tensor x = Tensor::from({1, 2}).to(kGpu);
  const Tensor mask = ones({2});
  const Tensor total = zeros({2});
  const auto function = compile([&](const Tensor& y) {
    total.assign(total + mask * x);
    y.assign(y + 1);
    return y * Tensor::from({10, 100}) + arange(2).to(x.device()) + total;
  });
  const Tensor given = zeros({2});
  check_close(function(given), {11, 103});
  check_close(function(given), {22, 205});
  mask.assign(0);
  total[0].assign(-30);
  check_close(function(given), {0, 305});
  check_close(function(given.to(kGpu)), {10, 405});
  check_close(stack({given, total}), {3, 3, -30, 4});
  CHECK_ERROR(compile([](const Tensor& y) { return y.to(Device()); })(x), "inside compile()");
}

TEST_CASE("one optimiser trains parameters on both devices") {
  const auto trained = [](Device device, bool compiled) {
    const nn::LayerNorm norm(3);
    const nn::Linear layer(3, 2, Rng(0, device));
    const Tensors parameters{norm.parameters()[0], layer.weight(), norm.parameters()[1]};
    nn::Adam adam(parameters, {.learning_rate = 0.1});
    const auto step = [&](const Tensor& x) { adam.minimize(sum(square(layer(norm(x))))); };
    const auto graph = compile(step);
    for (int i = 0; i < 3; ++i)
      compiled ? graph(Rng(i).normal({4, 3}).to(device)) : step(Rng(i).normal({4, 3}).to(device));
    return concatenate({parameters[0], flatten(parameters[1]), parameters[2]}, 0);
  };
  for (const bool compiled : {false, true})
    check_close(trained(kGpu, compiled), trained(Device(), false), 1e-4);
}

TEST_CASE("products follow the precision, in a function that is already compiled too") {
  const Tensor a = Rng(0).normal({128, 256});
  const Tensor exact = matmul(a.to(DType::float64), transpose(a.to(DType::float64)) + 1);
  const auto product = compile([](const Tensor& x) { return matmul(x, transpose(x) + 1); });
  const auto error_in = [&](Precision precision) {
    const Arithmetic arithmetic(precision);
    return relative_error(product(a.to(kGpu)), exact);
  };
  CHECK(error_in(Precision::tf32) < 2e-3);
  CHECK(error_in(Precision::fp32) < 2e-6);
  CHECK(error_in(Precision::bf16) < 2e-2);
}

TEST_CASE("a NaN passes through a layer's fused ReLU") {
  const nn::Linear layer(64, 64, Rng(0, kGpu));
  const Tensor x = ones({64, 64}, DType::float32, kGpu);
  x[3][5].assign(NAN);
  const auto forward = compile([&] { return relu(layer(x)); });
  for (int call = 0; call < 2; ++call) check_close(sum(isnan(forward()), 1), 64 * (arange(64) == 3));
}

TEST_CASE("Adam and SGD are one op each, for more parameters than one launch takes") {
  const auto trained = [](Device device) {
    Tensors parameters;
    for (int i = 0; i < 90; ++i) parameters.push_back(Rng(i).normal({1 + i % 7}).to(device));
    nn::Adam adam(parameters, {.learning_rate = 0.1});
    nn::Sgd sgd(parameters, {.learning_rate = 0.1, .momentum = 0.9});
    const auto step = compile([&] {
      const Tensors gradients = grad(sum(square(concatenate(parameters, 0))), parameters);
      adam.step(gradients);
      sgd.step(gradients);
    });
    for (int i = 0; i < 3; ++i) step();
    if (device == kGpu)
      CHECK(count_of(step.profile(), "adam_update") + count_of(step.profile(), "sgd_update") == 2);
    return concatenate(parameters, 0);
  };
  check_close(trained(kGpu), trained(Device()), 1e-5);
}

template <class Algorithm, class Options>
void check_agent(const char* env, const Options& options) {
  Algorithm on_cpu(env, options);
  Algorithm on_gpu(env, options, 0, kGpu);
  on_cpu.learn(24);
  on_gpu.learn(24);
  CHECK(on_gpu.updates() >= 3);
  for (const auto& [name, tensor] : on_gpu.policy().state()) {
    CHECK(tensor.device() == kGpu);
    check_close(tensor, on_cpu.policy().state().at(name), 1e-4);
  }
}

TEST_CASE("each RL algorithm learns on a GPU what it learns on the CPU") {
  check_agent<rl::Td3>("Pendulum-v1", rl::Td3Options{.buffer_size = 99,
                                                     .learning_starts = 8,
                                                     .batch_size = 8,
                                                     .net_arch = {8},
                                                     .noise_type = "ou",
                                                     .noise_std = 1,
                                                     .n_envs = 2,
                                                     .normalize_obs = true,
                                                     .learning_rate_schedule = "linear",
                                                     .schedule_steps = 30});
  check_agent<rl::Ddpg>(
      "Pendulum-v1",
      rl::DdpgOptions{.buffer_size = 99, .learning_starts = 20, .batch_size = 8, .net_arch = {8}});
  check_agent<rl::Dqn>("CartPole-v1", rl::DqnOptions{.learning_rate = 1e-2,
                                                     .buffer_size = 99,
                                                     .learning_starts = 8,
                                                     .target_update_interval = 5,
                                                     .net_arch = {8}});
  for (const char* replay : {"prioritized", "her"}) {
    check_agent<rl::Dqn>("BitFlipping-v0", rl::DqnOptions{.learning_rate = 1e-2,
                                                          .buffer_size = 19,
                                                          .learning_starts = 8,
                                                          .batch_size = 8,
                                                          .net_arch = {8},
                                                          .replay = replay});
  }
  for (const char* env : {"Pendulum-v1", "CartPole-v1"}) {
    check_agent<rl::Ppo>(env, rl::PpoOptions{.learning_rate = 1e-2,
                                             .n_steps = 6,
                                             .batch_size = 8,
                                             .n_epochs = 2,
                                             .net_arch = {8},
                                             .n_envs = 2});
    check_agent<rl::Vpg>(
        env, rl::VpgOptions{.learning_rate = 1e-2, .n_steps = 8, .n_critic_updates = 2, .net_arch = {8}});
    check_agent<rl::Trpo>(
        env, rl::TrpoOptions{.n_steps = 8, .n_critic_updates = 1, .cg_max_steps = 2, .net_arch = {8}});
  }
}

TEST_CASE("a profile has a time for each op, and the trace a row for each layer") {
  const TinyWrn wrn(kGpu, {.depth = 10, .width = 1}, {.profile = true});
  wrn.after(2);
  for (const OpProfile& op : wrn.step.profile()) CHECK_MESSAGE(op.seconds > 0, op.description);
  check_mentions(conv_trace(wrn.step.profile()), "16x8x8>32,k3x3,s2x2,p1x1");
}

}  // namespace
}  // namespace tachy::testing
