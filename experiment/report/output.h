#pragma once

#include <string>

#include <tachy/experiment/report/comparison.h>

// The output formats of a report, and the text that they share.
namespace tachy::experiment::detail::report {

std::string terminal_table(const Comparison& comparison);
std::string csv_table(const Comparison& comparison);
std::string page(const Comparison& comparison);

struct Curve {
  std::vector<double> x;
  std::vector<Estimate> y;
};

/// The mean of the seeds' curves against `axis`, starting where all have a value, in at most 200 points. If
/// they `have_ended`, each keeps its last value until the longest ends; otherwise the curve stops with the
/// shortest.
Curve mean_curve(const std::vector<const Series*>& seeds, double Point::*axis, bool have_ended);

/// SVG curves against steps and seconds, for a task with a target. Group N has the CSS class gN.
std::string charts(const Task& task);

/// printable(), also escaped for an HTML element or quoted attribute.
std::string escaped(std::string_view text);
/// A score to about four digits: 0.9132, -148.7, 20000.
std::string score_text(double value);
/// A count with a metric prefix: 950, 12.5k, 3M.
std::string count_text(double value);
/// A duration: 0.25 s, 95.0 s, 12.5 min, 3 h.
std::string seconds_text(double seconds);
/// "episode_return at least -280", and where that comes from.
std::string target_text(const Task& task);
/// The conditions that differ, such as "steps, threads"; empty if none does.
std::string unequal_conditions(const Task& task);

struct Cell {
  std::string text = {};
  /// Whether the page highlights the cell.
  bool warns = false;
  /// The index of the group whose colour the page shows beside the text.
  std::optional<size_t> group = {};
  /// HTML that the page shows in place of the text.
  std::string plot = {};
};
/// Rows of cells, the headings first. It is empty if there is nothing to show.
using Table = std::vector<std::vector<Cell>>;

/// The final score and the time to the target, with a row for each group.
Table scores_table(const Task& task);
/// The total time and the parts of Seconds, with a row for each group.
Table time_table(const Task& task);
/// The options that differ, with whichever are more, groups or options, as the rows.
Table options_table(const Task& task);

}  // namespace tachy::experiment::detail::report
