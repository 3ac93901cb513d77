#pragma once

#include <cmath>
#include <utility>

#include <tachy/tachy.h>

#include "support/tensors.h"

namespace tachy::testing {

inline constexpr Device kGpu{Device::Kind::cuda, 0};

/// Sets the thread's precision and determinism. Afterwards it resets them, and clears the selected
/// algorithms.
struct Arithmetic {
  explicit Arithmetic(Precision precision = Precision::fp32, bool deterministic = false) {
    set_precision(precision);
    set_deterministic(deterministic);
  }
  ~Arithmetic() {
    set_precision(Precision::fp32);
    set_deterministic(false);
    set_conv_picks("");
  }
};

inline double relative_error(const Tensor& actual, const Tensor& expected) {
  const Tensor wanted = expected.to(Device()).to(DType::float64);
  return (norm(actual.to(Device()) - wanted) / norm(wanted)).item<double>();
}

inline int64_t count_of(const std::vector<OpProfile>& ops, const std::string& name) {
  return std::ranges::count(ops, name, &OpProfile::name);
}

/// A small Wide ResNet that trains on one batch.
struct TinyWrn {
  explicit TinyWrn(Device device, const vision::WideResNetOptions& options = {.depth = 10, .width = 1},
                   const CompileOptions& compile_options = {})
      : net(options, Rng(0, device)),
        sgd(net.parameters(), {.learning_rate = 0.01, .momentum = 0.9}),
        images(Rng(1).normal({4, 3, 8, 8}).to(device)),
        labels(Rng(1).integers({4}, 10).to(device)),
        step([this] { sgd.minimize(nn::cross_entropy(net(images), labels)); }, compile_options) {}

  NamedTensors after(int steps) const {
    for (int i = 0; i < steps; ++i) step();
    return snapshot(net.state());
  }

  vision::WideResNet net;
  nn::Sgd sgd;
  Tensor images;
  Tensor labels;
  Compiled<void()> step;
};

}  // namespace tachy::testing
