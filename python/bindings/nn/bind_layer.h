#pragma once

#include "float64_rule.h"
#include "members.h"
#include "nn.h"

namespace tachy::python {

/// Points a layer's own handle to its weight or bias at another parameter, and returns whether it has one.
template <class Layer>
bool tie_parameter(Layer& layer, const std::string& name, const Tensor& parameter) {
  const Tensor* handle = nullptr;
  if constexpr (requires { layer.weight(); }) handle = name == "weight" ? &layer.weight() : handle;
  if constexpr (requires { layer.bias(); }) handle = name == "bias" ? &layer.bias() : handle;
  if (handle != nullptr) *const_cast<Tensor*>(handle) = parameter;
  return handle != nullptr;
}

/// The forward() of a layer from one tensor to another, under the Float64Rule.
template <class Layer>
Tensor layer_forward(const Layer& layer, Tensor x) {
  Tensor weight;
  if constexpr (requires { layer.weight(); }) weight = layer.weight();
  const Float64Rule rule(x, weight);
  return rule.marked(layer(x));
}

/// Binds a layer without sub-modules, whose constructor has the arguments of `make`. `extra` names them, and
/// a generator must be named "rng". The layer's tensors become its attributes, and its arguments are kept for
/// repr() and for copies. A layer that is not called with one tensor needs its own `.def("forward", ...)`.
template <class Layer, class... Args, class... Extra>
nb::class_<Layer, nn::Module> bind_layer(nb::module_& module, const char* name, const char* doc,
                                         Layer (*make)(Args...), const Extra&... extra) {
  nb::class_<Layer, nn::Module> type(module, name, doc);
  std::vector<const char*> names;
  nb::dict defaults;
  const auto note = [&](const auto& each) {
    if constexpr (requires { each.name_; }) names.push_back(each.name_);
    if constexpr (requires { each.value; }) defaults[names.back()] = each.value;
  };
  (note(extra), ...);
  type.attr("_defaults") = defaults;
  type.attr("_layer_class") = type;
  type.def(
      "__init__",
      [make, names](nb::pointer_and_handle<Layer> self, Args... args) {
        nb::dict arguments;
        auto key = names.begin();
        ((arguments[*key++] = std::is_same_v<Args, const Rng&> ? nb::none() : nb::cast(args)), ...);
        publish_tensors(*new (self.p) Layer(make(args...)), self.h);
        nb::inst_dict(self.h)[kLayerArguments] = arguments;
        if constexpr (requires { self.p->bias(); })
          nb::inst_dict(self.h)["bias"] = self.p->bias();  // or None
      },
      extra...);
  type.def("_tie", tie_parameter<Layer>);
  if constexpr (std::is_invocable_r_v<Tensor, const Layer&, const Tensor&>)
    type.def("forward", layer_forward<Layer>, nb::arg("x"), "Applies the layer.");
  return type;
}

}  // namespace tachy::python
