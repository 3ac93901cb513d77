// Counts the back end's calls to the CUDA runtime, and tests how it handles their failures.

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include <tachy/core/detail/backend.h>

#include "cuda/gpu.h"
#include "rl/scripted_env.h"
#include "simulator/control.h"
#include "vision/stripes.h"

namespace tachy::testing {
namespace {

using simulator::Counts;

/// The calls that `action` makes.
Counts calls_of(const std::function<void()>& action) {
  const Counts before = simulator::counts();
  action();
  Counts counts = simulator::counts();
  for (const auto field : {&Counts::kernel_launches, &Counts::library_calls, &Counts::graph_launches,
                           &Counts::captures, &Counts::synchronizations, &Counts::mallocs, &Counts::copies,
                           &Counts::pageable_copies, &Counts::float_atomics, &Counts::convolutions}) {
    counts.*field -= before.*field;
  }
  return counts;
}

/// Shrinks the GPUs until `gpu` has that much to spare, and returns their old size.
size_t leave_available(Device gpu, size_t bytes) {
  const size_t excess = available_memory(gpu) - bytes;
  return std::exchange(simulator::settings().memory_bytes, simulator::settings().memory_bytes - excess);
}

TEST_CASE("a compiled step is one graph launch and nothing else") {
  const TinyWrn wrn(kGpu);
  wrn.after(2);
  const Counts counts = calls_of(std::cref(wrn.step));
  CHECK(counts.graph_launches == 1);
  CHECK(counts.kernel_launches + counts.library_calls + counts.captures + counts.synchronizations +
            counts.mallocs + counts.copies ==
        0);
}

TEST_CASE("a vision trainer's steps do not wait, and its metrics still count each") {
  const vision::DatasetPtr data = stripes(16);
  const auto make = [&](Device device) {
    return vision::Trainer(vision::Classifier(data, {.model = "wrn-10-1", .device = device}), data,
                           {.batch_size = 4, .learning_rate = 1e-3});
  };
  vision::Trainer trainer = make(kGpu);
  trainer.learn(6);
  const Counts counts = calls_of([&] {
    for (int i = 0; i < 5; ++i) trainer.step();
  });
  CHECK(counts.graph_launches == 5);
  CHECK(counts.kernel_launches == 5);  // the crops
  CHECK(counts.synchronizations + counts.mallocs + counts.pageable_copies + counts.library_calls == 0);
  vision::Trainer on_cpu = make(Device());
  on_cpu.learn(11);
  check_close(trainer.metrics().state(), on_cpu.metrics().state(), 1e-3);
}

TEST_CASE("an agent waits once in a step, for its action, however many updates follow") {
  rl::Sac sac(
      rl::make_env("Pendulum-v1"),
      {.buffer_size = 99, .learning_starts = 2, .batch_size = 4, .gradient_steps = 3, .net_arch = {8, 8}}, 0,
      kGpu);
  sac.learn(5);
  const Counts counts = calls_of([&] { sac.step(); });
  CHECK(counts.graph_launches == 4);
  CHECK(counts.synchronizations == 1);
  CHECK(counts.kernel_launches + counts.library_calls + counts.pageable_copies == 0);
}

TEST_CASE("a loss that is not finite is reported with its own step") {
  const vision::DatasetPtr data = stripes(8);
  const vision::Classifier classifier(data, {.model = "wrn-10-1", .device = kGpu});
  vision::Trainer trainer(classifier, data, {.batch_size = 4});
  trainer.learn(2);
  const NamedTensors good = snapshot(trainer.state());
  classifier.state().at("fc.bias").assign(NAN);
  CHECK_ERROR(trainer.learn(3), "step 3: the loss is NaN");
  trainer.step();
  trainer.load_state(good);
  CHECK_NOTHROW(trainer.learn(1));

  auto env = std::make_unique<ScriptedEnv>();
  env->meddle = [](float&, rl::Outcome& outcome) { outcome.reward = 1e30; };
  rl::Sac sac(std::move(env), {.buffer_size = 99, .learning_starts = 4, .batch_size = 4, .net_arch = {8}}, 0,
              kGpu);
  CHECK_ERROR(sac.learn(20), "step 5: critic_loss is infinite");
}

TEST_CASE("a host kernel splits a program into two graphs") {
  const auto function = compile([](const Tensor& x) {
    return 10 *
           host_kernel("reverse", {x + 1}, {{x.shape()}},
                       [](std::span<const HostArray> in, std::span<HostArray> out) {
                         std::ranges::reverse_copy(in[0].values<float>(), out[0].values<float>().begin());
                       })[0];
  });
  for (int call = 0; call < 3; ++call) {
    const Counts counts = calls_of([&] {
      check_close(function(Tensor::from({0, 1.0 * call}).to(kGpu)), {10.0 + 10 * call, 10});
    });
    CHECK(counts.graph_launches == (call == 0 ? 0 : 2));
  }
}

TEST_CASE("only a scatter_add that need not repeat adds floats atomically") {
  const auto atomics = [](bool deterministic) {
    const Arithmetic arithmetic(Precision::fp32, deterministic);
    const Tensor table = ones({3, 2}, DType::float32, kGpu);
    return calls_of([&] { grad(sum(take(table, Rng(0).integers({100}, 3))), table).to_vector<float>(); })
        .float_atomics;
  };
  CHECK(atomics(false) == 200);
  CHECK(atomics(true) == 0);
}

TEST_CASE("memory is used again, and the cache gives way before a request is refused") {
  constexpr Device kSecond{Device::Kind::cuda, 1};
  const auto megabytes = [&](int64_t count) { return zeros({count << 20}, DType::uint8, kSecond); };
  const size_t before = leave_available(kSecond, size_t{40} << 20);
  megabytes(24);
  CHECK(calls_of([&] { megabytes(24); }).mallocs == 0);
  const Tensor kept = megabytes(30);
  CHECK_ERROR(megabytes(20), "it needs 21.0 MB, and cuda:1 has");
  CHECK_ERROR(megabytes(12), "not enough memory");
  CHECK(kept[5].item<int>() == 0);
  simulator::settings().memory_bytes = before;
}

TEST_CASE("a data set too large for a quarter of the memory is sent batch by batch") {
  const vision::DatasetPtr data =
      vision::tensor_dataset(ones({64, 3, 64, 64}, DType::uint8), zeros({64}, DType::int64));
  constexpr Device kThird{Device::Kind::cuda, 2};
  const size_t before = leave_available(kThird, size_t{8} << 20);
  vision::Loader loader(data, {.batch_size = 2, .device = kThird});
  CHECK(calls_of([&] { loader.batch(0); }).kernel_launches == 0);
  check_close(max(loader.batch(1).images), {1.0 / 255});
  simulator::settings().memory_bytes = before;
}

TEST_CASE("a replay buffer too large for the GPU lies on the CPU, and gives the same samples") {
  const auto samples = [](int64_t capacity, Device home) {
    rl::ReplayBuffer buffer(capacity, 1, 1, kGpu);
    const Rng rng(0, kGpu);
    const auto sample = compile([&] { return buffer.sample(6, rng).reward; });
    std::vector<Tensor> rewards;
    for (const float step : {1, 2, 3, 4}) {
      buffer.add({&step, 1}, {&step, 1}, step, {&step, 1}, false);
      rewards.push_back(sample());
    }
    CHECK(buffer.state().at("rows").device() == home);
    return stack(rewards);
  };
  const Tensor expected = samples(10, kGpu);
  const size_t before = std::exchange(simulator::settings().memory_bytes, size_t{256} << 20);
  CHECK(identical(samples(8'000'000, Device()), expected));
  simulator::settings().memory_bytes = before;
}

TEST_CASE("two GPUs keep apart") {
  constexpr Device kSecond{Device::Kind::cuda, 1};
  const Tensor first = Tensor::from({1, 2}, {1, 2}).to(kGpu);
  const Tensor second = first.to(kSecond);
  const auto gram = compile([](const Tensor& x) { return matmul(x, transpose(x)) + 1; });
  for (const Tensor& x : {first, second, first, second}) {
    CHECK(gram(x).device() == x.device());
    CHECK(gram(x).item<float>() == 6);
  }
  CHECK_ERROR(first + second, "different GPUs: cuda:0 and cuda:1");
  CHECK_ERROR(compile([&] { return std::pair(first + 1, second + 1); })(), "one GPU");
  CHECK_ERROR(first.to(parse_device("cuda:3")), "the last GPU is cuda:2");
}

TEST_CASE("a call that fails is reported with its op, and the GPU goes on") {
  const Tensor x = ones({1, 1, 2, 2}, DType::float32, kGpu);
  const auto fails = [](const char* call, const std::function<void()>& action, const std::string& op) {
    simulator::fail_next(call);
    check_mentions(error_of(action), op + " on cuda:0: " + call + " failed");
    CHECK_NOTHROW(action());
  };
  fails(
      "cudaLaunchKernelEx", [&] { exp(x); }, "exp");
  fails(
      "cublasGemmEx", [&] { matmul(x, x); }, "matmul");
  fails(
      "cudnnConvolutionForward", [&] { conv2d(x, x, {.algorithms = ConvAlgorithm::direct}); }, "conv2d");
  fails(
      "cudaStreamSynchronize", [&] { x.to_vector<float>(); }, "reading a tensor");
}

TEST_CASE("a program whose capture fails goes on without a graph, and runs each step once") {
  for (const char* call : {"cudaStreamBeginCapture", "cudaLaunchKernelEx", "cudaStreamEndCapture",
                           "cudaGraphInstantiateWithFlags"}) {
    INFO(std::string(call));
    const Tensor x = ones({2}, DType::float32, kGpu);
    const auto count = compile([&] { x.assign(x + max(x) / max(x)); });
    count();
    simulator::fail_next(call);
    CHECK_NOTHROW(count());
    const Counts counts = calls_of(std::cref(count));
    CHECK(counts.captures + counts.graph_launches == 0);
    check_close(x, {4, 4});
  }
}

TEST_CASE("a bad index is reported to the thread that queued it, though another waits first") {
  const Tensor x = ones({3}, DType::float32, kGpu);
  const Tensor taken = take(x, Tensor::from(std::vector{7}));
  std::thread([&] { CHECK_ERROR(synchronize(kGpu), "take: index 7"); }).join();
  CHECK_ERROR(taken.item<float>(), "take: index 7");
  CHECK(sum(x).item<float>() == 3);
}

TEST_CASE("a process forked after CUDA has started gets an error that says so, and can use the CPU") {
  Tensor x = ones({3}, DType::float32, kGpu);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    bool is_told = false;
    try {
      sum(x).item<float>();
    } catch (const Error& error) {
      is_told = std::string(error.what()).find("forked after CUDA had started") != std::string::npos;
    }
    x = ones({2});
    _exit(is_told && sum(x).item<float>() == 2 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(sum(x).item<float>() == 3);
}

}  // namespace
}  // namespace tachy::testing
