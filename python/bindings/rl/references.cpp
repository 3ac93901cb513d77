#include "rl/references.h"

#include <tachy/core/compiler/host_code.h>

#include "arrays.h"
#include "callback.h"
#include "guards.h"

namespace tachy::python {
namespace {

std::atomic<uint64_t> python_runs = 1;

struct ReferencesObject {
  std::shared_ptr<References> set = std::make_shared<References>();
};

/// The values that one call of Python code read while it was recorded, and its host kernels.
struct CallGuards final : References::Holder, detail::HostState {
  using Holder::Holder;
  ~CallGuards() override { leave_set(); }

  bool holds() const override {
    const uint64_t runs = python_runs.load(std::memory_order_relaxed);
    if (runs == checked_at && !set()->always_checks) return true;
    const nb::gil_scoped_acquire lock;
    for (const Guard& guard : guards) {
      if (guard.holds()) continue;
      if (!std::exchange(has_failed, true)) set()->change = nb::str(guard.label()).c_str();
      return false;
    }
    checked_at = runs;
    return true;
  }

  bool has_results_of(const HostState& /*other*/) const override { return true; }

  void traverse(const std::function<void(nb::handle)>& visit) const override {
    for (const Guard& guard : guards) guard.traverse(visit);
    for (const Callback& kernel : kernels) visit(*kernel);
  }

  std::vector<Guard> guards;
  std::vector<Callback> kernels;
  mutable uint64_t checked_at = 0;
  mutable bool has_failed = false;
};

}  // namespace

// The GIL orders the writes.
void note_python_ran() {
  python_runs.store(python_runs.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

const std::shared_ptr<References>& References::in(nb::handle object) {
  return nb::cast<ReferencesObject&>(object).set;
}

void References::bind(nb::module_& module) {
  const auto traverse = [](PyObject* self, visitproc visit, void* argument) {
    int status = visit(reinterpret_cast<PyObject*>(Py_TYPE(self)), argument);
    if (!nb::inst_ready(self)) return status;
    for (const Holder* holder : nb::inst_ptr<ReferencesObject>(self)->set->holders_)
      holder->traverse([&](nb::handle each) { status = status != 0 ? status : visit(each.ptr(), argument); });
    return status;
  };
  static const std::array<PyType_Slot, 2> kSlots{{{Py_tp_traverse, reinterpret_cast<void*>(+traverse)}, {}}};
  nb::class_<ReferencesObject>(module, "References", nb::type_slots(kSlots.data())).def(nb::init<>());
}

struct Reference::Held final : References::Holder {
  Held(const std::shared_ptr<References>& owner, nb::handle given)
      : Holder(owner), object(nb::borrow(given)) {}
  ~Held() override { leave_set(); }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;

  void traverse(const std::function<void(nb::handle)>& visit) const override { visit(object); }

  nb::object object;
};

Reference::Reference(const std::shared_ptr<References>& set, nb::handle object)
    : held_(new Held(set, object), delete_with_gil<Held>) {}

nb::handle Reference::object() const { return held_->object; }

const std::shared_ptr<References>& Reference::set() const { return held_->set(); }

nb::object Reference::call(const nb::tuple& arguments) const {
  note_python_ran();
  detail::HostStates* const states = detail::enter_host_code();
  if (states == nullptr) return object()(*arguments);

  constexpr int kChangesToWarnAt = 64;
  const nb::object compiler = nb::module_::import_("tachy._compile");
  const std::string change = std::exchange(set()->change, {});
  if (!change.empty() && ++set()->changes == kChangesToWarnAt)
    compiler.attr("warn_of_slowness")(object(), change);
  const std::shared_ptr<CallGuards> state(new CallGuards(set()), delete_with_gil<CallGuards>);
  const auto restore = [outer = recorded_kernels()](void* /*kernels*/) { recorded_kernels() = outer; };
  const std::unique_ptr<void, decltype(restore)> on_exit(recorded_kernels() = &state->kernels, restore);
  const nb::object traced = compiler.attr("record")(object(), arguments, nb::dict());
  for (const nb::handle fields : traced[1]) state->guards.emplace_back(fields);
  set()->always_checks |= !state->kernels.empty();
  states->push_back(state);
  return traced[0];
}

}  // namespace tachy::python
