#pragma once

#include <tachy/nn/module.h>

#include "casters.h"

// A module's members are the modules, parameters and buffers in its __dict__, also inside lists, tuples and
// dicts. Those can change unseen, so the C++ module's members are brought up to date before each use.
namespace tachy::python {

/// The Python classes nn.Parameter and nn.Buffer.
struct ParameterObject : TensorObject {
  using TensorObject::TensorObject;
};
struct BufferObject : TensorObject {
  using TensorObject::TensorObject;
};

struct PythonMember {
  /// The attribute's name and the keys below it, such as "blocks.0".
  std::string name;
  nb::object object;
  bool is_in_container = false;
};

/// Attributes of a built-in layer: the arguments that it was made with, and the names of its tensors.
inline constexpr const char* kLayerArguments = "_layer_arguments";
inline constexpr const char* kLayerTensors = "_layer_tensors";

/// Whether the object is an nn.Module.
bool is_module(nb::handle object);
/// The module's members, without those of its sub-modules.
std::vector<PythonMember> members_of(nb::handle module);

/// The C++ module of an nn.Module. Its members may be out of date.
nn::Module& module_in(nb::handle module);
/// The same, with up-to-date members at every level. It throws if a module contains itself.
nn::Module& updated_module(nb::handle module);

/// Module.__setattr__(), or Module.__delattr__() if `value` is null.
void set_attribute(nb::handle module, const nb::str& name, nb::handle value);
/// Puts the tensors that a built-in layer has registered into its __dict__.
void publish_tensors(const nn::Module& layer, nb::handle object);

}  // namespace tachy::python
