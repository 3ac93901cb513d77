#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/experiment/detail/device.h>
#include <tachy/experiment/detail/formats.h>
#include <tachy/experiment/detail/run_folder.h>
#include <tachy/rl/ddpg.h>
#include <tachy/rl/dqn.h>
#include <tachy/rl/evaluate.h>
#include <tachy/rl/ppo.h>
#include <tachy/rl/registry.h>
#include <tachy/rl/sac.h>
#include <tachy/rl/td3.h>
#include <tachy/rl/train.h>
#include <tachy/rl/trpo.h>
#include <tachy/rl/vpg.h>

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
  std::map<std::string, detail::Declarer> by_name{
      {"ddpg", detail::declare<Ddpg, DdpgOptions>}, {"dqn", detail::declare<Dqn, DqnOptions>},
      {"ppo", detail::declare<Ppo, PpoOptions>},    {"sac", detail::declare<Sac, SacOptions>},
      {"td3", detail::declare<Td3, Td3Options>},    {"trpo", detail::declare<Trpo, TrpoOptions>},
      {"vpg", detail::declare<Vpg, VpgOptions>}};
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

/// Throws for an option that only other algorithms have.
void refuse_options_of_others(const Settings& settings, const Plan& plan, const std::string& algo) {
  const Settings own = plan.set.settings();
  for (const auto& [name, value] : settings) {
    if (own.contains(name)) continue;
    std::vector<std::string> owners;
    for (const std::string& other : algorithm_names()) {
      if (Plan(other).set.settings().contains(name)) owners.push_back(other);
    }
    if (!owners.empty())
      refuse("{} does not use the option {}, which is for {}", algo, name, fmt::join(owners, ", "));
  }
}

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

std::string algo_in(const Settings& settings) {
  return settings.contains("algo") ? settings.at("algo") : TaskOptions().algo;
}

void resolve(Plan& plan, const Settings& settings, bool presets_apply) {
  refuse_options_of_others(settings, plan, algo_in(settings));
  const TaskOptions& task = plan.task;
  plan.set.set(settings);
  if (task.env.empty()) refuse("name an environment, such as --env LunarLanderContinuous-v3");
  for (const Preset& preset : presets()) {
    if (!presets_apply || !task.preset || preset.algo != task.algo || preset.env != task.env) continue;
    plan.set.set(preset.settings);
    plan.set.set(settings);
  }
}

/// A line that says so if it has raised n_envs, which nobody named.
std::string give_each_rank_an_env(const Plan& plan, const Settings& given) {
  Settings now = plan.set.settings();
  if (given.contains("n_envs") || !now.contains("n_envs") || std::stoll(now["n_envs"]) >= rank_count())
    return "";
  plan.set.set({{"n_envs", std::to_string(rank_count())}});
  return fmt::format("n_envs: {} and not {}, so that each rank has one", rank_count(), now["n_envs"]);
}

/// Makes the job that `settings` describe, all checked before any file is touched, and hands it to `run`.
experiment::Summary with_job(const Settings& settings, bool is_new, const Callback& callback,
                             const std::function<experiment::Summary(const experiment::Job&)>& run) {
  Plan plan(algo_in(settings));
  resolve(plan, settings, is_new);
  const TaskOptions& task = plan.task;
  const std::string raised = is_new ? give_each_rank_an_env(plan, settings) : "";
  const auto seed = static_cast<uint64_t>(plan.run.seed);
  const std::shared_ptr env = make_env(task.env);
  const std::string choice = experiment::choose_device(plan.run, flops_per_step(plan.set, *env));
  // The config keeps the 0, so that schedules follow a new budget.
  const std::string config = plan.set.toml();
  if (plan.set.settings()["schedule_steps"] == "0")
    plan.set.set({{"schedule_steps", std::to_string(plan.run.steps)}});
  const std::unique_ptr<Agent> agent = plan.make_agent.make(task.env, seed, experiment::prepare(plan.run));
  agent->labels() = {{"algo", task.algo}, {"env", task.env}, {"seed", std::to_string(seed)}};
  experiment::Job job{.trainer = *agent,
                      .options = plan.run,
                      .config = config,
                      .note = choice + (choice.empty() || raised.empty() ? "" : "\n") + raised};
  for (const std::string& name : callback.metrics) agent->metrics().declare(name);
  if (callback.after_step) job.after_step = [&] { return callback.after_step(*agent); };
  if (task.eval_episodes > 0) {
    job.score_names = kScoreNames;
    job.evaluate = [&](const std::function<bool()>& interrupted) {
      const Evaluation result = evaluate(
          agent->policy(), *env,
          {.episodes = task.eval_episodes, .seed = seed, .interrupted = interrupted, .across_ranks = true});
      return std::ssize(result.returns) == task.eval_episodes ? scores_of(result) : std::vector<double>();
    };
  }
  return run(job);
}

}  // namespace

