#include <unordered_set>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>

#include "members.h"
#include "nn.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using detail::impl_of;
using detail::refuse;
using TensorDict = nb::typed<nb::dict, nb::str, TensorObject>;
using ModuleDict = nb::typed<nb::dict, nb::str, nn::Module>;
using ModuleList = nb::typed<nb::list, nn::Module>;

template <class Object>
void bind_member_tensor(nb::module_& module, const char* name, Tensor (*make)(const Tensor&),
                        const char* doc) {
  nb::class_<Object, TensorObject>(module, name, doc)
      .def(
          "__init__",
          [make](nb::pointer_and_handle<Object> self, const Tensor& value) {
            const Tensor copy = make(impl_of(value).is_weakly_typed ? value.to(DType::float32) : value);
            hold_parameter(self.h, (new (self.p) Object(copy))->tensor);
          },
          "value"_a, "Copies `value`. A float64 array becomes float32.")
      .def("__reduce__",
           [](nb::pointer_and_handle<Object> self) {
             return nb::make_tuple(self.h.type(), nb::make_tuple(detach(self.p->tensor)));
           })
      .def(
          "__deepcopy__",
          [](nb::pointer_and_handle<Object> self, nb::handle /*memo*/) { return self.h.type()(self.h); },
          "memo"_a);
}

TensorDict named_tensors(nb::handle self, bool only_parameters) {
  nb::dict named;
  std::unordered_set<const void*> seen;
  for (const nn::Module::Member& member : updated_module(self).tensors()) {
    if (!only_parameters || (member.trained && seen.insert(&impl_of(member.tensor)).second))
      named[nb::cast(member.name)] = member.tensor;
  }
  return nb::borrow<TensorDict>(named);
}

void list_modules(nb::handle parent, const std::string& prefix, bool recurse, nb::dict& named,
                  std::unordered_set<PyObject*>& seen) {
  for (const PythonMember& member : members_of(parent)) {
    if (!is_module(member.object) || !seen.insert(member.object.ptr()).second) continue;
    named[nb::cast(prefix + member.name)] = member.object;
    if (recurse) list_modules(member.object, prefix + member.name + '.', true, named, seen);
  }
}

/// The sub-modules, or with `recurse` this module and all below it.
ModuleDict named_modules(nb::handle self, bool recurse) {
  updated_module(self);
  nb::dict named;
  if (recurse) named[""] = self;
  std::unordered_set<PyObject*> seen;
  list_modules(self, "", recurse, named, seen);
  return nb::borrow<ModuleDict>(named);
}

/// The arguments of a built-in layer that differ from their defaults.
std::string layer_arguments(nb::handle self) {
  std::string text;
  if (!is_module(self) || !nb::inst_dict(self).contains(kLayerArguments)) return text;
  const nb::object defaults = self.attr("_defaults");
  for (const auto [name, value] : nb::cast<nb::dict>(self.attr(kLayerArguments))) {
    if (value.is_none() || value.equal(defaults.attr("get")(name))) continue;
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", text_from(name), nb::repr(value).c_str());
  }
  return text;
}

std::string module_repr(nb::handle self) {
  updated_module(self);
  const nb::object built_in = nb::getattr(self, kLayerTensors, nb::tuple());
  std::string lines;
  for (const PythonMember& member : members_of(self)) {
    if (PySequence_Contains(built_in.ptr(), nb::cast(member.name).ptr()) == 1) continue;
    const Tensor* const tensor = tensor_in(member.object);
    const std::string shown = tensor != nullptr
                                  ? fmt::format("{}({})", text_from(member.object.type().attr("__name__")),
                                                to_string(tensor->shape()))
                                  : text_from(nb::repr(member.object).attr("replace")("\n", "\n  "));
    lines += fmt::format("\n  ({}): {}", member.name, shown);
  }
  const std::string extra = text_from(self.attr("extra_repr")());
  return fmt::format("{}({}{}{}{})", text_from(self.type().attr("__name__")),
                     extra.empty() || lines.empty() ? "" : "\n  ", extra, lines, lines.empty() ? "" : "\n");
}

nb::object module_state(nb::handle self) {
  const nn::Module& module = module_in(self);
  nb::object state = nb::inst_dict(self).attr("copy")();
  state["_modes"] = nb::make_tuple(module.training(), module.synchronizes_batch_norm());
  return state;
}

