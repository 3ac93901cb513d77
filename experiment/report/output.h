#pragma once

#include <string>

#include <tachy/experiment/report/comparison.h>

// The forms of a report, and the words that they share.
namespace tachy::experiment::detail::report {

std::string terminal_table(const Comparison& comparison);
std::string csv_table(const Comparison& comparison);
std::string page(const Comparison& comparison);

/// The curves of a task that has some, against steps and against seconds. Group N has the class gN.
std::string charts(const Task& task);

/// "5", or "3 of 5 (1 failed, 1 unfinished)": the seeds in the final score, and why the others are not.
std::string seeds_text(const Group& group);
std::string final_text(const Group& group);
std::string interval_text(const Group& group);
/// "episode_return at least -280", and where that comes from.
std::string target_text(const Task& task);
/// The conditions that differ, such as "steps, threads"; empty if none does.
std::string unequal_conditions(const Task& task);

/// The names and values of the options that differ, with whichever are more, groups or options, as the rows.
std::vector<std::vector<std::string>> options_grid(const Task& task);
inline bool has_row_per_group(const Task& task) { return task.groups.size() > task.differences.size(); }

/// Environment or data, update, training as one part, evaluation, other: those that a run has.
std::vector<std::optional<double>> parts_of(const std::optional<Seconds>& seconds);
std::vector<std::string> part_names(const Task& task);
/// The positions of the parts that some group has.
std::vector<size_t> parts_in(const Task& task);

}  // namespace tachy::experiment::detail::report
