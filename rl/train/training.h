#pragma once

#include <tachy/rl/evaluate.h>
#include <tachy/rl/train/own_parts.h>

// Builds an agent from its settings, for the command line and for Python.
namespace tachy::rl::detail {

// clang-format off
#define TACHY_TASK_OPTIONS(X) \
  X(std::string, algo, "sac", any(), "Algorithm, or MODULE:CLASS for one in Python") \
  X(std::string, env, "", any(), "Environment id; `tachy info` lists them") \
  X(bool, preset, true, any(), "Start from the tuned hyperparameters for this algorithm and environment, if there are any") \
  X(std::string, actor, "", any(), "MODULE:NAME of a Python function that makes the actor's head, in place of an MLP") \
  X(std::string, critic, "", any(), "MODULE:NAME of a Python function that makes each critic's head, in place of an MLP") \
  X(int64_t, eval_episodes, 10, at_least(0), "Episodes in each evaluation, with greedy actions; 0 for no evaluation")
// clang-format on

struct TaskOptions {
  TACHY_OPTIONS(TACHY_TASK_OPTIONS)
};

/// False for an algorithm that the program has registered, also under a built-in name. It gets no presets.
bool is_built_in_algorithm(const std::string& algo);

/// Every option of a run of one algorithm.
struct Plan {
  /// Leaves every option at its default. Without `own`, the parts are found by their names.
  explicit Plan(const std::string& algo, std::optional<OwnParts> own = {});
  /// The `given` settings override the task's preset, if that applies.
  Plan(const experiment::Settings& given, bool presets_apply, const std::optional<OwnParts>& own = {});
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// New values that raise n_envs to the number of ranks, and keep about the same number of updates per step.
  /// Options that were `given` are left alone.
  experiment::Settings raised_for_ranks(const experiment::Settings& given) const;
  /// A rough count of the floating-point operations in one update.
  double flops_per_step(int64_t observation_size) const;
  /// The estimate of memory_needed(), for this environment.
  double bytes(const Env& env) const;

  OwnParts parts;
  TaskOptions task;
  experiment::RunOptions run;
  AgentMaker make_agent;
  experiment::OptionSet set;
};

/// From a model's metadata: whether it trains on a Gymnasium environment that gets a seed at every reset.
/// One that is seeded only at its first reset has the label "seeded_resets".
bool seeds_each_episode(const experiment::Metadata& metadata);

experiment::Scores scores_of(const Evaluation& evaluation);

/// An agent built from checked settings. It touches no file.
class Training {
 public:
  /// Environments to use in place of the id in the settings.
  struct OwnEnvs {
    VectorEnvFactory make;
    int64_t observation_size;
    /// Null for no evaluation.
    std::shared_ptr<VectorEnv> evaluation;
  };

  Training(const experiment::Settings& settings, bool is_new, const std::optional<OwnEnvs>& own = {},
           const std::optional<OwnParts>& parts = {});

  Agent& agent() { return *agent_; }
  const Plan& plan() const { return plan_; }
  void set_budget(int64_t steps);
  /// The job refers to this object, which must outlive it.
  experiment::Job job();

 private:
  Plan plan_;
  std::shared_ptr<VectorEnv> evaluation_;
  std::string device_note_;
  std::shared_ptr<Agent> agent_;
};

}  // namespace tachy::rl::detail
