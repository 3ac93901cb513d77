#pragma once

#include <memory>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>

namespace tachy::nn {

/// A part of a network, like PyTorch's nn.Module: named parameters, buffers and sub-modules. Derive from it,
/// register each in the constructor and write the forward pass as any member function.
///
/// Once any of its tensors is on a GPU, such as weights drawn from an Rng there, the others are moved to it.
///
/// A module can be moved but not copied. For a target network, make a second one and load_state() it.
class Module {
 public:
  /// A parameter, a buffer or, if `child` is not null, a sub-module.
  struct Member {
    std::string name;
    Tensor tensor = {};
    bool trained = false;
    const Module* child = nullptr;
  };

  Module();
  virtual ~Module() = default;
  Module(Module&&) noexcept = default;
  Module& operator=(Module&&) noexcept = default;

  /// The parameters of this module and its sub-modules, in the order of registration and without repeats.
  std::vector<Tensor> parameters() const;
  /// The parameters by dotted path, such as "layers.0.weight".
  NamedTensors named_parameters() const;
  /// Parameters and buffers, like PyTorch's state_dict(). They are not copies; snapshot() makes those.
  NamedTensors state() const;
  /// Copies `values` into state() in place, so optimisers and compiled functions carry on with the new
  /// values. Nothing is written unless all names and shapes match.
  void load_state(const NamedTensors& values) const;
  /// The number of elements in parameters().
  int64_t parameter_count() const;

  /// Sets the mode here and in every sub-module. A module starts in training mode. A compiled function
  /// records a program for each mode.
  void train(bool on = true) const;
  void eval() const { train(false); }
  bool training() const;
  /// Makes every batch norm in this module take its statistics over all ranks, like PyTorch's SyncBatchNorm.
  void synchronize_batch_norm(bool on = true) const;
  bool synchronizes_batch_norm() const;

  /// Converts the floating-point tensors to `dtype`, or moves all tensors to `device`. Compiled functions
  /// record again; an optimiser made before the call throws.
  void to(DType dtype) const;
  void to(Device device) const;

  /// The tensors of state(), in the order of registration.
  std::vector<Member> tensors() const;
  /// For a module whose members are chosen at run time, as in Python: registers one more, or exactly these.
  /// The tensors are not copied, and must come from make_parameter() or make_buffer().
  void add_member(const Member& member);
  void set_members(const std::vector<Member>& members);

 protected:
  /// Registers a parameter, and returns the tensor to keep: a copy of `value`, or `value` itself if it is
  /// already some module's parameter.
  Tensor add_parameter(const std::string& name, const Tensor& value);
  /// Like add_parameter(), for a tensor that is saved but not trained, such as a running mean.
  Tensor add_buffer(const std::string& name, const Tensor& value);
  /// Registers a sub-module and returns it, as in `hidden_(add_module("hidden", Linear(8, 64, rng)))`.
  template <std::derived_from<Module> Child>
  Child add_module(const std::string& name, Child child) {
    add_member({.name = name, .child = &child});
    return child;
  }

 private:
  friend class InMode;
  struct Parts;

  Parts& parts() const;

  std::shared_ptr<Parts> parts_;
};

/// A copy of `value` without history, which a module can hold as a parameter or as a buffer.
Tensor make_parameter(const Tensor& value);
Tensor make_buffer(const Tensor& value);

/// Calls `module.train(training)`, and restores each sub-module's earlier mode when it goes out of scope.
class InMode {
 public:
  InMode(const Module& module, bool training);
  ~InMode();
  InMode(const InMode&) = delete;
  InMode& operator=(const InMode&) = delete;

 private:
  std::vector<std::pair<std::shared_ptr<Module::Parts>, bool>> before_;
};

}  // namespace tachy::nn
