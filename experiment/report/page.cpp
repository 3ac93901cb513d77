// A report as HTML. All text that comes from a run must go through escaped().

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <tachy/experiment/report/output.h>
#include <tachy/experiment/run/csv.h>

namespace tachy::experiment::detail::report {
namespace {

/// The number of groups that get a colour; the others are grey.
constexpr size_t kColours = 7;

/// The colours are Okabe and Ito's, which stay apart under colour blindness. The parts of a run's time are
/// told apart by lightness.
constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --faint: #5b6470; --rule: #e3e6ea; --grey: #a9b0b9;
  --blue: #0072b2; --warn: #7a4a00; --warn-page: #fff3d6;
  --p0: #9ecae9; --p1: #27496d; --p2: #e8b04b; --p3: #c9ced4 }
@media (prefers-color-scheme: dark) { :root { --page: #14171c; --ink: #e4e7eb; --faint: #9aa4b0; --rule: #2b313a; --grey: #606975;
  --blue: #2f8fd6; --warn: #f5cd7e; --warn-page: #372b12; --p0: #b5d9f2; --p1: #38669a; --p3: #59616c } }
section { --c: var(--grey); --band: 0; --width: 1 }
.g0 { --c: var(--blue) } .g1 { --c: #e69f00 } .g2 { --c: #009e73 } .g3 { --c: #cc79a7 }
.g4 { --c: #56b4e9 } .g5 { --c: #d55e00 } .g6 { --c: var(--ink) }
.g0, .g1, .g2, .g3, .g4, .g5, .g6 { --band: .18; --width: 2 }
* { box-sizing: border-box }
body { max-width: 1120px; margin: 0 auto; padding: 20px 16px 40px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 14px; font-weight: 400; color: var(--faint) }
h2 { margin: 8px 0; font-size: 24px }
h3 { margin: 24px 0 6px; font-size: 15px }
section + section { margin-top: 40px; padding-top: 24px; border-top: 2px solid var(--rule) }
p { margin: 6px 0 }
small, .note, summary { color: var(--faint); font-size: 13px; font-weight: 400 }
h3 small { margin-left: 6px }
details, footer { margin-top: 24px }
summary { cursor: pointer }
.warn { color: var(--warn); background: var(--warn-page) }
p.warn, ul.warn { margin: 10px 0; padding: 7px 12px; border-radius: 6px; list-style: none }
ul.warn { max-height: 14em; overflow-y: auto }
li { padding-left: 1em; text-indent: -1em }
.scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
table.options { width: auto; min-width: 50% }
th, td { padding: 5px 10px; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap; font-weight: 400 }
thead th { color: var(--faint); font-size: 13px; vertical-align: bottom }
th:first-child, .left { text-align: left }
.plot { width: 20%; min-width: 110px }
.plot svg { display: block; width: 100%; height: 14px; overflow: visible }
.plot line { stroke: var(--c); stroke-width: 8; opacity: .3 }
.plot circle { fill: var(--c) }
.plot .mean { stroke: var(--ink); stroke-width: 2; opacity: 1 }
i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 2px; background: var(--c) }
.bar { display: flex; height: 12px }
.bar i { height: 100%; margin: 0; border-radius: 0 }
.legend span { display: inline-block; margin-right: 16px }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); gap: 0 16px }
figure { margin: 0; padding: 8px 14px 46px 54px }
figure > svg { display: block; width: 100%; height: 260px; overflow: visible }
figure line { stroke: var(--rule) }
figure text { fill: var(--faint); font-size: 12px; text-anchor: middle }
figure .y { text-anchor: end }
figure line.target { stroke: var(--faint); stroke-dasharray: 2 3 }
figure text.target { text-anchor: end }
path { fill: none; stroke: var(--c); stroke-width: var(--width); stroke-linejoin: round; stroke-linecap: round; vector-effect: non-scaling-stroke }
path.band { fill: var(--c); stroke: none; opacity: var(--band); pointer-events: none }
path.partial { stroke-width: 1.2; stroke-dasharray: 4 4 }
path.dot { stroke-width: 8 }
g { opacity: var(--shown, 1) }
section:has(g:hover, [tabindex]:hover, [tabindex]:focus) { --shown: .15 }
@media (max-width: 640px) {
  table, thead th { font-size: 12px }
  th, td { padding: 5px 4px }
  thead th, td.warn, td:nth-child(4) { white-space: normal; overflow-wrap: normal }
  h2 { font-size: 19px }
  .plot, thead i { display: none }
}
)";

std::string cell_html(const Cell& cell, const char* tag) {
  if (!cell.plot.empty()) return cell.plot;
  const std::string text = cell.text.empty() ? "&ndash;" : escaped(cell.text);
  if (cell.group) return fmt::format(R"(<th class="g{}"><i></i>{}</th>)", *cell.group, text);
  return fmt::format("<{0}{1}>{2}</{0}>", tag, cell.warns ? R"( class="warn")" : "", text);
}

std::string table_html(const Table& table, const char* css_class = "") {
  std::string head, body;
  for (const Cell& cell : table.front()) head += cell_html(cell, "th");
  for (const std::vector<Cell>& row : std::span(table).subspan(1)) {
    body += row[0].group ? fmt::format(R"(<tr class="g{}" tabindex="0">)", *row[0].group) : "<tr>";
    for (const Cell& cell : row) body += cell_html(cell, &cell == row.data() ? "th" : "td");
    body += "</tr>\n";
  }
  return fmt::format(
      "<div class=\"scroll\"><table "
      "class=\"{}\"><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table></div>\n",
      css_class, head, body);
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
  Table table = scores_table(task);
  table[0].insert(table[0].begin() + 4, {.plot = R"(<th class="plot left">each seed</th>)"});
  for (size_t i = 0; i < task.groups.size(); ++i)
    table[i + 1].insert(table[i + 1].begin() + 4, {.plot = score_plot(task.groups[i], low, high)});
  std::string note =
      task.score_metric.empty() ? "" : fmt::format("The final score is {}.", task.score_metric);
  if (task.target) note += fmt::format(" The target is {}.", target_text(task));
  return table_html(table) + fmt::format("<p class=\"note\">{}</p>\n", escaped(note));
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
  if (std::ranges::any_of(task.groups, [](const Group& group) { return group.scored == 1; }))
    note += "; one seed has no interval";
  if (std::ranges::any_of(task.groups, [](const Group& group) {
        return std::ranges::any_of(group.seeds, &Seed::has_partial_curve);
      }))
    note += "; dashed: a seed that stopped short or has gaps";
  return fmt::format(
      "<h3>{} <small>{}</small></h3>\n<p class=\"legend\">{}</p>\n<div class=\"charts\">{}</div>\n{}",
      escaped(task.curve_metric), note, legend, charts(task), greys);
}

std::string time_spent(const Task& task) {
  Table table = time_table(task);
  if (table.empty()) return {};
  double longest = 1e-9;
  for (const Group& group : task.groups)
    longest = std::max(longest, total(group.seconds.value_or(Seconds())));
  for (size_t part = 0; part < Seconds().size(); ++part) {
    Cell& heading = table[0][part + 2];
    heading.plot = fmt::format(R"html(<th><i style="--c:var(--p{})"></i>{}</th>)html", part, heading.text);
  }
  table[0].insert(table[0].begin() + 2, {.plot = R"(<th class="plot"></th>)"});
  for (size_t i = 0; i < task.groups.size(); ++i) {
    std::string bar = R"(<td class="plot" style="width:36%"><div class="bar">)";
    for (size_t part = 0; const double seconds : task.groups[i].seconds.value_or(Seconds()))
      bar += fmt::format(R"(<i style="--c:var(--p{});width:{:.2f}%"></i>)", part++, 100 * seconds / longest);
    table[i + 1].insert(table[i + 1].begin() + 2, {.plot = bar + "</div></td>"});
  }
  return "<h3>Where the time went <small>mean per run</small></h3>\n" + table_html(table);
}

std::string options(const Task& task) {
  if (task.differences.empty() && task.shared.empty()) return {};
  std::string heading = fmt::format("<h3>{} <small>{}{}</small></h3>\n",
                                    task.differences.empty() ? "No option differs" : "Options that differ",
                                    task.shared.empty() ? "" : "the same for all: ",
                                    escaped(fmt::format("{}", fmt::join(task.shared, ", "))));
  return task.differences.empty() ? heading : heading + table_html(options_table(task), "options");
}

std::string runs(const Task& task) {
  Table table{
      {{"run"}, {"seed"}, {"status"}, {"steps"}, {"final score"}, {"time to target"}, {"total time"}}};
  for (size_t i = 0; i < task.groups.size(); ++i) {
    for (const Seed& seed : task.groups[i].seeds) {
      const Run& run = *seed.run;
      table.push_back({{run.folder, false, i},
                       {option_of(run.options, "seed")},
                       {to_string(run.status), !run.problems.empty()},
                       {run.steps ? count_text(*run.steps) : ""},
                       {seed.score ? score_text(*seed.score) : ""},
                       {seed.reached ? seconds_text(seed.reached->seconds) : ""},
                       {run.seconds ? seconds_text(total(*run.seconds)) : ""}});
    }
  }
  return "<details><summary>Each run</summary>\n" + table_html(table) + "</details>\n";
}

std::string section(const Task& task) {
  std::string html = fmt::format("<section><h2>{}</h2>\n", escaped(task.name));
  if (const std::string names = unequal_conditions(task); !names.empty())
    html += fmt::format("<p class=\"warn\"><b>Not like for like:</b> the runs differ in {}.</p>\n", names);
  return html + scores(task) + curves(task) + time_spent(task) + options(task) + runs(task) + "</section>\n";
}

/// CSS that highlights a group's curve when the pointer or the focus is on its name.
std::string highlight_style(const Comparison& comparison) {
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

std::string escaped(std::string_view text) {
  static const std::map<char, std::string> kEntities{
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\'', "&#39;"}};
  std::string result;
  for (const char letter : printable(text))
    result += kEntities.contains(letter) ? kEntities.at(letter) : std::string(1, letter);
  return result;
}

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
                                 escaped(comparison.tasks.front().name), kStyle, highlight_style(comparison),
                                 count, count == 1 ? "" : "s");
  if (!comparison.problems.empty()) {
    html += "<ul class=\"warn\">\n";
    for (const std::string& problem : comparison.problems) html += "<li>" + escaped(problem) + "</li>\n";
    html += "</ul>\n";
  }
  for (const Task& task : comparison.tasks) html += section(task);
  return html + fmt::format(R"(<footer class="note">A final score is the mean over the seeds that finished.
Intervals are percentile bootstraps over seeds, from {} resamples; with few seeds they are too narrow.
The time and steps to the target are medians over the seeds that reached it; the time leaves out evaluation.
</footer></body></html>
)",
                            Bootstrap::kResamples);
}

}  // namespace tachy::experiment::detail::report
