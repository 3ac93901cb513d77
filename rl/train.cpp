#include <algorithm>
#include <mutex>
#include <utility>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/experiment/detail/formats.h>
#include <tachy/experiment/detail/run_folder.h>
#include <tachy/rl/evaluate.h>
#include <tachy/rl/registry.h>
#include <tachy/rl/sac.h>
#include <tachy/rl/train.h>

namespace tachy::rl {

using experiment::OptionSet;
using experiment::Settings;
using tachy::detail::refuse;

namespace {

// clang-format off
#define TACHY_TASK_OPTIONS(X) \
  X(std::string, algo, "sac", any(), "The algorithm") \
  X(std::string, env, "", any(), "The environment's id; `tachy info` lists them") \
  X(bool, preset, true, any(), "Start from the task's tuned options, if it has any") \
  X(int64_t, eval_episodes, 10, at_least(0), "Greedy episodes in each evaluation; 0 for no evaluation")

#define TACHY_MODEL_EVAL_OPTIONS(X) \
  X(int64_t, episodes, 100, at_least(1), "Episodes to play") \
  X(std::string, env, "", any(), "The environment, if not the one that it was trained on") \
  X(int64_t, seed, 0, at_least(0), "Decides the episodes; by default the seed of the run") \
  X(std::string, device, "cpu", any(), "cpu or cuda[:N]") \
  X(bool, greedy, true, any(), "Take the policy's best action, and not a sample") \
  X(int64_t, threads, 0, from(0, 1024), "The most threads to use; 0 for all CPUs")
// clang-format on

struct TaskOptions {
  TACHY_OPTIONS(TACHY_TASK_OPTIONS)
};

struct ModelEvalOptions {
  TACHY_OPTIONS(TACHY_MODEL_EVAL_OPTIONS)
};

struct Algorithms {
  std::mutex mutex;
  std::map<std::string, detail::Declarer> by_name{{"sac", detail::declare<Sac, SacOptions>}};
};

Algorithms& algorithms() {
  static Algorithms instance;
  return instance;
}

detail::Declarer declarer_of(const std::string& algo) {
  tachy::detail::index_of_name("algorithm", algo, algorithm_names());
  const std::lock_guard lock(algorithms().mutex);
  return algorithms().by_name.at(algo);
}

/// Every option of a run of one algorithm.
struct Plan {
  explicit Plan(const std::string& algo) {
    task.declare(set);
    run.declare(set);
    make_agent = declarer_of(algo)(set);
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  TaskOptions task;
  experiment::RunOptions run;
  detail::AgentMaker make_agent;
  OptionSet set;
};

const std::vector<std::string> kScoreNames{"return_mean", "return_std", "episodes"};

std::vector<double> scores_of(const Evaluation& evaluation) {
  return {evaluation.mean(), evaluation.stddev(), static_cast<double>(evaluation.returns.size())};
}

/// Of an update, roughly, from the options that most algorithms have. SAC does 32 for each weight and sample.
double flops_per_step(const OptionSet& set, const Env& env) {
  int64_t batch_size = 0;
  std::vector<int64_t> widths;
  OptionSet sizes;
  sizes.add("batch_size", batch_size, {}, "");
  sizes.add("net_arch", widths, {}, "");
  for (const OptionSet::Option& own : set.options()) {
    for (const OptionSet::Option& size : sizes.options()) {
      if (own.name == size.name && own.form == size.form) size.parse(own.text());
    }
  }
  double weights = 0;
  auto inputs = static_cast<double>(env.observation_space().size());
  for (const int64_t width : widths) weights += std::exchange(inputs, width) * static_cast<double>(width);
  return 32 * weights * static_cast<double>(batch_size);
}

/// Makes the job that `settings` describe, all checked before any file is touched, and hands it to `run`.
experiment::Summary with_job(const Settings& settings, bool presets_apply,
                             const std::function<experiment::Summary(const experiment::Job&)>& run) {
  Plan plan(settings.contains("algo") ? settings.at("algo") : TaskOptions().algo);
  const TaskOptions& task = plan.task;
  plan.set.set(settings);
  if (task.env.empty()) refuse("name an environment, such as --env LunarLanderContinuous-v3");
  for (const Preset& preset : presets()) {
    if (!presets_apply || !task.preset || preset.algo != task.algo || preset.env != task.env) continue;
    plan.set.set(preset.settings);
    plan.set.set(settings);
  }

  const auto seed = static_cast<uint64_t>(plan.run.seed);
  std::unique_ptr<Env> training_env = make_env(task.env);
  const std::string choice = experiment::choose_device(plan.run, flops_per_step(plan.set, *training_env));
  const std::unique_ptr<Agent> agent =
      plan.make_agent(std::move(training_env), seed, experiment::prepare(plan.run));
  agent->labels() = {{"algo", task.algo}, {"env", task.env}, {"seed", std::to_string(seed)}};
  experiment::Job job{.trainer = *agent, .options = plan.run, .config = plan.set.toml(), .note = choice};
  if (task.eval_episodes > 0) {
    job.score_names = kScoreNames;
    job.evaluate = [&, env = std::shared_ptr(make_env(task.env))](const std::function<bool()>& interrupted) {
      const Evaluation result = evaluate(
          agent->policy(), *env, {.episodes = task.eval_episodes, .seed = seed, .interrupted = interrupted});
      return std::ssize(result.returns) == task.eval_episodes ? scores_of(result) : std::vector<double>();
    };
  }
  return run(job);
}

}  // namespace

experiment::Summary train(const Settings& settings, const experiment::Launch& launch) {
  return with_job(settings, true,
                  [&](const experiment::Job& job) { return experiment::start_run(job, launch); });
}

experiment::Summary resume(const experiment::Launch& launch, const Settings& changes) {
  experiment::SavedRun saved(launch.folder);
  Settings settings = saved.settings();
  for (const auto& [name, value] : changes) {
    if (name != "steps" && name != "threads" && name != "device" && name != "precision")
      refuse("a resumed run can change its steps and threads, device and precision, but not '{}'", name);
    settings[name] = value;
  }
  return with_job(settings, false,
                  [&](const experiment::Job& job) { return std::move(saved).resume(job, launch); });
}

experiment::Scores evaluate_model(const std::filesystem::path& path, const Settings& settings) {
  ModelEvalOptions options;
  OptionSet set;
  options.declare(set);
  Settings stored = experiment::detail::read_model(experiment::detail::model_path(path)).metadata;
  experiment::detail::warn_if_unfinished(stored);
  std::erase_if(stored, [](const auto& entry) { return entry.first != "env" && entry.first != "seed"; });
  set.set(stored);
  set.set(settings);
  if (options.env.empty())
    refuse("{} does not say which environment it is for; name one with --env", path.string());

  set_num_threads(static_cast<int>(options.threads));
  const auto seed = static_cast<uint64_t>(options.seed);
  const std::vector<double> values = scores_of(
      evaluate(*load_policy(path, seed, options.device == "auto" ? Device() : parse_device(options.device)),
               *make_env(options.env), {options.episodes, seed, options.greedy}));
  experiment::Scores scores;
  for (size_t i = 0; i < values.size(); ++i) scores.emplace_back(kScoreNames[i], values[i]);
  return scores;
}

std::vector<OptionHelp> train_options() {
  std::vector<OptionHelp> help;
  for (const std::string& algo : algorithm_names()) {
    for (const OptionHelp& option : Plan(algo).set.help()) {
      if (std::ranges::count(help, option.name, &OptionHelp::name) == 0) help.push_back(option);
    }
  }
  return help;
}

std::vector<OptionHelp> eval_options() {
  ModelEvalOptions options;
  OptionSet set;
  options.declare(set);
  return set.help();
}

void detail::add_algorithm(const std::string& name, Declarer declarer) {
  const std::lock_guard lock(algorithms().mutex);
  if (name.empty() || !algorithms().by_name.emplace(name, declarer).second) {
    refuse("register_algorithm: the name '{}' is empty or taken", name);
  }
}

std::vector<std::string> algorithm_names() {
  std::vector<std::string> names;
  const std::lock_guard lock(algorithms().mutex);
  for (const auto& [name, declarer] : algorithms().by_name) names.push_back(name);
  return names;
}

}  // namespace tachy::rl
