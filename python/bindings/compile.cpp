// The base class of tachy.CompiledFunction (tachy/_compile.py). A replay runs only the code here.

#include <pthread.h>

#include <bit>
#include <chrono>
#include <mutex>

#include <tachy/core/compiler/compiled_function.h>
#include <tachy/core/detail/fail.h>

#include "arrays.h"
#include "callback.h"
#include "guards.h"
#include "topics.h"
#include "tree.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using detail::CallArguments;
using detail::Recorder;
using detail::Recording;
using detail::refuse;
using detail::Variant;

/// The number of forks that led to this process, and the thread that made the last one.
uint64_t fork_count = 0;
std::thread::id forking_thread;

/// Lets threads take turns at one compiled function. All but `mutex` is protected by the GIL.
struct Turns {
  std::timed_mutex mutex;
  /// The thread whose turn it is, if any, and the number of turns so far.
  std::thread::id holder;
  uint64_t count = 0;
  /// `fork_count` when the function was last used.
  uint64_t forks = fork_count;
};

/// Waits for this thread's turn. Where waiting could last forever, it throws.
class Turn {
 public:
  explicit Turn(Turns& turns) : turns_(turns) {
    if (turns.holder == std::this_thread::get_id())
      refuse("compile: the function was used by code that its own call runs, such as a host kernel");
    if (!turns.mutex.try_lock()) wait();
    turns.holder = std::this_thread::get_id();
    ++turns.count;
    ++held;
  }
  ~Turn() {
    --held;
    turns_.holder = {};
    turns_.mutex.unlock();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  void wait() {
    constexpr std::chrono::milliseconds kPoll(50);
    constexpr std::chrono::seconds kLongestCall(30);
    // A thread that is inside another compiled function may be what the holder is waiting for.
    const auto patience = held > 0 ? std::chrono::seconds(1) : kLongestCall;
    uint64_t count = turns_.count;
    for (std::chrono::milliseconds waited(0); waited < patience; waited += kPoll) {
      if (const EngineCall call; turns_.mutex.try_lock_for(kPoll)) return;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (std::exchange(count, turns_.count) != turns_.count) waited = {};
    }
    refuse(
        "compile: another thread has been in one call of this function for {} s, and may be waiting for this "
        "one",
        patience.count());
  }

  /// The number of turns that this thread holds.
  static thread_local int held;

  Turns& turns_;
};

thread_local int Turn::held = 0;

/// The arguments of the call in progress, and what made a recording unfit for it.
struct PythonCall {
  Tree tree;
  std::vector<Tensor> tensors;
  std::vector<Tensor> results;
  /// The label of the first guard that failed, or None for a static argument. Null if nothing failed.
  nb::object change;

  /// A write to an array that had to be copied would be lost. For a NumPy scalar, `x += 1` is no write.
  void check_writes() const {
    for (const size_t i : tree.arrays()) {
      const detail::Storage& storage = *detail::impl_of(tensors[i]).storage;
      if (storage.sharing || storage.version == 0 || tensors[i].rank() == 0) continue;
      refuse(
          "{}: the compiled function writes to tensor {} of its arguments, but got a copy of that array, "
          "which "
          "may be read-only or of a type that tachy lacks; pass a tensor",
          user_line(), i + 1);
    }
  }
};

/// The Python side of one recording.
struct PythonState final : detail::HostState {
  explicit PythonState(PythonCall& current_call) : call(current_call), arguments(current_call.tree) {}

  bool holds() const override {
    const auto fail = [&](nb::handle label) {
      if (!call.change) call.change = nb::borrow(label);
      return false;
    };
    if (!std::ranges::equal(arguments.constants(), call.tree.constants(), same_value))
      return fail(nb::none());
    for (const Guard& guard : guards) {
      if (!guard.holds()) return fail(guard.label());
    }
    return true;
  }

  bool has_results_of(const HostState& other) const override {
    const Tree& others = static_cast<const PythonState&>(other).results;
    // A result such as a new instance of a plain class differs in every recording, which shows no change.
    const auto is_alike = [](nb::handle a, nb::handle b) {
      return goes_by_identity(a) ? a.type().is(b.type()) : same_value(a, b);
    };
    return results.structure() == others.structure() &&
           std::ranges::equal(results.constants(), others.constants(), is_alike);
  }

  bool can_hold_again(const DroppedObjects& dropped) const {
    const auto is_gone = [&](nb::handle value) { return dropped.cannot_recur(value); };
    return std::ranges::none_of(arguments.constants(), is_gone) &&
           std::ranges::none_of(guards,
                                [&](const Guard& x) { return x.always_fails() || is_gone(x.value()); });
  }

  void traverse(const std::function<void(nb::handle)>& visit) const {
    for (const Tree* tree : {&arguments, &results}) std::ranges::for_each(tree->constants(), std::ref(visit));
    for (const Guard& guard : guards) guard.traverse(visit);
    for (const Callback& kernel : kernels) visit(*kernel);
  }

