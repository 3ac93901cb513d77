#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <thread>

#include <tachy/core/error.h>
#include <tachy/experiment/run.h>
#include <tachy/rl/vector_env.h>

/// An option's value crosses as a str, bool, int, float or list.
template <>
struct nanobind::detail::type_caster<tachy::experiment::OptionValue> {
  NB_TYPE_CASTER(tachy::experiment::OptionValue, const_name("object"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return try_cast(source, value.variant);
  }
  static handle from_cpp(const Value& option, rv_policy policy, cleanup_list* cleanup) noexcept {
    return make_caster<decltype(option.variant)>::from_cpp(option.variant, policy, cleanup);
  }
};

// Shared by the bindings of tachy._core, the package's private module. C++ work runs without the GIL.
namespace tachy::python {

namespace nb = nanobind;
using Path = std::filesystem::path;
template <class T>
using InputArray = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

/// Releases the GIL for its lifetime. Interpreter shutdown waits while one exists; see exit.cpp.
class EngineCall {
 public:
  /// Raises SystemExit if must_exit().
  EngineCall();
  ~EngineCall();
  EngineCall(const EngineCall&) = delete;
  EngineCall& operator=(const EngineCall&) = delete;

 private:
  std::optional<nb::gil_scoped_release> unlock_;
};

/// Whether another thread has begun to shut the interpreter down.
bool must_exit();
/// Raises SystemExit, which ends a thread silently, if must_exit(). Needs the GIL.
void raise_if_must_exit();

template <class T>
Tensor to_tensor(const InputArray<T>& array) {
  return Tensor::from(std::span(array.data(), array.size()),
                      Shape(std::vector<int64_t>(array.shape_ptr(), array.shape_ptr() + array.ndim())));
}

/// Runs `call` with the GIL held. A Python InputError becomes the C++ one, which callers can catch.
template <class Call>
auto in_python(const Call& call) {
  const nb::gil_scoped_acquire lock;
  try {
    return call();
  } catch (nb::python_error& error) {
    if (!error.matches(nb::module_::import_("tachy._core").attr("InputError"))) throw;
    throw InputError(nb::str(error.value()).c_str());
  }
}

/// Wraps an Adapter of tachy/_adapters.py as a batch of environments. Needs the GIL.
std::unique_ptr<rl::VectorEnv> env_from_adapter(nb::object adapter);
/// Makes rl::make_env() fall back to gymnasium.make() for ids that are not registered in C++.
void register_gymnasium();

/// A reentrant lock on an object, which throws instead of waiting if another thread holds it.
class ExclusiveUse {
 public:
  using Holder = std::atomic<std::thread::id>;

  explicit ExclusiveUse(Holder& holder);
  ~ExclusiveUse();
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;

  /// Throws if this is a nested use, as from a callback during training.
  void require_outermost(std::string_view call) const;

 private:
  Holder& holder_;
  bool is_outermost_;
};

/// Wraps a method of a class with a `holder`, so that it throws if another thread is using the object.
template <class Self, class Result, class... Args>
auto exclusive(Result (Self::*method)(Args...)) {
  return [method](Self& self, Args... args) {
    const ExclusiveUse use(self.holder);
    return (self.*method)(args...);
  };
}

/// Trains up to the job's `steps`, with the callbacks and the run folder of a Session of tachy/_training.py.
/// Needs the GIL.
experiment::Summary run_session(experiment::Job job, nb::handle session);

}  // namespace tachy::python
