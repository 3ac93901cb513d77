// Reports the calls and lines that Python runs. Unlike sys.settrace(), it passes every event on to a debugger
// or a coverage tool that is already tracing, whether that is written in Python or in C.

#include "common.h"
#include "topics.h"

namespace tachy::python {
namespace {

using namespace nb::literals;

class LineTrace {
 public:
  explicit LineTrace(nb::handle hooks)
      : on_call_(hooks.attr("on_call")),
        on_line_(hooks.attr("on_line")),
        on_return_(hooks.attr("on_return")) {
    current = this;
    install();
  }
  ~LineTrace() {
    current = outer_;
    if (thread_->c_tracefunc == trace) PyEval_SetTrace(previous_, previous_argument_.ptr());
  }
  LineTrace(const LineTrace&) = delete;
  LineTrace& operator=(const LineTrace&) = delete;

  /// False if the traced code has replaced the hook, or if this runs inside another hook, where Python calls
  /// none.
  bool is_complete() const { return thread_->c_tracefunc == trace && thread_->tracing == 0; }

 private:
  /// The hook keeps the other's argument, which is what sys.gettrace() returns.
  void install() {
    previous_ = thread_->c_tracefunc;
    previous_argument_ = nb::borrow(thread_->c_traceobj);
    PyEval_SetTrace(trace, previous_argument_.ptr());
  }

  static int trace(PyObject* /*argument*/, PyFrameObject* frame, int event, PyObject* value) {
    return current == nullptr ? 0 : current->handle(frame, event, value);
  }

  int handle(PyFrameObject* frame, int event, PyObject* value) {
    if (previous_ == trace) {
      if (outer_ != nullptr && outer_->handle(frame, event, value) != 0) return -1;
    } else if (previous_ != nullptr) {
      const int status = previous_(previous_argument_.ptr(), frame, event, value);
      if (thread_->c_tracefunc != trace) install();  // a debugger removes its hook on `continue`
      if (status != 0) return status;
    }
    auto* const object = reinterpret_cast<PyObject*>(frame);
    if (muted_ != nullptr) {
      if (event == PyTrace_RETURN && frame == muted_) muted_ = nullptr;
      return 0;
    }
    if (event != PyTrace_CALL && event != PyTrace_LINE && event != PyTrace_RETURN) return 0;
    // A coverage tool turns off the lines of files that it does not measure.
    if (event == PyTrace_CALL && previous_ != nullptr &&
        PyObject_SetAttrString(object, "f_trace_lines", Py_True) != 0)
      return -1;
    const nb::handle hook = event == PyTrace_CALL ? on_call_ : event == PyTrace_LINE ? on_line_ : on_return_;
    const nb::object result = nb::steal(PyObject_CallOneArg(hook.ptr(), object));
    if (result.is(Py_False)) muted_ = frame;
    return result ? 0 : -1;
  }

  static thread_local LineTrace* current;

  nb::object on_call_;
  nb::object on_line_;
  nb::object on_return_;
  LineTrace* outer_ = current;
  PyThreadState* thread_ = PyThreadState_Get();
  Py_tracefunc previous_ = nullptr;
  nb::object previous_argument_;
  /// The frame that is not reported, nor anything that it calls.
  PyFrameObject* muted_ = nullptr;
};

thread_local LineTrace* LineTrace::current = nullptr;

}  // namespace

void bind_line_trace(nb::module_& module) {
  module.def(
      "trace_lines",
      [](const nb::callable& function, nb::handle hooks) {
        const LineTrace trace(hooks);
        const nb::object result = function();
        return nb::make_tuple(result, trace.is_complete());
      },
      "function"_a, "hooks"_a,
      "Calls `function`, and gives its frames to `hooks.on_call`, `on_line` and `on_return`. A frame for "
      "which `on_call` returns False is skipped, with all that it calls. Returns the result, and whether no "
      "event was missed.");
}

}  // namespace tachy::python
