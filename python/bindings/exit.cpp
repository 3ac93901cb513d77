// At shutdown, Python kills a daemon thread when it next asks for the GIL, which aborts the process if C++
// frames are on its stack. So tachy/_exit.py first makes those threads return from C++, and bars re-entry.

#include <algorithm>

#include "common.h"
#include "rl/references.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using ThreadId = unsigned long;  // NOLINT(google-runtime-int): Python's type

/// The thread that runs Python's exit handlers, or 0 until it does.
std::atomic<ThreadId> exiting_thread = 0;

/// The thread of each EngineCall in progress. Protected by the GIL.
std::vector<ThreadId>& threads_in_engine() {
  static std::vector<ThreadId> threads;
  return threads;
}

}  // namespace

bool must_exit() { return exiting_thread != 0 && exiting_thread != PyThread_get_thread_ident(); }

void raise_if_must_exit() {
  if (!must_exit()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

EngineCall::EngineCall() {
  raise_if_must_exit();
  threads_in_engine().push_back(PyThread_get_thread_ident());
  note_python_ran();
  unlock_.emplace();
}

EngineCall::~EngineCall() {
  unlock_.reset();
  threads_in_engine().erase(std::ranges::find(threads_in_engine(), PyThread_get_thread_ident()));
}

void bind_exit(nb::module_& module) {
  module.def("begin_exit", [] { exiting_thread = PyThread_get_thread_ident(); });
  module.def("threads_in_engine", [] { return threads_in_engine(); });
  module.def(
      "raise_system_exit_in", [](ThreadId thread) { PyThreadState_SetAsyncExc(thread, PyExc_SystemExit); },
      "thread"_a);
}

}  // namespace tachy::python
