#pragma once

#include <functional>
#include <unordered_map>

#include "common.h"

// Checks on each call that the Python values that a recording read are unchanged. tachy/_compile_guards.py
// decides which values those are. Everything here needs the GIL.
namespace tachy::python {

/// Whether the object is exactly None, a bool, an int, a float, a str or a bytes.
bool is_plain(nb::handle object);

/// Whether the object is a tensor, an array, or of a class without __eq__.
bool goes_by_identity(nb::handle object);

/// Whether a function that was recorded with `a` would do the same with `b`. Unlike ==, it tells 1 from 1.0
/// and 0.0 from -0.0, and a NaN equals itself.
bool same_value(nb::handle a, nb::handle b);

/// One value that a recording depends on.
class Guard {
 public:
  /// Where the value is.
  enum class Kind : uint8_t {
    /// owner[key] of a dict or a list. A dict may be an object's attributes or a module's globals.
    item,
    /// The attribute `key` of the class `owner` or of one of its bases.
    class_attribute,
    /// getattr(owner, key), for an attribute that is not in a dict.
    attribute,
    /// The __dict__ of an object, as long as its class is `key`.
    object_dict,
    /// The variable in a closure's cell.
    cell,
    /// The code of a function.
    code,
    /// All items of a collection, or all keys and values of a dict, as a tuple.
    contents,
    /// len(owner).
    length,
    /// The value of a ContextVar.
    context_variable,
    /// The bytes of an array.
    bytes,
    /// Nowhere that can be checked, so the guard always fails.
    unknown,
  };

  /// Takes (kind, owner, key, value, label). The label names the value for the user.
  explicit Guard(nb::handle fields);

  bool holds() const { return is_identical() || has_same_value(); }
  bool always_fails() const { return kind_ == Kind::unknown; }
  nb::handle value() const { return value_; }
  nb::handle label() const { return label_; }
  /// Calls `visit` on each reference that the guard owns.
  void traverse(const std::function<void(nb::handle)>& visit) const;

 private:
  /// The quick check, by addresses.
  bool is_identical() const;
  bool has_same_value() const;

  Kind kind_;
  /// Where PyDict_Next() last found the key, which is quicker than a look-up.
  mutable Py_ssize_t position_ = 0;
  nb::object owner_;
  nb::object key_;
  nb::object value_;
  nb::object label_;
};

/// Finds the objects that only a compiled function's own references keep alive.
class DroppedObjects {
 public:
  /// Counts one of those references.
  void count(nb::handle object);
  /// Whether no value can be the same_value() as this one again, because the user has dropped a part of it
  /// that goes by identity. Call it once all references are counted.
  bool cannot_recur(nb::handle value, int depth = 0) const;

 private:
  std::unordered_map<PyObject*, Py_ssize_t> counts_;
};

}  // namespace tachy::python
