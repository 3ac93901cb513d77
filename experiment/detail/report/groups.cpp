// Which runs belong together, what they are called, and how they differ.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include <tachy/experiment/detail/report/comparison.h>

namespace tachy::experiment::detail::report {

namespace fs = std::filesystem;

namespace {

/// They say nothing about a method. A preset's values are all in the config.
constexpr std::array kNoise{"seed", "checkpoint_every", "conv_picks", "preset", "trace"};
constexpr std::array kConditions{"steps", "epochs", "max_steps", "threads", "ranks", "device", "precision"};

/// With no dots, and no slash at the end.
fs::path tidied(const fs::path& path) { return (path / "").lexically_normal().parent_path(); }

/// The folder of a run, or of the sweep that it is a seed of.
fs::path home_of(const Run& run) {
  const fs::path path = tidied(fs::absolute(run.folder));
  return is_seed_folder(path) ? path.parent_path() : path;
}

fs::path common_folder(const fs::path& a, const fs::path& b) {
  fs::path common;
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end() && *i == *j; ++i, ++j) common /= *i;
  return common;
}

Settings options_of(const Run& run) {
  Settings options = run.options;
  for (const char* name : kNoise) options.erase(name);
  if (options.contains("data")) options["data"] = tidied(options["data"]);
  return options;
}

std::string method_of(const Group& group) {
  return option_of(group.options, "algo") + option_of(group.options, "model");
}

/// A run without a summary does not say its ranks.
bool belongs(const Run& run, const Group& group) {
  Settings own = options_of(run), others = group.options;
  if (!own.contains("ranks") || !others.contains("ranks")) {
    own.erase("ranks");
    others.erase("ranks");
  }
  // The same seed again is no new sample. It is more likely another machine or build, to be compared.
  const std::string seed = option_of(run.options, "seed");
  return own == others && (seed.empty() || std::ranges::none_of(group.seeds, [&](const Seed& other) {
                             return option_of(other.run->options, "seed") == seed;
                           }));
}

std::vector<Group> groups_of(const std::vector<Run>& runs) {
  std::vector<Group> groups;
  const auto add = [&](const Run& run, const auto& fits) {
    const auto found = std::find_if(groups.rbegin(), groups.rend(), fits);
    Group& group = found == groups.rend() ? groups.emplace_back() : *found;
    group.options.merge(options_of(run));
    group.seeds.push_back({&run});
  };
  for (const Run& run : runs) {
    if (!run.options.empty()) add(run, [&](const Group& group) { return belongs(run, group); });
  }
  // A seed that failed before it wrote a config must still count against its sweep.
  for (const Run& run : runs) {
    if (!run.options.empty()) continue;
    add(run, [&](const Group& group) {
      return std::ranges::any_of(group.seeds,
                                 [&](const Seed& seed) { return home_of(*seed.run) == home_of(run); });
    });
  }
  // So that no interval depends on the order of the arguments.
  for (Group& group : groups) {
    std::ranges::stable_sort(group.seeds, {}, [](const Seed& seed) {
      const std::string text = option_of(seed.run->options, "seed");
      return text.empty() ? ~0ULL : std::strtoull(text.c_str(), nullptr, 10);
    });
  }
  return groups;
}

std::string task_name(const Group& group) {
  const Settings& options = group.options;
  if (options.contains("env")) return options.at("env");
  if (options.contains("data")) {
    const std::string split = option_of(options, "eval_split");
    return fmt::format("{}, {}", options.at("data"),
                       split == "none" ? "not evaluated" : "evaluated on " + split);
  }
  if (!options.empty()) return "Runs that name no task";
  // Nothing says what these scores could be compared with.
  const bool has_scores =
      std::ranges::any_of(group.seeds, [](const Seed& seed) { return seed.run->steps.has_value(); });
  return has_scores ? "The unknown task of " + group.seeds.front().run->folder.string()
                    : "Runs without a config";
}

/// By their folders, below the one that holds them all, if each group has one to itself.
bool name_by_folders(std::vector<Group>& groups) {
  std::vector<fs::path> folders;
  for (const Group& group : groups) {
    fs::path& folder = folders.emplace_back(home_of(*group.seeds.front().run));
    for (const Seed& seed : group.seeds) folder = common_folder(folder, home_of(*seed.run));
  }
  fs::path top = folders.front().parent_path();
  for (const fs::path& folder : folders) {
    const auto lies_within = [&](const fs::path& other) { return common_folder(folder, other) == folder; };
    if (std::ranges::count_if(folders, lies_within) > 1) return false;
    top = common_folder(top, folder.parent_path());
  }
  for (size_t i = 0; i < groups.size(); ++i) groups[i].name = folders[i].lexically_relative(top);
  return true;
}

/// By the algorithm or model, and the options that tell a group from the others of that.
void name_by_options(std::vector<Group>& groups) {
  constexpr int kMostOptions = 3;
  for (Group& group : groups) {
    group.name = method_of(group);
    int count = 0;
    for (const auto& option : group.options) {
      const auto differs = [&](const Group& other) {
        return method_of(other) == method_of(group) && other.options.contains(option.first) &&
               other.options.at(option.first) != option.second;
      };
      if (std::ranges::any_of(groups, differs) && count++ < kMostOptions)
        group.name += fmt::format("{}{}={}", group.name.empty() ? "" : " ", option.first, option.second);
    }
  }
  std::multiset<std::string> names;
  for (const Group& group : groups) names.insert(group.name);
  for (Group& group : groups) {
    const std::string folder = group.seeds.front().run->folder;
    if (group.name.empty()) {
      group.name = folder;
    } else if (names.count(group.name) > 1) {
      group.name += " (" + folder + ")";
    }
  }
}

/// The threads that the seeds had, which may be several counts.
std::set<std::string> threads_of(const Group& group) {
  std::set<std::string> counts;
  for (const Seed& seed : group.seeds) {
    if (!seed.run->threads.empty()) counts.insert(seed.run->threads);
  }
  return counts;
}

}  // namespace

