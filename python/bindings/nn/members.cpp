#include "members.h"

#include <unordered_set>

#include <tachy/core/detail/fail.h>

namespace tachy::python {
namespace {

using detail::refuse;

bool is_subclass_instance(nb::handle object, nb::handle type) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

bool is_parameter(nb::handle object) {
  static const nb::handle type = nb::type<ParameterObject>();
  return is_subclass_instance(object, type) && nb::inst_ready(object);
}

bool is_parameter_or_buffer(nb::handle object) {
  static const nb::handle type = nb::type<BufferObject>();
  return is_parameter(object) || (is_subclass_instance(object, type) && nb::inst_ready(object));
}

const char* class_name(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

/// Finds the members in one attribute.
class MemberSearch {
 public:
  MemberSearch(std::vector<PythonMember>& found, nb::handle name, nb::handle value) : found_(found) {
    visit(nb::borrow(name), nb::borrow(value));
  }

 private:
  /// A container is taken for data after this many items in a row that are not members. So a vocabulary or
  /// a history of losses does not slow down every call of parameters().
  static constexpr int kMaxOtherItems = 1000;

  void visit(const nb::object& key, const nb::object& value) {
    PyObject* const raw = value.ptr();
    if (is_module(value) || is_parameter_or_buffer(value)) {
      std::string name;
      for (const auto& [outer_key, container] : path_)
        name += nb::cast<std::string>(nb::str(outer_key)) + '.';
      found_.push_back({name + nb::cast<std::string>(nb::str(nb::handle(key))), value, !path_.empty()});
      other_items_ = 0;
      return;
    }
    ++other_items_;
    if (PyAnySet_Check(raw)) refuse_members_in_set(key, value);
    if (!PyList_Check(raw) && !PyTuple_Check(raw) && !PyDict_Check(raw)) return;
    if (std::ranges::any_of(path_, [&](const auto& outer) { return outer.second.is(value); })) return;
    path_.emplace_back(key, value);
    if (PyDict_Check(raw)) {
      PyObject* inner_key = nullptr;
      PyObject* item = nullptr;
      for (Py_ssize_t at = 0; other_items_ < kMaxOtherItems && PyDict_Next(raw, &at, &inner_key, &item) != 0;)
        visit(nb::borrow(inner_key), nb::borrow(item));
    } else {
      for (Py_ssize_t i = 0; other_items_ < kMaxOtherItems && i < PySequence_Fast_GET_SIZE(raw); ++i)
        visit(nb::int_(i), nb::borrow(PySequence_Fast_GET_ITEM(raw, i)));
    }
    path_.pop_back();
  }

  void refuse_members_in_set(nb::handle key, nb::handle set) {
    for (const nb::handle item : set) {
      if (++other_items_ > kMaxOtherItems) return;
      if (!is_module(item) && !is_parameter_or_buffer(item)) continue;
      refuse(
          "the {} in the set '{}' would be neither trained nor saved, since a set has no order; use a list",
          class_name(item), nb::str(key).c_str());
    }
  }

  std::vector<PythonMember>& found_;
  /// The containers around the current item, each with its key.
  std::vector<std::pair<nb::handle, nb::handle>> path_;
  int other_items_ = 0;
};

std::vector<PythonMember> members_in(nb::handle name, nb::handle value) {
  std::vector<PythonMember> found;
  if (value) const MemberSearch search(found, name, value);
  return found;
}

nn::Module::Member to_member(const PythonMember& member) {
  if (is_module(member.object)) return {.name = member.name, .child = &module_in(member.object)};
  return {member.name, *tensor_in(member.object), is_parameter(member.object)};
}

/// Brings the members of C++ modules up to date, each module after its sub-modules.
class MemberUpdate {
 public:
  void update(nb::handle module) {
    const std::vector<PythonMember> found = members_of(module);
    update_children(module, found);
    std::vector<nn::Module::Member> members;
    for (const PythonMember& member : found) {
      if (!member.is_in_container) seen_.insert(member.object.ptr());
    }
    for (const PythonMember& member : found) {
      // A list such as `self.trained = self.parameters()` only refers to tensors that have names already.
      if (!member.is_in_container || is_module(member.object) || seen_.insert(member.object.ptr()).second)
        members.push_back(to_member(member));
    }
    module_in(module).set_members(members);
  }

  void update_children(nb::handle module, const std::vector<PythonMember>& members) {
    if (parents_.size() == kMaxDepth) refuse("modules are nested more than {} deep", kMaxDepth);
    parents_.push_back(module.ptr());
    for (const PythonMember& member : members) {
      if (!is_module(member.object)) continue;
      if (std::ranges::count(parents_, member.object.ptr()) > 0) {
        refuse(
            "a module cannot contain itself, but {}.{} leads back to {}; refer to a parent by "
            "weakref.proxy()",
            class_name(module), member.name, class_name(member.object));
      }
      if (seen_.insert(member.object.ptr()).second) update(member.object);
    }
    parents_.pop_back();
  }

 private:
  static constexpr size_t kMaxDepth = 1000;

  std::vector<PyObject*> parents_;
  std::unordered_set<PyObject*> seen_;
};

/// The C++ object of a built-in layer has its own handles and options, which an assignment must not miss.
void assign_in_layer(nb::handle layer, const nb::str& name, nb::handle value) {
  const nb::dict attributes = nb::inst_dict(layer);
  if (!attributes.contains(kLayerTensors)) return;
  if (PySequence_Contains(attributes[kLayerTensors].ptr(), name.ptr()) != 1) {
    // A subclass may keep an argument under its own name, but cannot add the bias that was left out.
    if ((!nb::inst_python_derived(layer) || text_from(name) == "bias") &&
        nb::cast<nb::dict>(attributes[kLayerArguments]).contains(name))
      refuse("{}.{} is fixed when the layer is made", class_name(layer), name.c_str());
    return;
  }
  if (!value || value.is_none())
    refuse("{}.{} cannot be removed; make the layer without it", class_name(layer), name.c_str());
  const Tensor old = Convert<Tensor>::from(attributes[name]);
  const Tensor* const given = is_parameter(value) ? tensor_in(value) : nullptr;
  if (given != nullptr && given->shape() != old.shape()) {
    refuse("{}.{} has the shape {}, not {}; make a layer of that size", class_name(layer), name.c_str(),
           to_string(old.shape()), to_string(given->shape()));
  }
  if (given == nullptr || !nb::cast<bool>(layer.attr("_tie")(name, value))) {
    refuse("{0}.{1} cannot be replaced by this; write its values with {1}.assign()", class_name(layer),
           name.c_str());
  }
}

}  // namespace

bool is_module(nb::handle object) {
  static const nb::handle type = nb::type<nn::Module>();
  return is_subclass_instance(object, type);
}

std::vector<PythonMember> members_of(nb::handle module) {
  if (!is_module(module)) refuse_type("a module", module);
  std::vector<PythonMember> found;
  const nb::dict attributes = nb::inst_dict(module);
  for (const auto [name, value] : attributes) const MemberSearch search(found, name, value);
  return found;
}

nn::Module& module_in(nb::handle module) {
  if (!is_module(module)) refuse_type("a module", module);
  if (!nb::inst_ready(module)) {
    if (nb::type_info(module.type()) != typeid(nn::Module))
      refuse("{} must first call super().__init__() with its layer's arguments", class_name(module));
    new (nb::inst_ptr<nn::Module>(module)) nn::Module();
    nb::inst_mark_ready(module);
  }
  return nb::cast<nn::Module&>(module);
}

nn::Module& updated_module(nb::handle module) {
  MemberUpdate().update(module);
  return module_in(module);
}

void set_attribute(nb::handle module, const nb::str& name, nb::handle value) {
  if (!is_module(module)) refuse_type("a module", module);
  const nb::dict attributes = nb::inst_dict(module);
  const nb::object old = attributes.contains(name) ? nb::object(attributes[name]) : nb::object();
  if (old && old.is(value)) return;
  const std::vector<PythonMember> added = members_in(name, value);
  if (old && is_parameter_or_buffer(old) && value && !value.is_none() && added.empty()) {
    refuse(
        "{0}.{1} is a {2}, and assigning a {3} would unregister it; write its values with {1}.assign(), or "
        "assign an nn.{2}",
        class_name(module), name.c_str(), is_parameter(old) ? "Parameter" : "Buffer", class_name(value));
  }
  if (!added.empty()) {
    const nb::object descriptor = nb::type_lookup(module.type(), name);
    if (descriptor && Py_IS_TYPE(descriptor.ptr(), &PyMemberDescr_Type))
      refuse("{}.{} would not be registered; take it out of __slots__", class_name(module), name.c_str());
    MemberUpdate().update_children(module, added);
  }
  assign_in_layer(module, name, value);
  if (PyObject_GenericSetAttr(module.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();

  // Registering at once moves the tensors to a GPU that the others are on, and frees those that were dropped.
  if (!nb::inst_ready(module) && nb::type_info(module.type()) != typeid(nn::Module)) return;
  if (old) {
    if (!added.empty() || !members_in(name, old).empty()) updated_module(module);
  } else if (attributes.contains(name)) {
    for (const PythonMember& member : added) module_in(module).add_member(to_member(member));
  }
}

void publish_tensors(const nn::Module& layer, nb::handle object) {
  nb::dict attributes = nb::inst_dict(object);
  nb::list names;
  for (const nn::Module::Member& member : layer.tensors()) {
    const nb::object tensor =
        nb::inst_alloc(member.trained ? nb::type<ParameterObject>() : nb::type<BufferObject>());
    if (member.trained)
      new (nb::inst_ptr<ParameterObject>(tensor)) ParameterObject(member.tensor);
    else
      new (nb::inst_ptr<BufferObject>(tensor)) BufferObject(member.tensor);
    nb::inst_mark_ready(tensor);
    hold_parameter(tensor, member.tensor);
    attributes[nb::cast(member.name)] = tensor;
    names.append(member.name);
  }
  attributes[kLayerTensors] = nb::tuple(names);
}

}  // namespace tachy::python
