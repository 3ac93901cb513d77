#pragma once

#include <functional>
#include <memory>
#include <set>

#include "common.h"

// How C++ objects hold and call Python's: so that the garbage collector sees the references, and so that a
// compiled C++ function notices when a Python value that it has recorded changes.
namespace tachy::python {

/// Call it wherever Python code may have run on behalf of C++, or just before C++ takes over. Guards are
/// checked only after that, so a loop without Python never waits for the GIL.
void note_python_ran();

/// A set of references from C++ to Python. Its Python object shows them all to the garbage collector, so
/// whatever owns one of them must also refer to that object. Only the destructor may run without the GIL.
class References {
 public:
  /// Something that owns references.
  class Holder {
   public:
    explicit Holder(std::shared_ptr<References> set) : set_(std::move(set)) { set_->holders_.insert(this); }
    virtual ~Holder() { leave_set(); }
    Holder(const Holder&) = delete;
    Holder& operator=(const Holder&) = delete;

    virtual void traverse(const std::function<void(nb::handle)>& visit) const = 0;
    const std::shared_ptr<References>& set() const { return set_; }

   protected:
    /// A destructor calls this first, since dropping a reference may run the garbage collector.
    void leave_set() const { set_->holders_.erase(this); }

   private:
    std::shared_ptr<References> set_;
  };

  /// The set in a tachy._core.References.
  static const std::shared_ptr<References>& in(nb::handle object);
  static void bind(nb::module_& module);

  /// Whether Python runs without note_python_ran(), as in an environment, so that guards are always checked.
  bool always_checks = false;
  /// The label of a guard that has failed since the latest recording, and the count of such recordings.
  std::string change;
  int changes = 0;

 private:
  std::set<const Holder*> holders_;
};

/// A Python object that C++ keeps. It may be copied and dropped without the GIL; all else needs it.
class Reference {
 public:
  Reference(const std::shared_ptr<References>& set, nb::handle object);

  nb::handle object() const;
  const std::shared_ptr<References>& set() const;
  /// Another object in the same set.
  Reference keep(nb::handle other) const { return {set(), other}; }
  /// A pointer to a part of the object, which keeps the object alive.
  template <class Part>
  std::shared_ptr<Part> share(Part& part) const {
    return {std::make_shared<Reference>(*this), &part};
  }

  /// Calls the object. While a C++ function is recorded, the values that the call reads become its guards.
  template <class... Arguments>
  nb::object operator()(const Arguments&... arguments) const {
    return call(nb::make_tuple<nb::rv_policy::copy>(arguments...));
  }
  nb::object call(const nb::tuple& arguments) const;

 private:
  struct Held;

  std::shared_ptr<Held> held_;
};

/// Runs `call` with the GIL. Unlike in_python(), it leaves each exception as it is, with its traceback.
template <class Call>
auto with_gil(const Call& call) {
  const nb::gil_scoped_acquire lock;
  return call();
}

}  // namespace tachy::python