  PythonCall& call;
  Tree arguments;
  std::vector<Guard> guards;
  Tree results;
  std::vector<Callback> kernels;
};

const PythonState& state_of(const Recording& recording) {
  return static_cast<const PythonState&>(*recording.host);
}

/// Calls a method of the Python class, which runs the user's code. Shutdown then waits for this thread.
nb::object run_python(nb::handle self, const char* method, nb::handle arguments) {
  const EngineCall call;
  const nb::gil_scoped_acquire lock;
  return self.attr(method)(*arguments);
}

class CompiledBase final : public detail::CompiledFunction {
 public:
  CompiledBase(bool check, bool profile, std::vector<std::string> disabled_passes, bool recheck)
      : CompiledFunction({check, profile, std::move(disabled_passes), recheck}) {}
  // The recordings refer to call_.
  ~CompiledBase() override { clear(); }

  nb::object call(nb::handle self, nb::handle positional, nb::handle keywords) {
    if (runs_directly()) return call_directly(self, positional, keywords);
    const Turn turn = take_turn();
    const auto finish = [](PythonCall* call) {
      call->tree.clear();
      call->tensors.clear();
      call->results.clear();
      call->change.reset();
    };
    const std::unique_ptr<PythonCall, decltype(finish)> on_exit(&call_, finish);
    self_ = self;
    call_.tree.flatten_call(positional, keywords, call_.tensors, borrow);
    Variant& variant = variant_for({call_.tensors, call_.tree.structure()});
    if (slowness_ > 0) --slowness_;
    {
      const EngineCall unlock;
      variant.run(call_.tensors, call_.results);
    }
    call_.check_writes();
    return state_of(variant.recording).results.unflatten(call_.results);
  }

  void traverse(const std::function<void(nb::handle)>& visit) const {
    for (const Variant& variant : cache_.variants()) state_of(variant.recording).traverse(visit);
  }

  /// A forked process has only the thread that forked, so it abandons another thread's call.
  Turn take_turn() {
    if (std::exchange(turns.forks, fork_count) != fork_count && turns.holder != forking_thread) {
      std::construct_at(&turns);
      std::construct_at(&call_);
    }
    return Turn(turns);
  }

  Turns turns;

 private:
  static nb::object call_directly(nb::handle self, nb::handle positional, nb::handle keywords) {
    PythonCall call;
    call.tree.flatten_call(positional, keywords, call.tensors,
                           Recorder::current() == nullptr ? borrow : operand_from_array);
    Tree results;
    results.flatten(run_python(self, "_run", call.tree.unflatten(call.tensors)), call.results,
                    operand_from_array);
    call.check_writes();
    finish_direct_run(call.results);
    return results.unflatten(call.results);
  }

  Recording record(Recorder& recorder, std::vector<Tensor> tracers, const CallArguments& /*given*/,
                   const Recording* earlier) override {
    auto state = std::make_unique<PythonState>(call_);
    const auto restore = [outer = recorded_kernels()](void* /*kernels*/) { recorded_kernels() = outer; };
    const std::unique_ptr<void, decltype(restore)> on_exit(recorded_kernels() = &state->kernels, restore);
    const nb::object arguments = call_.tree.unflatten(tracers);
    nb::object result;
    if (earlier != nullptr) {
      result = run_python(self_, "_run", arguments);
      state->guards = state_of(*earlier).guards;
    } else {
      if (call_.change) note_slow_call();
      if (call_.change || std::has_single_bit(cache_.variants().size())) drop_useless_variants();
      const nb::object traced = run_python(self_, "_record", arguments);
      result = traced[0];
      for (const nb::handle fields : traced[1]) state->guards.emplace_back(fields);
    }
    std::vector<Tensor> outputs;
    state->results.flatten(result, outputs, operand_from_array);
    Recording recording = recorder.finish(std::move(outputs), Recorder::Escapes::refused_on_use);
    recording.host = std::move(state);
    return recording;
  }

  std::string current_location() const override { return in_python(user_line); }

  /// Drops the programs that can serve no later call, and with them the user's old tensors and modules.
  void drop_useless_variants() {
    DroppedObjects dropped;
    traverse([&](nb::handle object) { dropped.count(object); });
    // Dropping a variant changes the reference counts, so all are judged first.
    std::vector<bool> is_useless;
    for (const Variant& variant : cache_.variants())
      is_useless.push_back(!state_of(variant.recording).can_hold_again(dropped));
    auto next = is_useless.cbegin();
    cache_.drop_if([&](const Variant& /*variant*/) { return *next++; });
  }

  /// Warns once changes have forced more recordings than the cache can hold, on more than one call in eight.
  void note_slow_call() {
    constexpr int kCost = 8;
    slowness_ += kCost;
    if (slowness_ > (kCost - 1) * detail::ProgramCache::kMostPerSignature) warn_of_slowness(call_.change);
  }

