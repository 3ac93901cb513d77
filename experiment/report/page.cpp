// A report as HTML. Whatever comes from a run goes through escaped().

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <tachy/experiment/report/output.h>
#include <tachy/experiment/report/style.h>
#include <tachy/experiment/report/text.h>

namespace tachy::experiment::detail::report {
namespace {

std::string cell(const std::string& text, bool warns = false, const char* tag = "td") {
  return fmt::format("<{0}{1}>{2}</{0}>", tag, warns ? R"( class="warn")" : "",
                     text.empty() ? "&ndash;" : escaped(text));
}

std::string table(const std::string& head, const std::string& rows, const char* kind = "") {
  return fmt::format(
      "<div class=\"scroll\"><table "
      "class=\"{}\"><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table></div>\n",
      kind, head, rows);
}

std::string group_row(const Task& task, size_t i, const std::string& cells) {
  return fmt::format("<tr class=\"g{}\" tabindex=\"0\"><th><i></i>{}</th>{}</tr>\n", i,
                     escaped(task.groups[i].name), cells);
}

/// A group's seeds, interval and mean, on a scale from `low` to `high`.
std::string score_plot(const Group& group, double low, double high) {
  if (!group.score) return R"(<td class="plot"></td>)";
  const auto place = [&](double value) {
    return fmt::format("{:.1f}%", high > low ? 100 * (value - low) / (high - low) : 50);
  };
  std::string svg = fmt::format(R"(<line x1="{}" x2="{}" y1="7" y2="7"/>)", place(group.score->low),
                                place(group.score->high));
  for (const Seed& seed : group.seeds) {
    if (seed.score) svg += fmt::format(R"(<circle cx="{}" cy="7" r="2.5"/>)", place(*seed.score));
  }
  return fmt::format(
      R"(<td class="plot"><svg aria-hidden="true">{0}<line class="mean" x1="{1}" x2="{1}" y2="14"/></svg></td>)",
      svg, place(group.score->mean));
}

std::string scores(const Task& task) {
  double low = INFINITY, high = -INFINITY;
  for (const Group& group : task.groups) {
    for (const Seed& seed : group.seeds) {
      low = std::min(low, seed.score.value_or(low));
      high = std::max(high, seed.score.value_or(high));
    }
  }
  std::string rows;
  for (size_t i = 0; i < task.groups.size(); ++i) {
    const Group& group = task.groups[i];
    const size_t count = group.seeds.size();
    rows += group_row(
        task, i,
        cell(final_text(group)) + cell(seeds_text(group), group.scored < count) + cell(interval_text(group)) +
            score_plot(group, low, high) +
            (task.target ? cell(fmt::format("{} of {}", group.reached, count), group.reached < count)
                         : cell("")) +
            cell(group.reached > 0 ? seconds_text(group.seconds_to_target) : "") +
            cell(group.reached > 0 ? count_text(group.steps_to_target) : ""));
  }
  std::string note =
      task.score_metric.empty() ? "" : fmt::format("The final score is {}.", task.score_metric);
  if (task.target) note += fmt::format(" The target is {}.", target_text(task));
  return table(
             "<th>group</th><th>final score</th><th>seeds</th><th>95% interval</th><th class=\"plot "
             "left\">each "
             "seed</th>"
             "<th>reached target</th><th>in time</th><th>in steps</th>",
             rows) +
         fmt::format("<p class=\"note\">{}</p>\n", escaped(note));
}

std::string curves(const Task& task) {
  if (!task.target) return {};  // no run has a point
  std::string legend, greys, note = "mean and 95% interval over seeds";
  for (size_t i = 0; i < task.groups.size(); ++i) {
    (i < kColours ? legend : greys) +=
        fmt::format(R"(<span class="g{}" tabindex="0"><i></i>{}</span>)", i, escaped(task.groups[i].name));
  }
  if (!greys.empty())
    greys = R"(<p class="legend note"><span>Point at one to see it:</span>)" + greys + "</p>\n";
  const std::string figures = charts(task);
  if (std::ranges::any_of(task.groups, [](const Group& group) { return group.scored == 1; }))
    note += "; one seed has no interval";
  if (figures.find(R"(class="stray")") != std::string::npos)
    note += "; dashed: a seed that stopped short or has gaps";
  return fmt::format(
      "<h3>{} <small>{}</small></h3>\n<p class=\"legend\">{}</p>\n<div class=\"charts\">{}</div>\n{}",
      escaped(task.curve_metric), note, legend, figures, greys);
}

std::string time_spent(const Task& task) {
  const std::vector<size_t> parts = parts_in(task);
  if (parts.empty()) return {};
  double longest = 1e-9;
  for (const Group& group : task.groups)
    longest = std::max(longest, group.seconds.value_or(Seconds()).total());
  std::string head = R"(<th>group</th><th>total</th><th class="plot"></th>)", rows;
  for (const size_t part : parts)
    head += fmt::format(R"html(<th><i style="--c:var(--p{})"></i>{}</th>)html", part, part_names(task)[part]);
  for (size_t i = 0; i < task.groups.size(); ++i) {
    const std::optional<Seconds>& seconds = task.groups[i].seconds;
    std::string bar, cells;
    for (const size_t part : parts) {
      const std::optional<double> value = parts_of(seconds)[part];
      if (value)
        bar += fmt::format(R"(<i style="--c:var(--p{});width:{:.2f}%"></i>)", part, 100 * *value / longest);
      cells += cell(value ? seconds_text(*value) : "");
    }
    rows += group_row(task, i,
                      fmt::format(R"({}<td class="plot" style="width:36%"><div class="bar">{}</div></td>{})",
                                  cell(seconds ? seconds_text(seconds->total()) : ""), bar, cells));
  }
  return "<h3>Where the time went <small>mean per run</small></h3>\n" + table(head, rows);
}

std::string options(const Task& task) {
  if (task.differences.empty() && task.shared.empty()) return {};
  std::vector<std::string> shared;
  shared.reserve(task.shared.size());
  for (const Option& option : task.shared) shared.push_back(option.name + " " + option.values.front());
  std::string heading = fmt::format(
      "<h3>{} <small>{}{}</small></h3>\n",
      task.differences.empty() ? "No option differs" : "Options that differ",
      shared.empty() ? "" : "the same for all: ", escaped(fmt::format("{}", fmt::join(shared, ", "))));
  if (task.differences.empty()) return heading;

  const bool by_group = has_row_per_group(task);
  const std::vector<std::vector<std::string>> grid = options_grid(task);
  std::string head, rows;
  for (size_t row = 0; row < grid.size(); ++row) {
    std::string cells;
    for (size_t column = 0; column < grid[row].size(); ++column) {
      const size_t group = by_group ? row : column, option = by_group ? column : row;
      if (option > 0) {
        cells += cell(grid[row][column], task.differences[option - 1].is_condition, group > 0 ? "td" : "th");
      } else {
        cells += group == 0 ? "<th></th>"
                            : fmt::format(R"(<th class="g{}"><i></i>{}</th>)", group - 1,
                                          escaped(grid[row][column]));
      }
    }
    if (row == 0) {
      head = cells;
    } else {
      rows += "<tr>" + cells + "</tr>\n";
    }
  }
  return heading + table(head, rows, "options");
}

std::string runs(const Task& task) {
  std::string rows;
  for (size_t i = 0; i < task.groups.size(); ++i) {
    for (const Seed& seed : task.groups[i].seeds) {
      const Run& run = *seed.run;
      rows += fmt::format("<tr class=\"g{}\"><th><i></i>{}</th>{}</tr>\n", i, escaped(run.folder.string()),
                          cell(option_of(run.options, "seed")) +
                              cell(to_string(run.status), !run.problems.empty()) +
                              cell(run.steps ? count_text(*run.steps) : "") +
                              cell(seed.score ? score_text(*seed.score) : "") +
                              cell(seed.reached ? seconds_text(seed.reached->seconds) : "") +
                              cell(run.seconds ? seconds_text(run.seconds->total()) : ""));
    }
  }
  return "<details><summary>Each run</summary>\n" +
         table(
             "<th>run</th><th>seed</th><th>status</th><th>steps</th><th>final score</th><th>time to "
             "target</th><th>total time</th>",
             rows) +
         "</details>\n";
}

std::string section(const Task& task) {
  std::string html = fmt::format("<section><h2>{}</h2>\n", escaped(task.name));
  if (const std::string names = unequal_conditions(task); !names.empty())
    html += fmt::format("<p class=\"warn\"><b>Not like for like:</b> the runs differ in {}.</p>\n", names);
  return html + scores(task) + curves(task) + time_spent(task) + options(task) + runs(task) + "</section>\n";
}

/// Pointing at a group, anywhere, brings out its curve.
std::string pointing_style(const Comparison& comparison) {
  size_t most = 0;
  for (const Task& task : comparison.tasks) most = std::max(most, task.groups.size());
  std::string css;
  for (size_t i = 0; i < most; ++i) {
    css += fmt::format(
        "section:has(.g{0}:hover, .g{0}:focus) g.g{0} {{ --shown: 1; --band: .25; --width: 2{1} }}\n", i,
        i < kColours ? "" : "; --c: var(--ink)");
  }
  return css;
}

}  // namespace

std::string page(const Comparison& comparison) {
  const size_t count = comparison.runs.size();
  std::string html = fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>tachy report: {}</title>
<style>{}{}</style></head><body>
<h1>tachy report on {} run{}</h1>
)",
                                 escaped(comparison.tasks.front().name), kStyle, pointing_style(comparison),
                                 count, count == 1 ? "" : "s");
  if (!comparison.problems.empty()) {
    html += "<ul class=\"warn\">\n";
    for (const std::string& problem : comparison.problems) html += "<li>" + escaped(problem) + "</li>\n";
    html += "</ul>\n";
  }
  for (const Task& task : comparison.tasks) html += section(task);
  return html + fmt::format(
                    "<footer class=\"note\">A final score is the mean over the seeds that finished. "
                    "Intervals are percentile bootstraps over seeds, "
                    "from {} resamples; with few seeds they are too narrow. The time and steps to the target "
                    "are medians over the seeds that "
                    "reached it, and the time leaves out evaluation.</footer>\n</body></html>\n",
                    Bootstrap::kResamples);
}

}  // namespace tachy::experiment::detail::report
