// Groups runs by their options, names the groups, and finds the options in which they differ.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include <tachy/experiment/report/comparison.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment::detail::report {

namespace fs = std::filesystem;

namespace {

/// Options that do not make a group of their own. A preset's values are all written out in the config.
constexpr std::array kIgnoredOptions{"seed", "checkpoint_every", "conv_picks", "preset", "trace"};
constexpr std::array kConditions{"steps", "epochs", "max_steps", "threads", "ranks", "device", "precision"};

/// `path` without dot components or a trailing slash.
fs::path normalized(const fs::path& path) { return (path / "").lexically_normal().parent_path(); }

/// The folder of a run, or of the sweep that it is a seed of.
fs::path group_folder_of(const Run& run) {
  const fs::path path = normalized(fs::absolute(run.folder));
  return is_seed_folder(path) ? path.parent_path() : path;
}

fs::path common_folder(const fs::path& a, const fs::path& b) {
  fs::path common;
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end() && *i == *j; ++i, ++j) common /= *i;
  return common;
}

Settings options_of(const Run& run) {
  Settings options = run.options;
  for (const char* name : kIgnoredOptions) options.erase(name);
  if (options.contains("data")) options["data"] = normalized(options["data"].text());
  return options;
}

std::string method_of(const Group& group) {
  return option_of(group.options, "algo") + option_of(group.options, "model");
}

/// Runs with the same options form a group. A repeated seed is not an independent sample, and more likely
/// from another machine or build, so it goes to another group.
std::vector<Group> groups_of(const std::vector<Run>& runs) {
  std::vector<Group> groups;
  std::vector<std::set<std::string>> seeds_by_group;
  std::map<Settings, std::vector<size_t>> by_options;
  std::map<fs::path, size_t> by_folder;
  for (const Run& run : runs) {
    if (run.options.empty()) continue;
    Settings key = options_of(run);
    key.emplace("ranks", 1);  // a run without a summary does not say
    const std::string seed = option_of(run.options, "seed");
    std::vector<size_t>& candidates = by_options[key];
    const auto last = std::find_if(candidates.rbegin(), candidates.rend(), [&](size_t i) {
      return seed.empty() || !seeds_by_group[i].contains(seed);
    });
    const size_t place = last != candidates.rend() ? *last : candidates.emplace_back(groups.size());
    groups.resize(std::max(groups.size(), place + 1));
    seeds_by_group.resize(groups.size());
    seeds_by_group[place].insert(seed);
    groups[place].options.merge(options_of(run));
    groups[place].seeds.push_back({&run});
    size_t& latest = by_folder[group_folder_of(run)];
    latest = std::max(latest, place);
  }
  // A seed that failed before it wrote a config must still count against its sweep.
  for (const Run& run : runs) {
    if (!run.options.empty()) continue;
    const auto [entry, is_new] = by_folder.emplace(group_folder_of(run), groups.size());
    (is_new ? groups.emplace_back() : groups[entry->second]).seeds.push_back({&run});
  }
  // Sort by seed, so that no confidence interval depends on the order of the arguments.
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
  if (options.contains("env")) return options.at("env").text();
  if (options.contains("data")) {
    const std::string split = option_of(options, "eval_split");
    return fmt::format("{}, {}", options.at("data").text(),
                       split == "none" ? "not evaluated" : "evaluated on " + split);
  }
  if (!options.empty()) return "Runs that name no task";
  // Without a config the task is unknown, so these scores are compared with no others.
  const bool has_scores =
      std::ranges::any_of(group.seeds, [](const Seed& seed) { return seed.run->steps.has_value(); });
  return has_scores ? "The unknown task of " + group.seeds.front().run->folder.string()
                    : "Runs without a config";
}

/// Names the groups by their folders below a common parent. Returns false if two groups share a folder.
bool name_by_folders(std::vector<Group>& groups) {
  std::vector<fs::path> folders;
  for (const Group& group : groups) {
    fs::path& folder = folders.emplace_back(group_folder_of(*group.seeds.front().run));
    for (const Seed& seed : group.seeds) folder = common_folder(folder, group_folder_of(*seed.run));
  }
  fs::path top = folders.front().parent_path();
  // Once sorted, any folder that lies within another comes straight after it.
  std::vector<fs::path> sorted = folders;
  std::ranges::sort(sorted);
  const auto holds = [](const fs::path& outer, const fs::path& inner) {
    return common_folder(outer, inner) == outer;
  };
  if (std::ranges::adjacent_find(sorted, holds) != sorted.end()) return false;
  for (const fs::path& folder : folders) top = common_folder(top, folder.parent_path());
  for (size_t i = 0; i < groups.size(); ++i) groups[i].name = folders[i].lexically_relative(top);
  return true;
}

/// Names each group by its algorithm or model, plus the options in which groups of that method differ.
void name_by_options(std::vector<Group>& groups) {
  constexpr int kMaxOptions = 3;
  // The values in use, by method and then by option.
  std::map<std::string, std::map<std::string, std::set<std::string>>> values;
  for (const Group& group : groups) {
    auto& of_method = values[method_of(group)];
    for (const auto& [name, value] : group.options) of_method[name].insert(value.text());
  }
  for (Group& group : groups) {
    group.name = method_of(group);
    const auto& of_method = values.at(group.name);
    int count = 0;
    for (const auto& option : group.options) {
      if (of_method.at(option.first).size() > 1 && count++ < kMaxOptions)
        group.name +=
            fmt::format("{}{}={}", group.name.empty() ? "" : " ", option.first, option.second.text());
    }
  }
  std::map<std::string, int> uses;
  for (const Group& group : groups) ++uses[group.name];
  for (Group& group : groups) {
    const std::string folder = group.seeds.front().run->folder;
    if (group.name.empty()) {
      group.name = folder;
    } else if (uses[group.name] > 1) {
      group.name += " (" + folder + ")";
    }
  }
}

}  // namespace

std::vector<Task> group_runs(const std::vector<Run>& runs) {
  std::vector<Task> tasks;
  std::map<std::string, size_t> places;
  for (Group& group : groups_of(runs)) {
    const auto [entry, is_new] = places.emplace(task_name(group), tasks.size());
    if (is_new) tasks.push_back({entry->first, group.options.contains("data")});
    tasks[entry->second].groups.push_back(std::move(group));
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
        for (const Seed& seed : group.seeds) own.insert(seed.run->threads);
        own.erase("");
      } else if (group.options.contains(name)) {
        own = {group.options.at(name).text()};
      }
      option.values.push_back(fmt::format("{}", fmt::join(own, " or ")));
      (own.empty() ? methods_without : methods_with).insert(method_of(group));
      values.merge(own);
    }
    // A missing option, such as tau for PPO, differs only if another group of the same method has it.
    const auto is_lacking = [&](const std::string& method) { return methods_without.contains(method); };
    if (values.size() > 1 || (!option.is_condition && std::ranges::any_of(methods_with, is_lacking))) {
      task.differences.push_back(std::move(option));
    } else if (option.is_condition && values.size() == 1 && *values.begin() != "0") {
      task.shared.push_back(name + " " + *values.begin());
    }
  }
}

}  // namespace tachy::experiment::detail::report