  void warn_of_rechecks() override {
    warn_of_slowness(nb::str("a value that it cannot watch, such as the time,"));
  }

  void warn_of_slowness(nb::handle change) {
    slowness_ = 0;
    if (!std::exchange(has_warned_, true)) self_.attr("_warn_of_slowness")(change);
  }

  std::string remedy(Change /*change*/) const override {
    return fmt::format(
        "{} reads a value that compile() cannot watch, such as the time or the state of an extension module; "
        "read it outside, and pass it as a tensor or an array",
        nb::str(self_.attr("_describe")()).c_str());
  }

  /// The Python object that this is a part of.
  nb::handle self_;
  PythonCall call_;
  int slowness_ = 0;
  bool has_warned_ = false;
};

/// A function that throws the exception in flight again, so that nanobind turns it into Python's.
nb::handle rethrow_in_python;

PyObject* call_compiled(PyObject* self, PyObject* positional, PyObject* keywords) {
  try {
    if (!nb::inst_ready(self)) throw nb::type_error("the compiled function has not been initialised");
    return nb::inst_ptr<CompiledBase>(self)->call(self, positional, keywords).release().ptr();
  } catch (const std::exception&) {
    return PyObject_CallNoArgs(rethrow_in_python.ptr());
  }
}

// During a call the programs may be changing, and the caller keeps the function alive anyway.
int traverse_compiled(PyObject* self, visitproc visit, void* argument) {
  int status = visit(reinterpret_cast<PyObject*>(Py_TYPE(self)), argument);
  if (!nb::inst_ready(self)) return status;
  const CompiledBase& function = *nb::inst_ptr<CompiledBase>(self);
  if (function.turns.holder != std::thread::id()) return status;
  function.traverse(
      [&](nb::handle object) { status = status != 0 ? status : visit(object.ptr(), argument); });
  return status;
}

int clear_compiled(PyObject* self) {
  if (!nb::inst_ready(self)) return 0;
  CompiledBase& function = *nb::inst_ptr<CompiledBase>(self);
  const Turn turn = function.take_turn();
  function.clear();
  return 0;
}

}  // namespace

void bind_compiled_base(nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] {
    ++fork_count;
    forking_thread = std::this_thread::get_id();
  });
  rethrow_in_python = nb::cpp_function([] { throw; }).release();
  static const std::array<PyType_Slot, 4> slots{{{Py_tp_call, reinterpret_cast<void*>(call_compiled)},
                                                 {Py_tp_traverse, reinterpret_cast<void*>(traverse_compiled)},
                                                 {Py_tp_clear, reinterpret_cast<void*>(clear_compiled)},
                                                 {0, nullptr}}};
  nb::class_<CompiledBase>(module, "CompiledBase", "The programs of a compiled function.",
                           nb::type_slots(slots.data()))
      .def(nb::init<bool, bool, std::vector<std::string>, bool>(), "check"_a, "profile"_a,
           "disabled_passes"_a, "recheck"_a, "Takes the options of compile().")
      .def(
          "listing",
          [](CompiledBase& self) {
            const Turn turn = self.take_turn();
            return self.listing();
          },
          "The program of the latest call, with one line per op.")
      .def(
          "profile",
          [](CompiledBase& self) {
            const Turn turn = self.take_turn();
            return self.profile();
          },
          "The ops of the latest call's program, in order.");
  module.def(
      "is_tracer",
      [](nb::handle object) {
        const Tensor* tensor = tensor_in(object);
        const Recorder* recorder = Recorder::current();
        return tensor != nullptr && recorder != nullptr && recorder->has_made(*tensor);
      },
      "object"_a.none(), "Whether the object is a tensor of the recording that this thread is making.");
}

std::vector<Callback>*& recorded_kernels() {
  thread_local std::vector<Callback>* kernels = nullptr;
  return kernels;
}

void bind_compile(nb::module_& module) {
  nb::class_<Switch>(
      module, "Switch",
      "A bool that is part of a compiled function's signature. Unlike a Python variable, it is "
      "also set by each replay of a function that sets it.")
      .def(nb::init<bool>(), "on"_a = false, "Makes a switch that is on or off.")
      .def("on", &Switch::on, "Whether the switch is on.")
      .def("__bool__", &Switch::on, "Whether the switch is on.")
      .def("set", &Switch::set, "on"_a, "Turns the switch on or off.")
      .def("__repr__", [](const Switch& self) { return self.on() ? "Switch(True)" : "Switch(False)"; });
  module.def("compiler_passes", compiler_passes, "device"_a = Device(),
             "The optimisations of compile() on that device, in the order in which they run.");
  module.def(
      "forbid_in_compile", [](const std::string& what) { forbid_in_compile(what); }, "what"_a,
      "Raises an InputError that ends in `what` if this thread is recording. Call it from code that has a "
      "side "
      "effect, which a replay would miss.");
}

}  // namespace tachy::python
