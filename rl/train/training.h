#pragma once

#include <tachy/rl/evaluate.h>
#include <tachy/rl/train.h>

// From options as text to an agent, for the command line and for Python.
namespace tachy::rl::detail {

// clang-format off
#define TACHY_TASK_OPTIONS(X) \
  X(std::string, algo, "sac", any(), "The algorithm") \
  X(std::string, env, "", any(), "The environment's id; `tachy info` lists them") \
  X(bool, preset, true, any(), "Start from the task's tuned options, if it has any") \
  X(int64_t, eval_episodes, 10, at_least(0), "Greedy episodes in each evaluation; 0 for no evaluation")
// clang-format on

struct TaskOptions {
  TACHY_OPTIONS(TACHY_TASK_OPTIONS)
};

/// Every option of a run of one algorithm.
struct Plan {
  /// The defaults.
  explicit Plan(const std::string& algo);
  /// `settings` override the task's preset, if that applies.
  Plan(const experiment::Settings& settings, bool presets_apply);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// What gives each rank an environment, at about the same updates a step; of the options that were not
  /// `given`.
  experiment::Settings raised_for_ranks(const experiment::Settings& given) const;
  /// Of an update, roughly.
  double flops_per_step(int64_t observation_size) const;
  /// As memory_needed(), on this environment.
  double bytes(const Env& env) const;

  TaskOptions task;
  experiment::RunOptions run;
  AgentMaker make_agent;
  experiment::OptionSet set;
};

/// The settings of a stored run, with those changes that a resumed one may make.
experiment::Settings changed(experiment::Settings settings, const experiment::Settings& changes);

/// From a model's metadata: whether Gymnasium's environments began to train it in format 1, which gave each
/// episode a seed.
bool seeds_each_episode(const experiment::Settings& metadata);

experiment::Scores scores_of(const Evaluation& evaluation);

/// An agent as some settings describe it. All is checked, and no file is touched.
class Training {
 public:
  /// In place of those that the settings name.
  struct OwnEnvs {
    EnvFactory make;
    int64_t observation_size;
    /// Null for no evaluation.
    std::shared_ptr<Env> evaluation;
  };

  Training(const experiment::Settings& settings, bool is_new, const std::optional<OwnEnvs>& own = {});

  Agent& agent() { return *agent_; }
  const Plan& plan() const { return plan_; }
  void set_budget(int64_t steps);
  /// It refers to this.
  experiment::Job job();

 private:
  Plan plan_;
  std::shared_ptr<Env> evaluation_;
  std::string note_;
  std::unique_ptr<Agent> agent_;
};

}  // namespace tachy::rl::detail