/// Makes the C++ object of a built-in layer again, and gives it the tensors of `state`.
void restore_layer(nb::handle self, const nb::dict& state) {
  const auto arguments = nb::cast<nb::dict>(state[kLayerArguments].attr("copy")());
  if (arguments.contains("rng")) arguments["rng"] = Rng(0);
  self.attr("_layer_class").attr("__init__")(self, **arguments);
  for (const nb::handle name : self.attr(kLayerTensors)) {
    const nb::object saved = state[name];
    const Tensor own = Convert<Tensor>::from(self.attr(name));
    const Tensor* const value = tensor_in(saved);
    if (value == nullptr || value->shape() != own.shape())
      refuse("the saved '{}' does not fit its layer", text_from(name));
    if (nb::cast<bool>(self.attr("_tie")(name, saved))) continue;
    if (detail::TensorAccess::pointer(*value).use_count() > 1)
      refuse("the copy of this layer cannot share its '{}' with another layer", text_from(name));
    detail::move_tensor(own, *value);
    hold_parameter(saved, own);
  }
}

void restore_module(nb::handle self, const nb::dict& state) {
  if (is_module(self) && !nb::inst_ready(self) && state.contains(kLayerArguments)) restore_layer(self, state);
  nn::Module& module = module_in(self);
  // The sub-modules are added afterwards, and so keep their own modes.
  const auto [training, synchronized] = nb::cast<std::pair<bool, bool>>(state["_modes"]);
  module.train(training);
  module.synchronize_batch_norm(synchronized);
  const nb::dict attributes = nb::inst_dict(self);
  attributes.attr("clear")();
  attributes.attr("update")(state);
  nb::del(attributes["_modes"]);
  module.set_members({});
}

void convert_module(nb::handle self, nb::handle target) {
  if (names_device(target))
    updated_module(self).to(Convert<Device>::from(target));
  else
    updated_module(self).to(Convert<DType>::from(target));
}

bool has_own_train(nb::handle module) {
  return nb::inst_dict(module).contains("train") ||
         !nb::type_lookup(module.type(), "train").is(nb::type_lookup(nb::type<nn::Module>(), "train"));
}

/// The outermost modules below `parent` that override train().
void find_own_trains(nb::handle parent, std::vector<nb::object>& found, std::unordered_set<PyObject*>& seen) {
  for (const PythonMember& member : members_of(parent)) {
    if (!is_module(member.object) || !seen.insert(member.object.ptr()).second) continue;
    has_own_train(member.object) ? found.push_back(member.object)
                                 : find_own_trains(member.object, found, seen);
  }
}

/// Module.train(). As in PyTorch, a sub-module that overrides it sets its own mode and those below it.
void set_mode(nb::handle self, bool on) {
  const nn::Module& module = updated_module(self);
  std::vector<nb::object> overriding;
  std::unordered_set<PyObject*> seen;
  find_own_trains(self, overriding, seen);
  std::vector<std::unique_ptr<nn::InMode>> kept;
  kept.reserve(overriding.size());
  for (const nb::object& each : overriding) kept.push_back(std::make_unique<nn::InMode>(module_in(each), on));
  module.train(on);
  while (!kept.empty()) kept.pop_back();
  for (const nb::object& each : overriding) each.attr("train")(on);
}

struct InModeObject {
  nb::object module;
  bool training;
  std::vector<std::shared_ptr<nn::InMode>> entered = {};
};

void bind_in_mode(nb::module_& module) {
  static const std::array<PyType_Slot, 2> kSlots{
      {{Py_tp_traverse, reinterpret_cast<void*>(+[](PyObject* self, visitproc visit, void* arg) {
          Py_VISIT(Py_TYPE(self));
          if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<InModeObject>(self)->module.ptr());
          return 0;
        })},
       {}}};
  nb::class_<InModeObject>(module, "InMode", nb::type_slots(kSlots.data()),
                           "A context manager that sets the mode of a module and all below it, and "
                           "afterwards restores each. It calls no override of train().")
      .def(nb::init<nb::object, bool>(), "module"_a, "training"_a,
           nb::sig("def __init__(self, module: Module, training: bool) -> None"))
      .def("__enter__",
           [](InModeObject& self) {
             self.entered.push_back(std::make_shared<nn::InMode>(updated_module(self.module), self.training));
           })
      .def(
          "__exit__",
          [](InModeObject& self, const nb::args& /*error*/) {
            if (!self.entered.empty()) self.entered.pop_back();
          },
          nb::sig("def __exit__(self, *error: object) -> None"));
}

}  // namespace

