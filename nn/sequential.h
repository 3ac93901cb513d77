#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <vector>

#include <tachy/nn/layers.h>

namespace tachy::nn {

/// Calls its layers in order. Each module among them is a sub-module named by its position, as in PyTorch:
///
///     Sequential net{Linear(8, 64, rng), relu, Linear(64, 1, rng)};  // "0.weight", ..., "2.bias"
///
/// The braces make the layers draw their weights from left to right, with any compiler.
class Sequential : public Module {
 public:
  /// A module, which is moved in, an Activation, or any other callable from a tensor to a tensor.
  class Layer {
   public:
    Layer(Tensor (*function)(const Tensor&)) : call_(function) {}
    Layer(Activation activation) : call_([activation](const Tensor& x) { return activate(x, activation); }) {}
    template <std::invocable<const Tensor&> Callable>
    Layer(Callable callable) {
      // It is shared because a std::function must be copyable, and a module is not.
      const auto held = std::make_shared<Callable>(std::move(callable));
      call_ = [held](const Tensor& x) -> Tensor { return (*held)(x); };
      if constexpr (std::derived_from<Callable, Module>) module_ = held.get();
    }

   private:
    friend class Sequential;

    std::function<Tensor(const Tensor&)> call_;
    const Module* module_ = nullptr;
  };

  Sequential() = default;
  Sequential(std::initializer_list<Layer> layers);

  void append(const Layer& layer);
  int64_t size() const { return std::ssize(calls_); }
  Tensor operator()(const Tensor& x) const;

 private:
  std::vector<std::function<Tensor(const Tensor&)>> calls_;
};

}  // namespace tachy::nn
