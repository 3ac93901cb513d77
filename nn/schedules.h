#pragma once

#include <cstdint>
#include <functional>
#include <vector>

// A schedule is a pure function of the step, so it has no state to save:
// `adam.set_learning_rate(schedule(step))`. Past its last step a schedule keeps its last value.
namespace tachy::nn {

using Schedule = std::function<double(int64_t step)>;

/// A straight line from `first` at step 0 to `last` at `steps`.
Schedule linear_schedule(double first, double last, int64_t steps);
/// Cosine annealing from `first` at step 0 to `last` at `steps`.
Schedule cosine_schedule(double first, double last, int64_t steps);
/// Starts at `first`, and is multiplied by `factor` at each milestone, like PyTorch's MultiStepLR.
Schedule step_schedule(double first, std::vector<int64_t> milestones, double factor);
/// Linear warm-up: `schedule`, scaled by (step + 1) / steps over its first `steps`.
Schedule with_warmup(Schedule schedule, int64_t steps);

}  // namespace tachy::nn
