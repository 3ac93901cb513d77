#include <fmt/ranges.h>

#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/experiment/device/device.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/rl/envs/external_env.h>
#include <tachy/rl/train/training.h>

namespace tachy::rl {

using detail::Plan;
using detail::Training;
using experiment::OptionHelp;
using experiment::OptionSet;
using experiment::Settings;
using tachy::detail::refuse;

namespace {

// clang-format off
#define TACHY_MODEL_EVAL_OPTIONS(X) \
  X(int64_t, episodes, 100, at_least(1), "Episodes to evaluate on") \
  X(std::string, env, "", any(), "Environment id, if not the one that the model was trained on") \
  X(int64_t, seed, 0, at_least(0), "Seed of the evaluation episodes") \
  X(std::string, device, "cpu", any(), "Device to run the policy on: cpu or cuda[:N]") \
  X(bool, greedy, true, any(), "Take the policy's deterministic action, and not a sample") \
  X(int64_t, threads, 0, from(0, 1024), "Maximum number of threads; 0 for all CPUs") \
  X(std::string, video, "", any(), "Record one more episode to this .gif or .mp4 file; needs the Python package")
// clang-format on

struct ModelEvalOptions {
  TACHY_OPTIONS(TACHY_MODEL_EVAL_OPTIONS)
};

bool is_part_option(const std::string& name) {
  return name == "algo" || name == "encoder" || name == "actor" || name == "critic" || name == "replay";
}

experiment::Job job_with(Training& training, const Callback& callback) {
  experiment::Job job = training.job();
  for (const std::string& name : callback.metrics) training.agent().metrics().declare(name);
  if (callback.after_step) job.after_step = [&] { return callback.after_step(training.agent()); };
  return job;
}

std::unique_ptr<Env> recorded_env(const ModelEvalOptions& options) {
  if (!detail::external_env_factory().make_recorder)
    refuse("a video needs Gymnasium's renderer; use the tachy command of the Python package");
  return detail::external_env_factory().make_recorder(options.env, options.video);
}

}  // namespace

experiment::Summary train(const Settings& settings, const experiment::Launch& launch,
                          const Callback& callback) {
  Training training(settings, true);
  return experiment::start_run(job_with(training, callback), launch);
}

experiment::Summary resume(const experiment::Launch& launch, const Settings& changes,
                           const Callback& callback) {
  for (const auto& [name, value] : changes) {
    if (is_part_option(name)) continue;
    if (name != "steps" && name != "threads" && name != "device" && name != "precision")
      refuse("a resumed run can change its steps and threads, device and precision, but not '{}'", name);
  }
  experiment::SavedRun saved(launch.folder);
  const Settings stored = saved.settings({});
  for (const auto& [name, value] : changes) {
    if (is_part_option(name) && !(stored.contains(name) && detail::is_python_name(stored.at(name).text()) &&
                                  detail::is_python_name(value.text())))
      refuse("a resumed run cannot change its {}; it can only be told the MODULE:NAME of one in Python",
             name);
  }
  Training training(saved.settings(changes), false);
  return std::move(saved).resume(job_with(training, callback), launch);
}

double memory_needed(const Settings& settings) {
  const Plan plan(settings, true);
  return plan.bytes(*make_env(plan.task.env));
}

experiment::Runner runner(const Callback& callback) {
  const auto check = [](Settings& settings) {
    const Plan plan(settings, true);
    settings.merge(plan.raised_for_ranks(settings));
    return experiment::detail::wants_gpu(
        plan.run, plan.flops_per_step(make_env(plan.task.env)->observation_space().size()));
  };
  return {"rl", check,
          [callback](const Settings& settings, const experiment::Launch& launch) {
            return train(settings, launch, callback);
          },
          [callback](const experiment::Launch& launch, const Settings& changes) {
            return resume(launch, changes, callback);
          },
          memory_needed};
}

experiment::Scores evaluate_model(const std::filesystem::path& path, const Settings& settings) {
  experiment::Metadata stored = experiment::detail::read_model(experiment::detail::model_path(path)).metadata;
  experiment::detail::warn_if_unfinished(stored);
  ModelEvalOptions options{.env = stored["env"]};
  if (stored.contains("seed")) OptionSet::of(options).set({{"seed", stored["seed"]}});
  Settings others = settings;
  for (const OptionHelp& part : detail::policy_part_options()) others.erase(part.name);
  OptionSet::of(options).set(others);
  if (options.env.empty())
    refuse("{} does not say which environment it is for; name one with {}", path.string(),
           tachy::detail::option_name("env"));

  const auto seed = static_cast<uint64_t>(options.seed);
  const detail::StoredPolicy loaded(
      path, settings, seed, experiment::prepare({.threads = options.threads, .device = options.device}));
  const std::unique_ptr<Policy>& policy = loaded.policy;
  const std::unique_ptr<Env> recorded =
      options.video.empty() || this_rank() > 0 ? nullptr : recorded_env(options);
  const Evaluation result = evaluate(*policy, *make_env(options.env),
                                     {.episodes = options.episodes,
                                      .seed = seed,
                                      .greedy = options.greedy,
                                      .across_ranks = true,
                                      .seeds_each_episode = detail::seeds_each_episode(stored)});
  if (recorded) evaluate(*policy, *recorded, {1, seed, options.greedy});
  return detail::scores_of(result);
}

// If algorithms differ in an option's help or default, or some lack the option, its text names the
// algorithms.
std::vector<OptionHelp> train_options(const std::string& algo) {
  using AlgosByText = std::map<std::string, std::vector<std::string>>;
  const std::vector<std::string> algos = algo.empty() ? algorithm_names() : std::vector{algo};
  std::vector<OptionHelp> rows;
  std::map<std::string, std::pair<AlgosByText, AlgosByText>> texts_and_values;
  for (const std::string& each : algos) {
    for (const OptionHelp& option : Plan(each).set.help()) {
      if (!texts_and_values.contains(option.name)) rows.push_back(option);
      if (option.type == experiment::OptionType::real_or_auto)
        std::ranges::find(rows, option.name, &OptionHelp::name)->type = option.type;
      texts_and_values[option.name].first[option.help].push_back(each);
      texts_and_values[option.name].second[option.value.text()].push_back(each);
    }
  }
  const auto merged = [&](const AlgosByText& groups, bool lists_subset) {
    const auto& [first, first_algos] = *groups.begin();
    if (groups.size() == 1 && (!lists_subset || first_algos.size() == algos.size())) return first;
    std::vector<std::string> parts;
    for (const auto& [text, names] : groups)
      parts.push_back(fmt::format("{}: {}", fmt::join(names, ", "), text));
    return fmt::format("{}", fmt::join(parts, "; "));
  };
  for (OptionHelp& row : rows) {
    row.help = merged(texts_and_values[row.name].first, false);
    if (row.name == "algo") row.help += fmt::format(": {}", fmt::join(algorithm_names(), ", "));
    row.value =
        row.name == "algo" ? detail::TaskOptions().algo : merged(texts_and_values[row.name].second, true);
  }
  return rows;
}

std::vector<OptionHelp> eval_options() {
  ModelEvalOptions options;
  std::vector<OptionHelp> rows = OptionSet::of(options).help();
  std::ranges::find(rows, "seed", &OptionHelp::name)->value = "the run's";
  std::ranges::copy(detail::policy_part_options(), std::back_inserter(rows));
  return rows;
}

}  // namespace tachy::rl
