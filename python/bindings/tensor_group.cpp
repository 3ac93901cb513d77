#include "tensor_group.h"

#include <tachy/core/detail/fail.h>

namespace tachy::python {
namespace {

TensorGroup read_group(nb::handle object, Tensor (*read)(nb::handle)) {
  TensorGroup group;
  if (!PyList_Check(object.ptr()) && nb::hasattr(object, "items")) {
    group.names.emplace();
    for (const nb::handle item : items_of(object.attr("items")())) {
      group.names->push_back(text_from(item[0]));
      group.tensors.push_back(read(item[1]));
    }
  } else {
    for (const nb::handle item : items_of(object)) group.tensors.push_back(read(item));
  }
  return group;
}

}  // namespace

std::vector<Tensor> TensorGroup::in_order_of(const TensorGroup& other, std::string_view caller) const {
  if (!names) return tensors;
  if (!other.names)
    detail::refuse("{}: the parameters have no names; give both as lists, or both as dicts", caller);
  NamedTensors by_name;
  for (size_t i = 0; i < tensors.size(); ++i) by_name[(*names)[i]] = tensors[i];
  std::vector<Tensor> ordered;
  for (const std::string& name : *other.names) {
    auto found = by_name.extract(name);
    if (!found) detail::refuse("{}: the tensor '{}' is missing", caller, name);
    ordered.push_back(std::move(found.mapped()));
  }
  if (!by_name.empty()) detail::refuse("{}: the tensor '{}' is unexpected", caller, by_name.begin()->first);
  return ordered;
}

TensorGroup Convert<TensorGroup>::from(nb::handle object) {
  return read_group(object, Convert<Tensor>::from);
}

nb::object Convert<TensorGroup>::to(const TensorGroup& value) {
  if (!value.names) return nb::cast(value.tensors);
  nb::dict named;
  for (size_t i = 0; i < value.tensors.size(); ++i) named[nb::cast((*value.names)[i])] = value.tensors[i];
  return named;
}

WrittenGroup Convert<WrittenGroup>::from(nb::handle object) {
  return {read_group(object, [](nb::handle item) {
    if (tensor_in(item) == nullptr) refuse_type("a tensor to write into", item);
    return *tensor_in(item);
  })};
}

nb::object Convert<WrittenGroup>::to(const WrittenGroup& value) { return Convert<TensorGroup>::to(value); }

}  // namespace tachy::python
