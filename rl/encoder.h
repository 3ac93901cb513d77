#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <tachy/core/rng.h>
#include <tachy/nn/module.h>
#include <tachy/rl/space.h>

namespace tachy::rl {

/// A handle to any module whose `operator()` turns a batch of observations into [batch, features]: what
/// Stable-Baselines3 calls a features extractor.
///
/// A module that takes NamedTensors gets each leaf of the space under its name. One that takes a Tensor gets
/// the only leaf, or all of them flattened and concatenated. A leaf is float32 and has its space's shape,
/// with bytes scaled to [0, 1] and choices one-hot.
class Encoder {
 public:
  /// From the leaves, in the order of Space::leaves(), to the features.
  using Forward = std::function<Tensor(const Space& observations, const std::vector<Tensor>& leaves)>;

  template <std::derived_from<nn::Module> Own>
  Encoder(Own module) {
    const auto kept = std::make_shared<Own>(std::move(module));
    module_ = kept;
    forward_ = [kept]([[maybe_unused]] const Space& observations, const std::vector<Tensor>& leaves) {
      if constexpr (std::invocable<const Own&, NamedTensors>) {
        return (*kept)(by_name(observations, leaves));
      } else {
        return (*kept)(joined(leaves));
      }
    };
  }
  Encoder(std::shared_ptr<const nn::Module> module, Forward forward)
      : module_(std::move(module)), forward_(std::move(forward)) {}

  Tensor operator()(const Space& observations, const std::vector<Tensor>& leaves) const {
    return forward_(observations, leaves);
  }
  const nn::Module& module() const { return *module_; }

  /// The only leaf, or else all of them flattened and concatenated.
  static Tensor joined(const std::vector<Tensor>& leaves);

 private:
  static NamedTensors by_name(const Space& observations, const std::vector<Tensor>& leaves);

  std::shared_ptr<const nn::Module> module_;
  Forward forward_;
};

/// Makes a new encoder on each call, initialised from `rng` and on its device.
using EncoderMaker = std::function<Encoder(const Space& observations, const Rng& rng)>;

/// Makes `name` a value of the option `encoder`. Model files store it, so the program's `rl eval`, `export`
/// and load_policy() find the encoder again. Thread-safe. Throws if the name is taken.
void register_encoder(const std::string& name, EncoderMaker maker);

/// The leaves of rows of `space`, as an encoder gets them. Each has one batch axis.
std::vector<Tensor> preprocess(const Space& space, const Tensor& rows);

}  // namespace tachy::rl
