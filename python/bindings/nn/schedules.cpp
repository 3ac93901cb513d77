#include <nanobind/stl/function.h>

#include <tachy/nn/schedules.h>

#include "nn.h"

namespace tachy::python {

using namespace nb::literals;

void bind_schedules(nb::module_& module) {
  module.def(
      "linear_schedule", nn::linear_schedule, "first"_a, "last"_a, "steps"_a,
      "A function of the step: a straight line from `first` at 0 to `last` at `steps`, and then `last`.");
  module.def(
      "cosine_schedule", nn::cosine_schedule, "first"_a, "last"_a, "steps"_a,
      "A function of the step: cosine annealing from `first` at 0 to `last` at `steps`, and then `last`.");
  module.def(
      "step_schedule", nn::step_schedule, "first"_a, "milestones"_a, "factor"_a,
      "A function of the step that starts at `first`, and is multiplied by `factor` at each milestone.");
  module.def(
      "with_warmup",
      [](const nb::callable& schedule, int64_t steps) {
        // A partial shows `schedule` to the garbage collector, which a std::function would hide it from.
        const auto scaled = [factor = nn::with_warmup([](int64_t) { return 1.0; }, steps)](
                                const nb::callable& inner, int64_t step) {
          return factor(step) * static_cast<double>(nb::float_(inner(step)));
        };
        return nb::module_::import_("functools").attr("partial")(nb::cpp_function(scaled), schedule);
      },
      "schedule"_a, "steps"_a,
      nb::sig("def with_warmup(schedule: typing.Callable[[int], float], steps: int) -> "
              "typing.Callable[[int], float]"),
      "Linear warm-up: `schedule`, scaled by (step + 1) / steps over its first `steps`.");
}

}  // namespace tachy::python
