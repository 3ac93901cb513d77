#include "guards.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include <tachy/core/detail/tensor_impl.h>

#include "arrays.h"
#include "casters.h"
#include "topics.h"

namespace tachy::python {
namespace {

using namespace nb::literals;

/// Values that are nested deeper count as different, which also ends a cycle.
constexpr int kDeepestValue = 16;

/// Stands for an entry, an attribute or a variable that does not exist.
PyObject* missing_value = nullptr;

PyTypeObject* as_type(nb::handle type) { return reinterpret_cast<PyTypeObject*>(type.ptr()); }

nb::object checked_result(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::span<PyObject*> items_in(nb::handle list_or_tuple) {
  return {PySequence_Fast_ITEMS(list_or_tuple.ptr()), static_cast<size_t>(Py_SIZE(list_or_tuple.ptr()))};
}

/// The items of a collection, or the keys and values of a dict in turn.
nb::tuple contents_of(nb::handle collection) {
  if (PyList_Check(collection.ptr())) return nb::tuple(checked_result(PyList_AsTuple(collection.ptr())));
  if (!PyDict_Check(collection.ptr())) return nb::tuple(collection);
  nb::list entries;
  for (const auto [key, value] : nb::borrow<nb::dict>(collection)) {
    entries.append(key);
    entries.append(value);
  }
  // Only the iterator of an OrderedDict knows its order.
  if (PyODict_Check(collection.ptr())) entries.extend(nb::handle(&PyODict_Type).attr("__iter__")(collection));
  return nb::tuple(entries);
}

bool same_at_depth(nb::handle a, nb::handle b, int depth);

bool same_items(const nb::tuple& a, const nb::tuple& b, int depth) {
  return std::ranges::equal(items_in(a), items_in(b),
                            [depth](PyObject* x, PyObject* y) { return same_at_depth(x, y, depth + 1); });
}

/// Compares what pickle would store, which has the parts of a dataclass, a slice or a NumPy scalar with their
/// types. An object that cannot be pickled is compared with ==.
bool same_parts(nb::handle a, nb::handle b, int depth) {
  const auto parts_of = [](nb::handle object) {
    nb::object parts = nb::steal(PyObject_CallMethod(object.ptr(), "__reduce_ex__", "i", 4));
    if (!parts && PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
    return parts;
  };
  const nb::object first = parts_of(a);
  const nb::object second = parts_of(b);
  if (first && second) return same_at_depth(first, second, depth + 1);
  const nb::object equal = nb::steal(PyObject_RichCompare(a.ptr(), b.ptr(), Py_EQ));
  PyErr_Clear();
  return equal.is(Py_True);
}

bool same_at_depth(nb::handle a, nb::handle b, int depth) {
  if (a.is(b)) return true;
  if (!a.type().is(b.type()) || depth == kDeepestValue) return false;
  if (PyFloat_Check(a.ptr())) {
    const double x = PyFloat_AS_DOUBLE(a.ptr());
    const double y = PyFloat_AS_DOUBLE(b.ptr());
    return std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(y) || (std::isnan(x) && std::isnan(y));
  }
  if (is_plain(a)) return a.equal(b);
  if (PyTuple_Check(a.ptr())) return same_items(nb::borrow<nb::tuple>(a), nb::borrow<nb::tuple>(b), depth);
  if (PyList_CheckExact(a.ptr()) || PyDict_CheckExact(a.ptr()))
    return same_items(contents_of(a), contents_of(b), depth);
  if (const Tensor* x = tensor_in(a), *y = tensor_in(b); x != nullptr && y != nullptr)
    return detail::TensorAccess::pointer(*x) == detail::TensorAccess::pointer(*y);
  return !goes_by_identity(a) && same_parts(a, b, depth);
}

/// A borrowed reference to the value, for the kinds that need no new object. Null if it is missing.
PyObject* stored_value(Guard::Kind kind, PyObject* owner, PyObject* key) {
  switch (kind) {
    case Guard::Kind::class_attribute: return _PyType_Lookup(as_type(owner), key);
    case Guard::Kind::cell: return PyCell_GET(owner);
    case Guard::Kind::code: return PyFunction_GET_CODE(owner);
    default: break;
  }
  if (PyDict_Check(owner)) {
    PyObject* const value = PyDict_GetItemWithError(owner, key);
    if (value == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
    return value;
  }
  const Py_ssize_t length = PyList_GET_SIZE(owner);
  const Py_ssize_t index = PyNumber_AsSsize_t(key, nullptr);
  return index < -length || index >= length ? nullptr
                                            : PyList_GET_ITEM(owner, index < 0 ? index + length : index);
}

nb::object object_dict_of(nb::handle owner, nb::handle type) {
  return owner.type().is(type) ? checked_result(PyObject_GenericGetDict(owner.ptr(), nullptr)) : nb::none();
}

/// -1 for an object that has none, such as an array without axes.
Py_ssize_t length_of(nb::handle object) {
  const Py_ssize_t length = PyObject_Size(object.ptr());
  if (length < 0) PyErr_Clear();
  return length;
}

nb::object current_value(Guard::Kind kind, nb::handle owner, nb::handle key) {
  switch (kind) {
    case Guard::Kind::attribute: return nb::getattr(owner, key, missing_value);
    case Guard::Kind::object_dict: return object_dict_of(owner, key);
    case Guard::Kind::contents: return contents_of(owner);
    case Guard::Kind::length: return nb::int_(length_of(owner));
    case Guard::Kind::context_variable: return owner.attr("get")(nb::handle(missing_value));
    case Guard::Kind::bytes: return numpy().attr("asarray")(owner).attr("tobytes")();
    case Guard::Kind::unknown: return nb::borrow(missing_value);
    default: {
      PyObject* const value = stored_value(kind, owner.ptr(), key.ptr());
      return nb::borrow(value != nullptr ? value : missing_value);
    }
  }
}

bool has_identical_contents(PyObject* collection, std::span<PyObject*> expected) {
  if (PyList_Check(collection)) return std::ranges::equal(items_in(collection), expected);
  if (!PyDict_Check(collection) || 2 * PyDict_GET_SIZE(collection) != std::ssize(expected)) return false;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0, i = 0; PyDict_Next(collection, &position, &key, &value) != 0; i += 2) {
    if (key != expected[i] || value != expected[i + 1]) return false;
  }
  return true;
}

bool has_identical_bytes(PyObject* array, PyObject* expected) {
  Py_buffer view;
  if (PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS) != 0) {
    PyErr_Clear();
    return false;
  }
  const bool is_same = view.len == PyBytes_GET_SIZE(expected) &&
                       std::memcmp(view.buf, PyBytes_AS_STRING(expected), view.len) == 0;
  PyBuffer_Release(&view);
  return is_same;
}

/// The objects that `object` refers to.
std::vector<PyObject*> referents_of(nb::handle object) {
  std::vector<PyObject*> referents;
  const auto add = [](PyObject* referent, void* found) {
    static_cast<std::vector<PyObject*>*>(found)->push_back(referent);
    return 0;
  };
  if (PyObject_IS_GC(object.ptr()) != 0) Py_TYPE(object.ptr())->tp_traverse(object.ptr(), add, &referents);
  return referents;
}

}  // namespace

bool is_plain(nb::handle object) {
  PyObject* const raw = object.ptr();
  return PyFloat_CheckExact(raw) || PyLong_CheckExact(raw) || PyBool_Check(raw) || object.is_none() ||
         PyUnicode_CheckExact(raw) || PyBytes_CheckExact(raw);
}

bool goes_by_identity(nb::handle object) {
  PyTypeObject* const type = Py_TYPE(object.ptr());
  // Arrays and tensors have an elementwise ==, and so no hash.
  return type->tp_richcompare == PyBaseObject_Type.tp_richcompare || tensor_in(object) != nullptr ||
         (type->tp_hash == PyObject_HashNotImplemented && is_array(object));
}

bool same_value(nb::handle a, nb::handle b) { return same_at_depth(a, b, 0); }

Guard::Guard(nb::handle fields)
    : kind_(nb::cast<Kind>(fields[0])),
      owner_(fields[1]),
      key_(fields[2]),
      value_(fields[3]),
      label_(fields[4]) {}

bool Guard::is_identical() const {
  switch (kind_) {
    case Kind::contents: return has_identical_contents(owner_.ptr(), items_in(value_));
    case Kind::length: return length_of(owner_) == PyLong_AsSsize_t(value_.ptr());
    case Kind::bytes: return has_identical_bytes(owner_.ptr(), value_.ptr());
    case Kind::object_dict: return value_.is(object_dict_of(owner_, key_));
    case Kind::attribute:
    case Kind::context_variable:
    case Kind::unknown: return false;
    default: break;
  }
  if (kind_ == Kind::item && !value_.is(missing_value) && PyDict_Check(owner_.ptr())) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    Py_ssize_t position = position_;
    if (PyDict_Next(owner_.ptr(), &position, &key, &value) != 0 && key_.is(key)) return value_.is(value);
    // Each failure tries the next position, so that finding the key costs no call more than a constant.
    position_ = position > position_ ? position : 0;
  }
  PyObject* const value = stored_value(kind_, owner_.ptr(), key_.ptr());
  return value_.is(value != nullptr ? value : missing_value);
}

bool Guard::has_same_value() const {
  return !always_fails() && same_value(value_, current_value(kind_, owner_, key_));
}

void Guard::traverse(const std::function<void(nb::handle)>& visit) const {
  for (const nb::object* reference : {&owner_, &key_, &value_, &label_}) visit(*reference);
}

void DroppedObjects::count(nb::handle object) {
  for (std::vector<PyObject*> pending{object.ptr()}; !pending.empty();) {
    PyObject* const next = pending.back();
    pending.pop_back();
    if (is_plain(next) || ++counts_[next] != Py_REFCNT(next)) continue;
    const std::vector<PyObject*> referents = referents_of(next);
    pending.insert(pending.end(), referents.begin(), referents.end());
  }
}

bool DroppedObjects::cannot_recur(nb::handle value, int depth) const {
  const auto found = counts_.find(value.ptr());
  if (found == counts_.end() || found->second != Py_REFCNT(value.ptr()) || depth == kDeepestValue)
    return false;
  return goes_by_identity(value) || std::ranges::any_of(referents_of(value), [&](PyObject* part) {
           return cannot_recur(part, depth + 1);
         });
}

void bind_guards(nb::module_& module) {
  missing_value = nb::handle(&PyBaseObject_Type)().release().ptr();
  module.attr("MISSING") = nb::handle(missing_value);
  nb::enum_<Guard::Kind>(module, "GuardKind", "Where a value that a compiled function has read is stored.")
      .value("item", Guard::Kind::item)
      .value("class_attribute", Guard::Kind::class_attribute)
      .value("attribute", Guard::Kind::attribute)
      .value("object_dict", Guard::Kind::object_dict)
      .value("cell", Guard::Kind::cell)
      .value("code", Guard::Kind::code)
      .value("contents", Guard::Kind::contents)
      .value("length", Guard::Kind::length)
      .value("context_variable", Guard::Kind::context_variable)
      .value("bytes", Guard::Kind::bytes)
      .value("unknown", Guard::Kind::unknown);
  module.def("current_value", current_value, "kind"_a, "owner"_a, "key"_a.none(),
             "The value that a guard would find. `owner` must have the type that `kind` needs.");
  module.def("same_value", same_value, "a"_a.none(), "b"_a.none(),
             "Whether a function that was recorded with `a` would do the same with `b`.");
}

}  // namespace tachy::python
