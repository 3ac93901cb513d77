#include <algorithm>
#include <cmath>
#include <numbers>

#include <tachy/core/detail/fail.h>
#include <tachy/nn/schedules.h>

namespace tachy::nn {

Schedule linear_schedule(double first, double last, int64_t steps) {
  if (steps < 1) detail::refuse("a schedule needs at least 1 step, not {}", steps);
  return [=](int64_t step) {
    return std::lerp(first, last, std::clamp(static_cast<double>(step) / steps, 0.0, 1.0));
  };
}

Schedule cosine_schedule(double first, double last, int64_t steps) {
  return [=, angle = linear_schedule(0, std::numbers::pi, steps)](int64_t step) {
    return std::lerp(last, first, (1 + std::cos(angle(step))) / 2);
  };
}

Schedule step_schedule(double first, std::vector<int64_t> milestones, double factor) {
  if (!(factor >= 0)) detail::refuse("step_schedule: the factor must be at least 0, not {}", factor);
  return [=, milestones = std::move(milestones)](int64_t step) {
    return first *
           std::pow(factor, std::ranges::count_if(milestones, [&](int64_t at) { return at <= step; }));
  };
}

Schedule with_warmup(Schedule schedule, int64_t steps) {
  if (!schedule) detail::refuse("with_warmup: the schedule is empty");
  if (steps == 0) return schedule;
  return [schedule = std::move(schedule), ramp = linear_schedule(0, 1, steps)](int64_t step) {
    return ramp(step + 1) * schedule(step);
  };
}

}  // namespace tachy::nn
