// A report as plain text, and as CSV.

#include <fmt/format.h>

#include <algorithm>

#include <tachy/experiment/report/output.h>
#include <tachy/experiment/report/text.h>
#include <tachy/experiment/run/csv.h>

namespace tachy::experiment::detail::report {
namespace {

using Cells = std::vector<std::string>;

/// In a terminal's columns, as fmt pads it: at most two for each byte.
size_t width_of(const std::string& text) {
  const size_t room = 2 * text.size() + 1;
  return room - (fmt::formatted_size("{:{}}", text, room) - text.size());
}

/// The first column goes to the left, and the others to the right.
std::string aligned(std::vector<Cells> rows) {
  std::vector<size_t> widths(rows.front().size());
  for (Cells& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = row[i].empty() ? "-" : printable(row[i]);
      widths[i] = std::max(widths[i], width_of(row[i]));
    }
  }
  std::string text = "\n";
  for (const Cells& row : rows) {
    text += fmt::format("  {:<{}}", row[0], widths[0]);
    for (size_t i = 1; i < row.size(); ++i) text += fmt::format("  {:>{}}", row[i], widths[i]);
    text += '\n';
  }
  return text;
}

std::string scores_table(const Task& task) {
  std::vector<Cells> rows{
      {"group", "seeds", "final", "95% interval", "reached", "time to target", "steps to target"}};
  for (const Group& group : task.groups) {
    rows.push_back({group.name, seeds_text(group), final_text(group), interval_text(group),
                    task.target ? fmt::format("{} of {}", group.reached, group.seeds.size()) : "",
                    group.reached > 0 ? seconds_text(group.seconds_to_target) : "",
                    group.reached > 0 ? count_text(group.steps_to_target) : ""});
  }
  return aligned(rows);
}

std::string time_table(const Task& task) {
  const std::vector<size_t> parts = parts_in(task);
  if (parts.empty()) return {};
  std::vector<Cells> rows{{"time per run", "total"}};
  for (const size_t part : parts) rows[0].push_back(part_names(task)[part]);
  for (const Group& group : task.groups) {
    rows.push_back({group.name, group.seconds ? seconds_text(group.seconds->total()) : ""});
    for (const size_t part : parts) {
      const std::optional<double> seconds = parts_of(group.seconds)[part];
      rows.back().push_back(seconds ? seconds_text(*seconds) : "");
    }
  }
  return aligned(rows);
}

}  // namespace

std::string seeds_text(const Group& group) {
  if (group.scored == group.seeds.size()) return std::to_string(group.scored);
  std::map<std::string, int> reasons;
  for (const Seed& seed : group.seeds) {
    if (!seed.score)
      ++reasons[seed.run->status == Status::finished ? "without a score" : to_string(seed.run->status)];
  }
  Cells counts;
  for (const auto& [reason, count] : reasons) counts.push_back(fmt::format("{} {}", count, reason));
  return fmt::format("{} of {} ({})", group.scored, group.seeds.size(), fmt::join(counts, ", "));
}

std::string final_text(const Group& group) {
  if (group.score) return score_text(group.score->mean);
  return group.so_far ? "(" + score_text(*group.so_far) + " so far)" : "";
}

std::string interval_text(const Group& group) {
  if (group.scored < 2) return group.score ? "none: one seed" : "";
  return score_text(group.score->low) + " to " + score_text(group.score->high);
}

std::string target_text(const Task& task) {
  return fmt::format(
      "{} {} {:.7g}{}", task.curve_metric, task.lower_is_better ? "at most" : "at least", *task.target,
      task.target_is_given ? "" : ", which is 90% of the way from the start to the best group's end");
}

std::string unequal_conditions(const Task& task) {
  Cells names;
  for (const Option& option : task.differences) {
    if (option.is_condition) names.push_back(option.name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::vector<Cells> options_grid(const Task& task) {
  const bool by_group = has_row_per_group(task);
  std::vector<Cells> grid(1 + (by_group ? task.groups.size() : task.differences.size()));
  const auto put = [&](size_t group, size_t option, const std::string& text) {
    grid[by_group ? group : option].push_back(text);
  };
  put(0, 0, "options that differ");
  for (size_t i = 0; i < task.groups.size(); ++i) put(i + 1, 0, task.groups[i].name);
  for (size_t j = 0; j < task.differences.size(); ++j) {
    put(0, j + 1, task.differences[j].name);
    for (size_t i = 0; i < task.groups.size(); ++i) put(i + 1, j + 1, task.differences[j].values[i]);
  }
  return grid;
}

std::vector<std::optional<double>> parts_of(const std::optional<Seconds>& seconds) {
  if (!seconds) return std::vector<std::optional<double>>(5);
  const auto [train, eval, other, environment] = *seconds;
  if (!environment) return {std::nullopt, std::nullopt, train, eval, other};
  return {environment, train - *environment, std::nullopt, eval, other};
}

Cells part_names(const Task& task) {
  return {task.is_vision ? "data" : "environment", "update", "training", "evaluation", "other"};
}

std::vector<size_t> parts_in(const Task& task) {
  std::vector<size_t> parts;
  for (size_t i = 0; i < part_names(task).size(); ++i) {
    if (std::ranges::any_of(task.groups,
                            [&](const Group& group) { return parts_of(group.seconds)[i].has_value(); }))
      parts.push_back(i);
  }
  return parts;
}

std::string terminal_table(const Comparison& comparison) {
  std::string text;
  for (const Task& task : comparison.tasks) {
    text += fmt::format("{}{}\n", text.empty() ? "" : "\n", printable(task.name));
    if (!task.score_metric.empty()) text += fmt::format("  final score: {}\n", printable(task.score_metric));
    if (task.target) text += fmt::format("  target: {}\n", printable(target_text(task)));
    if (const std::string names = unequal_conditions(task); !names.empty())
      text += fmt::format("  not like for like: the runs differ in {}\n", names);
    text += scores_table(task) + time_table(task);
    if (!task.differences.empty()) text += aligned(options_grid(task));
  }
  return text;
}

std::string csv_table(const Comparison& comparison) {
  const auto word = [](const std::string& text) { return csv_field(printable(text)); };
  const auto number = [](std::optional<double> value) { return value ? fmt::format("{:.12g}", *value) : ""; };
  std::string text =
      "task,group,run,seed,status,steps,metric,final,group_seeds,group_mean,group_low,group_high,target_"
      "metric,target,"
      "seconds_to_target,steps_to_target,train_seconds,input_seconds,update_seconds,eval_seconds,other_"
      "seconds,problems\n";
  for (const Task& task : comparison.tasks) {
    for (const Group& group : task.groups) {
      for (const Seed& seed : group.seeds) {
        const Run& run = *seed.run;
        const std::vector<std::optional<double>> parts = parts_of(run.seconds);
        const Cells cells{word(task.name),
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
                          run.seconds ? number(run.seconds->train) : "",
                          number(parts[0]),
                          number(parts[1]),
                          number(parts[3]),
                          number(parts[4]),
                          word(fmt::format("{}", fmt::join(run.problems, "; ")))};
        text += fmt::format("{}\n", fmt::join(cells, ","));
      }
    }
  }
  return text;
}

}  // namespace tachy::experiment::detail::report
