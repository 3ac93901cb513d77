#pragma once

#include <cstdint>
#include <functional>
#include <vector>

// A schedule is a pure function of the step, so there is nothing to save:
// `adam.set_learning_rate(schedule(step))`. Past its end each keeps its last value.
namespace tachy::nn {

using Schedule = std::function<double(int64_t step)>;

/// A straight line from `first` at step 0 to `last` at `steps`.
Schedule linear_schedule(double first, double last, int64_t steps);
/// Half a cosine between the same two points.
Schedule cosine_schedule(double first, double last, int64_t steps);
/// `first`, multiplied by `factor` from each of the milestones on.
Schedule step_schedule(double first, std::vector<int64_t> milestones, double factor);
/// `schedule`, scaled by (step + 1) / steps over its first `steps`.
Schedule with_warmup(Schedule schedule, int64_t steps);

}  // namespace tachy::nn
