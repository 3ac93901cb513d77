// A report's tables, and their forms as plain text and as CSV.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <tachy/experiment/report/output.h>
#include <tachy/experiment/run/csv.h>

namespace tachy::experiment::detail::report {
namespace {

/// The width of `text` in terminal columns, found from how much fmt pads it.
size_t width_of(const std::string& text) {
  const size_t room = 2 * text.size() + 1;
  return room - (fmt::formatted_size("{:{}}", text, room) - text.size());
}

/// A text table with the first column aligned left and the others right.
std::string aligned(Table table) {
  if (table.empty()) return {};
  std::vector<size_t> widths(table.front().size());
  for (std::vector<Cell>& row : table) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i].text = row[i].text.empty() ? "-" : printable(row[i].text);
      widths[i] = std::max(widths[i], width_of(row[i].text));
    }
  }
  std::string text = "\n";
  for (const std::vector<Cell>& row : table) {
    text += fmt::format("  {:<{}}", row[0].text, widths[0]);
    for (size_t i = 1; i < row.size(); ++i) text += fmt::format("  {:>{}}", row[i].text, widths[i]);
    text += '\n';
  }
  return text;
}

/// "5", or "3 of 5 (1 failed, 1 unfinished)": the seeds in the final score, and why the others are not.
std::string seeds_text(const Group& group) {
  if (group.scored == group.seeds.size()) return std::to_string(group.scored);
  std::map<std::string, int> reasons;
  for (const Seed& seed : group.seeds) {
    if (!seed.score)
      ++reasons[seed.run->status == Status::finished ? "without a score" : to_string(seed.run->status)];
  }
  std::string counts;
  for (const auto& [reason, count] : reasons) counts += fmt::format(", {} {}", count, reason);
  return fmt::format("{} of {} ({})", group.scored, group.seeds.size(), counts.substr(2));
}

std::string final_text(const Group& group) {
  if (group.score) return score_text(group.score->mean);
  return group.so_far ? "(" + score_text(*group.so_far) + " so far)" : "";
}

std::string interval_text(const Group& group) {
  if (group.scored < 2) return group.score ? "none: one seed" : "";
  return score_text(group.score->low) + " to " + score_text(group.score->high);
}

}  // namespace

std::string score_text(double value) {
  const double size = std::abs(value);
  return size >= 999.95 && size < 1e7 ? fmt::format("{:.0f}", value) : fmt::format("{:#.4g}", value);
}

std::string count_text(double value) {
  if (value < 1e3 || value >= 1e12) return fmt::format("{:.4g}", value);
  const int power = value < 1e6 ? 1 : value < 1e9 ? 2 : 3;
  return fmt::format("{:.4g}{}", value / std::pow(1e3, power), " kMG"[power]);
}

std::string seconds_text(double seconds) {
  if (seconds < 0.1) return fmt::format("{:.2g} s", seconds);
  if (seconds < 600) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 2 : seconds < 100 ? 1 : 0);
  return seconds < 7200 ? fmt::format("{:.3g} min", seconds / 60)
                        : fmt::format("{:.4g} h", std::round(seconds / 36) / 100);
}

Table scores_table(const Task& task) {
  Table table{{{"group"},
               {"seeds"},
               {"final"},
               {"95% interval"},
               {"reached"},
               {"time to target"},
               {"steps to target"}}};
  for (const Group& group : task.groups) {
    const size_t count = group.seeds.size();
    table.push_back(
        {{group.name, false, table.size() - 1},
         {seeds_text(group), group.scored < count},
         {final_text(group)},
         {interval_text(group)},
         task.target ? Cell{fmt::format("{} of {}", group.reached, count), group.reached < count} : Cell(),
         {group.reached > 0 ? seconds_text(group.seconds_to_target) : ""},
         {group.reached > 0 ? count_text(group.steps_to_target) : ""}});
  }
  return table;
}

Table time_table(const Task& task) {
  if (std::ranges::none_of(task.groups, [](const Group& group) { return group.seconds.has_value(); }))
    return {};
  Table table{{{"time per run"}, {"total"}}};
  for (const char* part : {task.is_vision ? "data" : "environment", "update", "evaluation", "other"})
    table[0].push_back({part});
  for (const Group& group : task.groups) {
    const Seconds parts = group.seconds.value_or(Seconds());
    const auto cell = [&](double seconds) { return Cell{group.seconds ? seconds_text(seconds) : ""}; };
    table.push_back({{group.name, false, table.size() - 1}, cell(total(parts))});
    for (const double part : parts) table.back().push_back(cell(part));
  }
  return table;
}