std::vector<Task> group_runs(const std::vector<Run>& runs) {
  std::vector<Task> tasks;
  for (Group& group : groups_of(runs)) {
    const std::string name = task_name(group);
    auto task = std::ranges::find(tasks, name, &Task::name);
    if (task == tasks.end()) task = tasks.insert(task, {name, group.options.contains("data")});
    task->groups.push_back(std::move(group));
  }
  for (Task& task : tasks) {
    if (!name_by_folders(task.groups)) name_by_options(task.groups);
  }
  return tasks;
}

void find_differences(Task& task) {
  std::vector<std::string> names(kConditions.begin(), kConditions.end());
  std::set<std::string> others;
  for (const Group& group : task.groups) {
    for (const auto& [name, value] : group.options) others.insert(name);
  }
  for (const char* name : {"algo", "model"}) names.emplace_back(name);
  for (const std::string& name : names) others.erase(name);
  names.insert(names.end(), others.begin(), others.end());

  for (const std::string& name : names) {
    Option option{name, {}, std::ranges::count(kConditions, name) > 0};
    std::set<std::string> values, methods_with, methods_without;
    for (const Group& group : task.groups) {
      std::set<std::string> own;
      if (name == "threads") {
        own = threads_of(group);
      } else if (group.options.contains(name)) {
        own = {group.options.at(name)};
      }
      option.values.push_back(fmt::format("{}", fmt::join(own, " or ")));
      (own.empty() ? methods_without : methods_with).insert(method_of(group));
      values.merge(own);
    }
    // That PPO has no tau is no difference. That one of two PPOs lacks an option, being older, may be one.
    const auto is_lacking = [&](const std::string& method) { return methods_without.contains(method); };
    if (values.size() > 1 || (!option.is_condition && std::ranges::any_of(methods_with, is_lacking))) {
      task.differences.push_back(std::move(option));
    } else if (option.is_condition && values.size() == 1 && *values.begin() != "0") {
      task.shared.push_back({name, {*values.begin()}, true});
    }
  }
}

}  // namespace tachy::experiment::detail::report
