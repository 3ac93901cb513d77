#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <thread>

#include <tachy/experiment/run.h>
#include <tachy/rl/env.h>

// The module tachy._core, which only the package uses. The engine works without the GIL.
namespace tachy::python {

namespace nb = nanobind;
using Path = std::filesystem::path;
using Floats = nb::ndarray<nb::numpy, float>;
template <class T>
using Given = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

void bind_agents(nb::module_& module);
void bind_classifiers(nb::module_& module);
void bind_exit(nb::module_& module);

/// Releases the GIL for its lifetime. Python does not end while one exists; see exit.cpp.
class EngineCall {
 public:
  /// It begins with raise_if_must_exit().
  EngineCall();
  ~EngineCall();
  EngineCall(const EngineCall&) = delete;
  EngineCall& operator=(const EngineCall&) = delete;

 private:
  std::optional<nb::gil_scoped_release> unlock_;
};

/// Whether another thread has begun to end Python.
bool must_exit();
/// Raises SystemExit if so, which ends a thread without a message. It needs the GIL.
void raise_if_must_exit();

/// A copy. It needs the GIL.
Floats to_numpy(const Tensor& values);

template <class T>
Tensor to_tensor(const Given<T>& array) {
  return Tensor::from(std::span(array.data(), array.size()),
                      Shape(std::vector<int64_t>(array.shape_ptr(), array.shape_ptr() + array.ndim())));
}

/// Throws the C++ InputError for a Python one, so that the command line knows it; and else `error` again.
[[noreturn]] void rethrow(nb::python_error& error);

/// On an adapter from tachy/_adapters.py. Both need the GIL.
std::unique_ptr<rl::Env> hosted_env(nb::object adapter);
/// Has make_env() ask Gymnasium for the ids that it lacks.
void host_gymnasium();

/// Keeps a second thread out of an object, and says so. The thread inside may come in again, as from a
/// callback.
class ExclusiveUse {
 public:
  using Holder = std::atomic<std::thread::id>;

  explicit ExclusiveUse(Holder& holder);
  ~ExclusiveUse();
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;

  /// Throws unless this is the thread's outermost.
  void require_outermost(std::string_view call) const;

 private:
  Holder& holder_;
  bool is_outermost_;
};

/// How one call trains.
struct Session {
  /// Called some times a second with the steps so far; it gives whether to go on.
  nb::callable tick;
  /// After each step; it gives whether to go on.
  std::optional<nb::callable> callback;
  /// Called with the scores of each evaluation.
  nb::callable on_evaluation;
  std::optional<Path> folder;
  bool overwrite = false;
  /// The folder holds this trainer's run.
  bool goes_on = false;
};

/// Trains to the job's budget. It gives the run's latest evaluation, or without a folder the one at the end.
/// Call it with the GIL.
experiment::Scores drive(experiment::Job job, const Session& session);

}  // namespace tachy::python