experiment::Summary train(const Settings& settings, const experiment::Launch& launch,
                          const Callback& callback) {
  return with_job(settings, true, callback,
                  [&](const experiment::Job& job) { return experiment::start_run(job, launch); });
}

experiment::Summary resume(const experiment::Launch& launch, const Settings& changes,
                           const Callback& callback) {
  experiment::SavedRun saved(launch.folder);
  Settings settings = saved.settings();
  for (const auto& [name, value] : changes) {
    if (name != "steps" && name != "threads" && name != "device" && name != "precision")
      refuse("a resumed run can change its steps and threads, device and precision, but not '{}'", name);
    settings[name] = value;
  }
  return with_job(settings, false, callback,
                  [&](const experiment::Job& job) { return std::move(saved).resume(job, launch); });
}

experiment::Runner runner(const Callback& callback) {
  const auto check = [](const Settings& settings) {
    Plan plan(algo_in(settings));
    resolve(plan, settings, true);
    return experiment::detail::wants_gpu(plan.run, flops_per_step(plan.set, *make_env(plan.task.env)));
  };
  return {"rl", check,
          [callback](const Settings& settings, const experiment::Launch& launch) {
            return train(settings, launch, callback);
          },
          [callback](const experiment::Launch& launch, const Settings& changes) {
            return resume(launch, changes, callback);
          }};
}

experiment::Scores evaluate_model(const std::filesystem::path& path, const Settings& settings) {
  ModelEvalOptions options;
  OptionSet set;
  options.declare(set);
  Settings stored = experiment::detail::read_model(experiment::detail::model_path(path)).metadata;
  experiment::detail::warn_if_unfinished(stored);
  const bool is_known = std::ranges::count(algorithm_names(), stored["algo"]) > 0;
  const NetworkMaker actor = is_known ? Plan(stored["algo"]).make_agent.actor : NetworkMaker();
  std::erase_if(stored, [](const auto& entry) { return entry.first != "env" && entry.first != "seed"; });
  set.set(stored);
  set.set(settings);
  if (options.env.empty())
    refuse("{} does not say which environment it is for; name one with --env", path.string());

  const auto seed = static_cast<uint64_t>(options.seed);
  const std::vector<double> values = scores_of(evaluate(
      *load_policy(path, seed, experiment::prepare({.threads = options.threads, .device = options.device}),
                   actor),
      *make_env(options.env), {options.episodes, seed, options.greedy, {}, true}));
  experiment::Scores scores;
  for (size_t i = 0; i < values.size(); ++i) scores.emplace_back(kScoreNames[i], values[i]);
  return scores;
}

// Where the algorithms differ in an option's meaning or default, or some lack it, its text names them.
std::vector<OptionHelp> train_options() {
  using Users = std::map<std::string, std::vector<std::string>>;
  const std::vector<std::string> algos = algorithm_names();
  std::vector<OptionHelp> rows;
  std::map<std::string, std::pair<Users, Users>> texts_and_values;
  for (const std::string& algo : algos) {
    for (const OptionHelp& option : Plan(algo).set.help()) {
      if (!texts_and_values.contains(option.name)) rows.push_back(option);
      texts_and_values[option.name].first[option.help].push_back(algo);
      texts_and_values[option.name].second[option.value].push_back(algo);
    }
  }
  const auto merged = [&](const Users& users, bool names_a_part) {
    const auto& [first, its_users] = *users.begin();
    if (users.size() == 1 && (!names_a_part || its_users.size() == algos.size())) return first;
    std::vector<std::string> parts;
    for (const auto& [text, names] : users)
      parts.push_back(fmt::format("{}: {}", fmt::join(names, ", "), text));
    return fmt::format("{}", fmt::join(parts, "; "));
  };
  for (OptionHelp& row : rows) {
    row.help = merged(texts_and_values[row.name].first, false);
    if (row.name == "algo") row.help += fmt::format(": {}", fmt::join(algos, ", "));
    row.value = merged(texts_and_values[row.name].second, true);
  }
  return rows;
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