Table options_table(const Task& task) {
  if (task.differences.empty()) return {};
  const bool by_group = task.groups.size() > task.differences.size();
  Table table(1 + (by_group ? task.groups.size() : task.differences.size()));
  const auto put = [&](size_t group, size_t option, const Cell& cell) {
    table[by_group ? group : option].push_back(cell);
  };
  put(0, 0, {"options that differ"});
  for (size_t i = 0; i < task.groups.size(); ++i) put(i + 1, 0, {task.groups[i].name, false, i});
  for (size_t j = 0; j < task.differences.size(); ++j) {
    const Option& option = task.differences[j];
    put(0, j + 1, {option.name, option.is_condition});
    for (size_t i = 0; i < task.groups.size(); ++i)
      put(i + 1, j + 1, {option.values[i], option.is_condition});
  }
  return table;
}

std::string target_text(const Task& task) {
  return fmt::format(
      "{} {} {:.7g}{}", task.curve_metric, task.lower_is_better ? "at most" : "at least", *task.target,
      task.target_is_given ? "" : ", which is 90% of the way from the start to the best group's end");
}

std::string unequal_conditions(const Task& task) {
  std::vector<std::string> names;
  for (const Option& option : task.differences) {
    if (option.is_condition) names.push_back(option.name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string terminal_table(const Comparison& comparison) {
  std::string text;
  for (const Task& task : comparison.tasks) {
    text += fmt::format("{}{}\n", text.empty() ? "" : "\n", printable(task.name));
    if (!task.score_metric.empty()) text += fmt::format("  final score: {}\n", printable(task.score_metric));
    if (task.target) text += fmt::format("  target: {}\n", printable(target_text(task)));
    if (const std::string names = unequal_conditions(task); !names.empty())
      text += fmt::format("  not like for like: the runs differ in {}\n", names);
    text += aligned(scores_table(task)) + aligned(time_table(task)) + aligned(options_table(task));
  }
  return text;
}

std::string csv_table(const Comparison& comparison) {
  const auto word = [](const std::string& text) { return csv_field(printable(text)); };
  const auto number = [](std::optional<double> value) { return value ? fmt::format("{:.12g}", *value) : ""; };
  std::string text =
      "task,group,run,seed,status,steps,metric,final,group_seeds,group_mean,group_low,group_high,"
      "target_metric,target,seconds_to_target,steps_to_target,"
      "train_seconds,input_seconds,update_seconds,eval_seconds,other_seconds,problems\n";
  for (const Task& task : comparison.tasks) {
    for (const Group& group : task.groups) {
      for (const Seed& seed : group.seeds) {
        const Run& run = *seed.run;
        const Seconds parts = run.seconds.value_or(Seconds());
        const auto seconds = [&](double value) { return run.seconds ? number(value) : ""; };
        const std::vector<std::string> cells{word(task.name),
                                             word(group.name),
                                             word(run.folder),
                                             word(option_of(run.options, "seed")),
                                             to_string(run.status),
                                             number(run.steps),
                                             word(task.score_metric),
                                             number(seed.score),
                                             std::to_string(group.scored),
                                             group.score ? number(group.score->mean) : "",
                                             group.scored > 1 ? number(group.score->low) : "",
                                             group.scored > 1 ? number(group.score->high) : "",
                                             word(task.curve_metric),
                                             number(task.target),
                                             seed.reached ? number(seed.reached->seconds) : "",
                                             seed.reached ? number(seed.reached->step) : "",
                                             seconds(parts[0] + parts[1]),
                                             seconds(parts[0]),
                                             seconds(parts[1]),
                                             seconds(parts[2]),
                                             seconds(parts[3]),
                                             word(fmt::format("{}", fmt::join(run.problems, "; ")))};
        text += fmt::format("{}\n", fmt::join(cells, ","));
      }
    }
  }
  return text;
}

}  // namespace tachy::experiment::detail::report
