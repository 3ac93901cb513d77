#pragma once

#include <tachy/core/random_stream.h>
#include <tachy/nn/optimizers.h>

#include "support/tensors.h"

namespace tachy::testing {

using Tensors = std::vector<Tensor>;

/// A seeded random program of views, in-place writes, random draws and gradients. All values are square
/// matrices of one size, so any op accepts any of them.
class RandomProgram {
 public:
  /// A `side` of 0 means a small one, by the seed.
  explicit RandomProgram(uint64_t seed, Device device = {}, int64_t side = 0)
      : seed_(seed),
        side_(side > 0 ? side : 1 + RandomStream(seed).integer(seed % 8 == 0 ? 40 : 9)),
        rng_(seed, device),
        weights_{noise(), noise()},
        memory_{noise(), noise()},
        adam_(weights_, {.learning_rate = 0.1}) {}

  Tensor noise() const { return rng_.normal({side_, side_}); }
  Tensors state() const { return {weights_[0], weights_[1], memory_[0], memory_[1], rng_.state()}; }

  Tensors operator()(const Tensor& input) {
    random_ = RandomStream(seed_ + 1);
    values_ = {input, weights_[0], weights_[1]};
    for (int round = 0; round < 2; ++round) {
      // Nothing is overwritten between a value's use and its gradient.
      for (int i = 0; i < 12; ++i) values_.push_back(combine(pick(), pick()));
      const Tensors gradients = grad(sum(tanh(values_.back()) * pick()), weights_);
      values_.push_back(gradients[0]);
      for (Tensor& value : values_) value = detach(value);
      values_.insert(values_.end(), memory_.begin(), memory_.end());
      // Detached, so that the step is taken even if the random loss reaches no weight.
      if (random_.integer(2) == 0) adam_.step({detach(gradients[0]), detach(gradients[1])});
      for (int i = 0; i < 8; ++i) {
        if (random_.integer(2) == 0) overwrite();
        values_.push_back(detach(combine(pick(), pick())));
      }
      values_.insert(values_.end(), weights_.begin(), weights_.end());
    }
    Tensors results{pick(), pick(), values_[random_.integer(std::ssize(values_))]};
    values_.clear();
    return results;
  }

 private:
  /// Picks an earlier value: usually a recent one, which forms the chains that fusion passes look for.
  Tensor pick() {
    const int64_t reach = random_.integer(3) == 0 ? std::ssize(values_) : 2;
    return values_[values_.size() - 1 - random_.integer(reach)];
  }

  void overwrite() {
    const Tensor target = random_.integer(2) == 0 ? memory_[random_.integer(2)] : pick();
    if (!target.is_contiguous() && !transpose(target).is_contiguous()) return;
    switch (random_.integer(4)) {
      case 0: return target.assign(pick());
      case 1: return target.assign(tanh(transpose(target) + pick()));
      case 2: return target[random_.integer(side_)].assign(-transpose(target)[0]);
      default: return target.assign(lerp(target, pick(), 0.25));
    }
  }

  Tensor combine(const Tensor& a, const Tensor& b) {
    switch (random_.integer(20)) {
      case 0: return a + b;
      case 1: return tanh(a * b);
      case 2: return a - b[0];
      case 3: return relu(a);
      case 4: return matmul(a, b);
      case 5: return tanh(matmul(a, transpose(b)) + pick()[0]);
      case 6: return relu(matmul(tanh(a), b) + pick());
      case 7: return transpose(a);
      case 8: return clone(a);
      case 9: return where(a > b, a, 0.5 * b);
      case 10: return a - mean(b, static_cast<int>(random_.integer(2)), true);
      case 11: return softmax(a);
      case 12: return a + noise();
      case 13: return concatenate({slice(a, 1, 1), slice(b, 1, 0, 1)}, 1);
      case 14: return take(a, rng_.integers({side_}, side_));
      case 15: return reshape(sigmoid(flatten(a)), a.shape());
      case 16: return (a.to(DType::float64) / 3 + b.to(DType::bfloat16)).to(DType::float32);
      case 17: return clamp(a, -1, 1) * eye(side_);
      case 18: return broadcast_to(a[0], a.shape());
      default: return zeros_like(a);
    }
  }

  uint64_t seed_;
  int64_t side_;
  Rng rng_;
  Tensors weights_;
  Tensors memory_;
  nn::Adam adam_;
  RandomStream random_;
  Tensors values_;
};

/// Compile options that, for an odd seed, disable a random third of the passes.
inline CompileOptions random_passes(uint64_t seed, Device device = {}) {
  CompileOptions options;
  RandomStream random(seed + 2);
  for (const std::string& pass : compiler_passes(device)) {
    if (seed % 2 == 1 && random.integer(3) == 0) options.disabled_passes.push_back(pass);
  }
  return options;
}

/// Runs a random program for several steps, eagerly and compiled, and requires identical results and state.
inline void require_same_bits(uint64_t seed, const CompileOptions& options, Device device = {},
                              int64_t side = 0) {
  CAPTURE(seed);
  RandomProgram eager(seed, device, side);
  RandomProgram recorded(seed, device, side);
  const auto compiled = compile([&](Tensor x) { return recorded(x); }, options);
  for (int step = 0; step < 3; ++step) {
    const Tensor eager_input = eager.noise();
    const Tensor compiled_input = recorded.noise();
    REQUIRE(identical(eager(eager_input), compiled(compiled_input)));
    REQUIRE(identical(eager_input, compiled_input));
    REQUIRE(identical(eager.state(), recorded.state()));
  }
}

}  // namespace tachy::testing