// The methods take a handle, so that they also work in a subclass that has not called super().__init__().
void bind_module(nb::module_& module) {
  bind_member_tensor<ParameterObject>(
      module, "Parameter", nn::make_parameter,
      "A tensor that is trained once it is assigned to a module's attribute.");
  bind_member_tensor<BufferObject>(module, "Buffer", nn::make_buffer,
                                   "Like a Parameter, but saved and not trained, such as a running mean.");
  nb::class_<nn::Module>(module, "Module", nb::dynamic_attr(), nb::is_weak_referenceable(),
                         "A part of a network. Derive from it, assign modules, parameters and buffers to "
                         "attributes, alone or in\n"
                         "lists, tuples and dicts, and write forward().")
      .def("__init__", [](nb::handle self) { module_in(self); })
      .def(
          "__setattr__",
          [](nb::handle self, const nb::str& name, nb::handle value) { set_attribute(self, name, value); },
          "name"_a, "value"_a.none())
      .def(
          "__delattr__", [](nb::handle self, const nb::str& name) { set_attribute(self, name, {}); },
          "name"_a)
      .def(
          "__call__",
          [](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
            module_in(self);
            PyObject* const result = PyObject_Call(self.attr("forward").ptr(), args.ptr(), kwargs.ptr());
            if (result == nullptr) throw nb::python_error();
            return nb::steal(result);
          },
          nb::sig("def __call__(self: _HasForward[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R"),
          "Runs forward().")
      .def(
          "forward",
          [](nb::handle self, const nb::args& /*args*/, const nb::kwargs& /*kwargs*/) {
            PyErr_Format(PyExc_NotImplementedError, "%s has no forward()", Py_TYPE(self.ptr())->tp_name);
            throw nb::python_error();
          },
          nb::sig("def forward(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"),
          "The computation, which a subclass defines.")
      .def(
          "parameters", [](nb::handle self) { return updated_module(self).parameters(); },
          "The parameters of this module and its sub-modules, in the order of assignment and without "
          "repeats.")
      .def(
          "named_parameters", [](nb::handle self) { return named_tensors(self, true); },
          "parameters() by dotted path, such as 'layers.0.weight'. A tied parameter has its first name.")
      .def(
          "state", [](nb::handle self) { return named_tensors(self, false); },
          "Parameters and buffers by dotted path, like PyTorch's state_dict(). They are not copies.")
      .def(
          "load_state",
          [](nb::handle self, const NamedTensors& values) { updated_module(self).load_state(values); },
          "values"_a,
          "Copies tensors or arrays into state() in place. Nothing is written unless all names and shapes "
          "match, but the generator of a Dropout may be missing.")
      .def(
          "parameter_count", [](nb::handle self) { return updated_module(self).parameter_count(); },
          "The number of elements in parameters().")
      .def(
          "named_children", [](nb::handle self) { return named_modules(self, false); },
          "The direct sub-modules by name, without repeats.")
      .def(
          "children",
          [](nb::handle self) { return nb::borrow<ModuleList>(named_modules(self, false).values()); },
          "The direct sub-modules, without repeats.")
      .def(
          "named_modules", [](nb::handle self) { return named_modules(self, true); },
          "This module, named '', and all below it by dotted path, without repeats.")
      .def(
          "modules",
          [](nb::handle self) { return nb::borrow<ModuleList>(named_modules(self, true).values()); },
          "This module and all below it, without repeats.")
      .def(
          "train",
          [](nb::handle self, bool on) {
            set_mode(self, on);
            return nb::borrow(self);
          },
          "on"_a = true, nb::sig("def train(self, on: bool = True) -> typing_extensions.Self"),
          "Sets the mode here and in every sub-module. A compiled function records a program for each mode.")
      .def(
          "eval", [](nb::handle self) { return self.attr("train")(false); },
          nb::sig("def eval(self) -> typing_extensions.Self"), "Short for train(False).")
      .def_prop_ro(
          "training", [](nb::handle self) { return module_in(self).training(); },
          "Whether the module is in training mode, as it is at first.")
      .def(
          "synchronize_batch_norm",
          [](nb::handle self, bool on) { updated_module(self).synchronize_batch_norm(on); }, "on"_a = true,
          "Makes every batch norm in this module take its statistics over all ranks.")
      .def(
          "to",
          [](nb::handle self, nb::handle target) {
            convert_module(self, target);
            return nb::borrow(self);
          },
          "target"_a, nb::sig("def to(self, target: tachy.typing.DTypeLike) -> typing_extensions.Self"),
          "Converts the floating-point tensors to a type, or moves all tensors to a device such as 'cuda', "
          "in\n"
          "place. Make optimisers afterwards.")
      .def("extra_repr", layer_arguments, "What repr() shows before the members. A subclass may override it.")
      .def("__repr__", module_repr)
      .def("__getstate__", module_state, nb::sig("def __getstate__(self) -> dict[str, typing.Any]"))
      .def("__setstate__", restore_module, "state"_a,
           nb::sig("def __setstate__(self, state: dict[str, typing.Any]) -> None"))
      .def("__reduce__", [](nb::handle self) {
        return nb::make_tuple(nb::module_::import_("copyreg").attr("__newobj__"), nb::make_tuple(self.type()),
                              self.attr("__getstate__")());
      });
  bind_in_mode(module);
}

}  // namespace tachy::python
