#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/rl/agents/memory.h>
#include <tachy/rl/envs/env_runner.h>
#include <tachy/rl/envs/single_env.h>
#include <tachy/rl/train/training.h>

namespace tachy::rl::detail {

using experiment::OptionType;
using experiment::Settings;
using tachy::detail::refuse;

namespace {

/// Throws for an option that only other algorithms have.
void refuse_options_of_others(const Settings& settings, const Plan& plan) {
  const Settings own = plan.set.settings();
  for (const auto& [name, value] : settings) {
    if (own.contains(name)) continue;
    std::vector<std::string> owners;
    for (const std::string& other : algorithm_names()) {
      if (Plan(other).set.settings().contains(name)) owners.push_back(other);
    }
    if (!owners.empty())
      refuse("{} does not use the option {}, which is for {}", plan.task.algo, name, fmt::join(owners, ", "));
  }
}

/// Turns a net_arch such as {"pi": [64], "vf": [32]} into net_arch and critic_net_arch. A list is for the
/// critics too, unless they are given their own.
Settings with_separate_widths(Settings settings, const Plan& plan) {
  const bool has_critics = plan.set.settings().contains("critic_net_arch");
  const std::string text = settings.contains("net_arch") ? settings.at("net_arch").text() : "";
  if (!text.starts_with('{')) {
    if (has_critics && settings.contains("net_arch")) settings.emplace("critic_net_arch", "auto");
    return settings;
  }
  tachy::detail::require_shallow(text, "net_arch");
  const auto widths = nlohmann::json::parse(text, nullptr, false);
  const char* critic = widths.contains("qf") ? "qf" : "vf";
  if (widths.size() != 2 || !widths.contains("pi") || !widths.contains(critic) ||
      settings.contains("critic_net_arch")) {
    refuse(
        R"(net_arch must be a list, or without critic_net_arch {{"pi": [...], "vf": [...]}} or the same with "qf", not {})",
        text);
  }
  settings["net_arch"] = widths["pi"].dump();
  settings["critic_net_arch"] = widths[critic].dump();
  return settings;
}

/// A preset without the options that it has tuned for a feature which the `given` settings switch off.
Settings without_switched_off(Settings preset, const Settings& given, const Plan& plan) {
  struct Feature {
    const char* option;
    const char* off;
    std::vector<std::string> details;
  };
  const std::vector<Feature> features{
      {"recurrent", "none", {"lstm_hidden_size", "n_lstm_layers", "sequence_length", "shared_lstm"}},
      {"use_sde", "false", {"sde_sample_freq", "log_std_init"}}};
  const Settings parsed = plan.set.settings();
  for (const auto& [option, off, details] : features) {
    if (!preset.contains(option) || !given.contains(option) || parsed.at(option).text() != off) continue;
    for (const std::string& name : details) preset.erase(name);
  }
  return preset;
}

/// The `env` of the presets for an id. One task, "Atari", stands for the ids that tachy/_atari.py
/// preprocesses.
std::string preset_task(const std::string& id) {
  constexpr std::string_view kModule = "gymnasium:";
  if (id.starts_with(kModule)) return id.substr(kModule.size());
  const bool is_game = id.starts_with("ALE/") || id.find("NoFrameskip-v") != std::string::npos;
  return is_game && id.find_first_of(":<") == std::string::npos && id.find("-ram") == std::string::npos
             ? "Atari"
             : id;
}

/// The value of an option that most algorithms have; or `fallback` if this one has none of that name and
/// type.
template <class T>
T common_option(const Plan& plan, const std::string& name, OptionType type, T fallback) {
  for (const experiment::OptionHelp& option : plan.set.help()) {
    if (option.name == name && option.type == type) return option.value.as<T>(name);
  }
  return fallback;
}

int64_t count_option(const Plan& plan, const std::string& name, int64_t fallback = 0) {
  return common_option(plan, name, OptionType::integer, fallback);
}

std::vector<int64_t> net_arch_of(const Plan& plan) {
  return common_option<std::vector<int64_t>>(plan, "net_arch", OptionType::integers, {});
}

}  // namespace

Plan::Plan(const std::string& algo, std::optional<OwnParts> own)
    : parts(own ? std::move(*own) : parts_named_in({{"algo", algo}})) {
  task.declare(set);
  run.declare(set);
  make_agent = parts.algorithm ? parts.algorithm(set) : declarer_of(algo)(set);
  task.algo = algo;
}

Plan::Plan(const Settings& given, bool presets_apply, const std::optional<OwnParts>& own)
    : Plan(experiment::option_or(given, "algo", TaskOptions().algo), own ? *own : parts_named_in(given)) {
  const Settings settings = with_separate_widths(given, *this);
  refuse_options_of_others(settings, *this);
  set.set(settings);
  if (task.env.empty())
    refuse("name an environment, such as {}", tachy::detail::option_name("env", "LunarLanderContinuous-v3"));
  const std::string& tuned = make_agent.presets_of.empty() ? task.algo : make_agent.presets_of;
  if (!presets_apply || !task.preset || !is_built_in_algorithm(tuned)) return;
  for (const Preset& preset : presets()) {
    if (preset.algo != tuned || preset.env != preset_task(task.env)) continue;
    set.set(without_switched_off(preset.settings, settings, *this));
    set.set(make_agent.defaults);
    set.set(settings);
  }
}

// SAC's update takes about 32 operations for each weight and sample.
double Plan::flops_per_step(int64_t observation_size) const {
  double weights = 0;
  auto inputs = static_cast<double>(observation_size);
  // So large an observation is taken for an image. The Nature CNN's update costs what 64 weights a pixel
  // would.
  if (observation_size >= 4096 &&
      common_option<std::string>(*this, "encoder", OptionType::text, "mlp") != "mlp")
    weights = 64 * std::exchange(inputs, 512);
  for (const int64_t width : net_arch_of(*this))
    weights += std::exchange(inputs, width) * static_cast<double>(width);
  return 32 * weights * static_cast<double>(count_option(*this, "batch_size"));
}

double Plan::bytes(const Env& env) const {
  constexpr double kProgramBytes = 32e6;
  const Space observations = env.observation_space();
  const Space actions = env.action_space();
  const auto widths = net_arch_of(*this);
  AgentSizes sizes{observations, actions, widths, static_cast<double>(count_option(*this, "batch_size"))};
  if (const int64_t capacity = count_option(*this, "buffer_size"); capacity > 0) {
    return kProgramBytes +
           off_policy_bytes(sizes, count_option(*this, "n_critics", actions.is_discrete() ? 0 : 1)) +
           replay_buffer_bytes(sizes, std::min(capacity, run.steps));
  }
  const double rows = static_cast<double>(count_option(*this, "n_steps")) *
                      static_cast<double>(count_option(*this, "n_envs", 1));
  sizes.batch_size = count_option(*this, "n_epochs") > 0 ? std::min(sizes.batch_size, rows) : rows;
  return kProgramBytes + on_policy_bytes(sizes, rows);
}

Settings Plan::raised_for_ranks(const Settings& given) const {
  const Settings now = set.settings();
  if (given.contains("n_envs") || !now.contains("n_envs")) return {};
  const double factor = rank_count() / experiment::option_or(now, "n_envs", 1.0);
  if (factor <= 1) return {};
  Settings raised{{"n_envs", rank_count()}};
  const bool replays = now.contains("gradient_steps");
  const char* other = replays ? "gradient_steps" : "n_steps";
  if (const double count = experiment::option_or(now, other, 0.0); count > 0 && !given.contains(other))
    raised[other] = std::ceil(count * (replays ? factor : 1 / factor));
  std::vector<std::string> changes;
  for (const auto& [name, value] : raised)
    changes.push_back(fmt::format("{} is {} and not {}", name, value.text(), now.at(name).text()));
  tachy::detail::warn_once(
      fmt::format("so that each rank has an environment, {}", fmt::join(changes, ", and ")));
  return raised;
}

bool seeds_each_episode(const experiment::Metadata& metadata) {
  return metadata.contains("observation_parts") && !metadata.contains("seeded_resets");
}

experiment::Scores scores_of(const Evaluation& evaluation) {
  experiment::Scores scores{{"return_mean", evaluation.mean()},
                            {"return_std", evaluation.stddev()},
                            {"episodes", static_cast<double>(evaluation.returns.size())}};
  if (const std::optional<double> rate = evaluation.success_rate())
    scores.emplace_back("success_rate", *rate);
  return scores;
}

Training::Training(const Settings& settings, bool is_new, const std::optional<OwnEnvs>& own,
                   const std::optional<OwnParts>& parts)
    : plan_(settings, is_new, parts), evaluation_(own ? own->evaluation : nullptr) {
  const TaskOptions& task = plan_.task;
  const OwnParts& hooks = plan_.parts;
  if (!own) {
    std::unique_ptr<Env> env = make_env(task.env);
    if (hooks.on_env) hooks.on_env(*env);
    evaluation_ = std::make_shared<SingleEnv>(std::move(env));
  }
  if (is_new) plan_.set.set(plan_.raised_for_ranks(settings));
  device_note_ = experiment::choose_device(
      plan_.run, plan_.flops_per_step(own ? own->observation_size : evaluation_->observation_space().size()));
  if (plan_.run.precision == "bf16" && plan_.run.device == "cpu" && !plan_.make_agent.actor &&
      task.actor.empty() && !plan_.parts.makers.encoder)
    tachy::detail::warn_once("on the CPU only convolutions take bf16, so MLPs stay in fp32");
  const auto seed = static_cast<uint64_t>(plan_.run.seed);
  if (hooks.on_settings) hooks.on_settings(plan_.set.settings());
  agent_ = plan_.make_agent.make(own ? EnvSource(own->make) : EnvSource(task.env), seed,
                                 experiment::prepare(plan_.run), hooks.makers);
  if (evaluation_ && agent_->policy().uses_masks()) EnvRunner::require_masks(*evaluation_);
  agent_->labels() = {{"algo", task.algo}, {"env", task.env}, {"seed", std::to_string(seed)}};
  if (hooks.finish) agent_->labels().merge(hooks.finish());
  agent_->set_budget(plan_.run.steps);
  if (is_new && settings.contains("steps")) agent_->require_memory_until(plan_.run.steps);
}

void Training::set_budget(int64_t steps) {
  agent_->set_budget(steps);
  plan_.run.steps = steps;
}

experiment::Job Training::job() {
  experiment::Job job{
      .trainer = *agent_, .options = plan_.run, .config = plan_.set.toml(), .note = device_note_};
  const int64_t episodes = plan_.task.eval_episodes;
  if (episodes == 0 || !evaluation_) return job;
  for (const auto& [name, value] : scores_of({{0}, {0}})) job.score_names.push_back(name);
  job.optional_scores = 1;
  job.best_score = "return_mean";
  job.evaluate = [this, episodes](const std::function<bool()>& interrupted) {
    EvalOptions options{episodes, static_cast<uint64_t>(plan_.run.seed), true, interrupted, true};
    options.seeds_each_episode = seeds_each_episode(agent_->model_metadata());
    const Evaluation result = evaluate(agent_->policy(), *evaluation_, options);
    std::vector<double> values;
    for (const auto& [name, value] : scores_of(result)) values.push_back(value);
    return std::ssize(result.returns) == episodes ? values : std::vector<double>();
  };
  return job;
}

}  // namespace tachy::rl::detail
