// Whole steps of Wide ResNet and updates of SAC, with the same work as the PyTorch scripts beside this file.

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "bench.h"

namespace tachy::bench {
namespace {

constexpr Precision kPrecisions[] = {Precision::bf16, Precision::tf32, Precision::fp32};

/// Times `step`, which returns a loss, or reports why it could not.
void report(const std::string& workload, const char* variant, const std::function<Tensor()>& step,
            double seconds) {
  std::string fields;
  try {
    const auto [median, low, high] = time_of([&] { step(); }, seconds);
    if (!std::isfinite(sum(step()).item<double>())) throw Error("the loss is not finite");
    fields = fmt::format(R"("ms": {}, "low": {}, "high": {})", median, low, high);
  } catch (const Error& error) {
    std::string text = error.what();
    std::ranges::replace_if(
        text, [](char letter) { return letter < ' ' || letter == '"' || letter == '\\'; }, ' ');
    fields = fmt::format(R"("error": "{}")", text);
  }
  fmt::print("{{\"workload\": \"{}\", \"precision\": \"{}\", \"variant\": \"{}\", {}}}\n", workload,
             to_string(current_precision()), variant, fields);
}

struct Training {
  Training(const vision::WideResNetOptions& options, int64_t batch_size)
      : net(options, rng),
        sgd(net.parameters(),
            {.learning_rate = 0.1, .momentum = 0.9, .nesterov = true, .weight_decay = 5e-4}),
        images(rng.normal({batch_size, 3, 32, 32})),
        labels(rng.integers({batch_size}, 10)) {}

  Compiled<Tensor()> compiled(const CompileOptions& options) {
    return compile(
        [this] {
          Tensor loss = nn::cross_entropy(net(images), labels);
          sgd.minimize(loss);
          return loss;
        },
        options);
  }

  Rng rng{0, kGpu};
  vision::WideResNet net;
  nn::Sgd sgd;
  Tensor images;
  Tensor labels;
};

}  // namespace

// The default settings are timed first. The other variants show whether the defaults are the fastest.
void time_networks(const Request& request) {
  for (const std::string variant : {"default", "own batch norm", "other layout", "deterministic"}) {
    for (const std::string& name : request.workloads) {
      for (const Precision precision : kPrecisions) {
        if (variant == "own batch norm" && precision == Precision::fp32) continue;
        set_precision(precision);
        set_deterministic(variant == "deterministic");
        vision::WideResNetOptions options = network_named(name);
        if (variant == "other layout")
          options.layout = precision == Precision::fp32 ? ImageLayout::nhwc : ImageLayout::nchw;
        CompileOptions passes;
        if (variant == "own batch norm") passes.disabled_passes = {"library_norms"};
        Training training(options, request.batch_size);
        const auto step = training.compiled(passes);
        report(name, variant.c_str(), std::cref(step), request.seconds);
      }
    }
  }
}

void trace_networks(const Request& request) {
  for (const std::string& name : request.workloads) {
    for (const Precision precision : kPrecisions) {
      set_precision(precision);
      Training training(network_named(name), request.batch_size);
      training.compiled({})();  // loads the kernels
      const auto step = training.compiled({.profile = true});
      for (int i = 0; i < 5; ++i) step();
      fmt::print("{} in {}:\n\n```\n{}```\n\n", name, to_string(precision), conv_trace(step.profile()));
    }
  }
}

void time_sac(const Request& request) {
  struct Workload {
    const char* env;
    int64_t width, batch_size;
  };
  const std::map<std::string, Workload> workloads{{"sac-small", {"Pendulum-v1", 64, 100}},
                                                  {"sac-lander", {"LunarLanderContinuous-v3", 64, 64}},
                                                  {"sac-wide", {"LunarLanderContinuous-v3", 256, 256}}};
  constexpr int64_t kRows = 50'000;
  for (const std::string& name : request.workloads) {
    if (!workloads.contains(name)) throw InputError("there is no workload " + name);
    const Workload& w = workloads.at(name);
    rl::Sac sac(rl::make_env(w.env),
                {.buffer_size = 1, .batch_size = w.batch_size, .net_arch = {w.width, w.width}}, 0, kGpu);
    const Rng rng(1, kGpu);
    rl::ReplayBuffer buffer(kRows, sac.observation_space().size(), sac.action_space().size(), kGpu);
    NamedTensors full = buffer.state();
    full["rows"] = rng.uniform({kRows, full["rows"].size(1)});
    full["added"].assign(kRows);
    buffer.load_state(full);
    const auto update = compile([&] { return sac.update(buffer.sample(w.batch_size, rng)); });
    report(name, "default", std::cref(update), request.seconds);
  }
}

}  // namespace tachy::bench
