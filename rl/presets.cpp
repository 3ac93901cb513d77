#include <tachy/rl/train.h>

namespace tachy::rl {

// Tuned for wall time on a CPU. docs/results.md has what each reaches.
const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets{
      {"sac",
       "LunarLanderContinuous-v3",
       {{"steps", "150000"},
        {"net_arch", "64,64"},
        {"batch_size", "128"},
        {"learning_rate", "2e-3"},
        {"learning_starts", "5000"},
        {"tau", "0.02"},
        {"buffer_size", "20000"},
        {"eval_episodes", "100"}}},
      {"sac",
       "Pendulum-v1",
       {{"steps", "20000"},
        {"net_arch", "64,64"},
        {"batch_size", "128"},
        {"learning_rate", "1e-3"},
        {"eval_episodes", "100"}}},
  };
  return kPresets;
}

}  // namespace tachy::rl
