#include <algorithm>
#include <cmath>
#include <cstring>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/report/runs.h>
#include <tachy/experiment/run/csv.h>
#include <tachy/experiment/run/destination.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/summary.h>
#include <tachy/experiment/run/sweep_plan.h>

namespace tachy::experiment::detail::report {

namespace fs = std::filesystem;
using tachy::detail::refuse;

namespace {

struct Search {
  /// Collects the runs in and below `folder`, and returns whether there are any.
  bool visit(const fs::path& folder) {
    std::error_code error;
    const auto [entry, is_new] = visited.emplace(fs::canonical(folder, error), false);
    if (!is_new) return entry->second;
    std::vector<fs::path> children;
    for (fs::directory_iterator child(folder, error), end; !error && child != end; child.increment(error)) {
      if (std::error_code unknown; !child->is_directory(unknown)) continue;
      if (!is_side_folder(child->path())) children.push_back(child->path());
      if (child->path() == replacement_in(folder))
        problems.push_back(child->path().string() +
                           ": has not finished, so the run that it is to replace is shown");
    }
    if (error) problems.push_back(fmt::format("{}: cannot be listed: {}", folder.string(), error.message()));
    // So that seed-2 comes before seed-10.
    std::ranges::sort(children, [](const fs::path& a, const fs::path& b) {
      return ::strverscmp(a.c_str(), b.c_str()) < 0;
    });

    bool has_runs = false;
    for (const fs::path& child : children) has_runs |= visit(child);
    const auto holds = [&](const char* file) { return fs::exists(folder / file, error); };
    if (holds_sweep(folder)) note_missing(folder);
    // A config.toml in a folder above runs is the file that they were started from, and not a run.
    if (holds(kMetricsFile) || holds(kSummaryFile) || holds(kCheckpointFile) ||
        (!has_runs && (holds(kConfigFile) || holds(kErrorFile) || is_seed_folder(folder)))) {
      runs.push_back(folder);
      has_runs = true;
    }
    return entry->second = has_runs;
  }

  void note_missing(const fs::path& sweep) {
    try {
      for (const std::string& run : read_plan(sweep).folders()) {
        if (std::error_code error; !fs::is_directory(sweep / run, error))
          problems.push_back((sweep / run).string() + ": is in its sweep, but has not begun or is gone");
      }
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }

  std::vector<std::string>& problems;
  std::map<fs::path, bool> visited = {};
  std::vector<fs::path> runs = {};
};

/// Whether `value` is finite, and small enough that sums stay so.
bool is_usable(double value) { return std::abs(value) < 1e100; }

std::string text_of(const Run& run, const char* file) {
  const fs::path path = run.folder / file;
  if (std::error_code error; !fs::is_regular_file(path, error)) refuse("{} is missing", file);
  std::string text = tachy::detail::read_file(path);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) refuse("{} is empty", file);
  return text;
}

void read_options(Run& run, const std::string& text) { run.options = parse_config(text, kConfigFile); }

void read_summary(Run& run, const std::string& text) {
  const Summary summary = parse_summary(text);
  run.status = summary.finished ? Status::finished : Status::unfinished;
  run.steps = summary.steps;
  run.threads = std::to_string(summary.threads);
  const double input = std::min(summary.input_seconds, summary.seconds.train);
  run.seconds = {input, summary.seconds.train - input, summary.seconds.eval, summary.seconds.other};
  for (const auto& [name, value] : summary.eval) run.eval["eval_" + name] = is_usable(value) ? value : NAN;
  if (run.options.empty()) return;
  run.options["device"] = tachy::to_string(summary.device);
  run.options["ranks"] = summary.ranks;
}

/// Calls `use` on the text of `file`, or if that fails, on its copy in the checkpoint's metadata `key`.
void read_with_fallback(Run& run, const char* file, const char* key, void (*use)(Run&, const std::string&)) {
  try {
    return use(run, text_of(run, file));
  } catch (const Error& error) {
    run.problems.emplace_back(error.what());
  }
  try {
    if (std::error_code error; !fs::is_regular_file(run.folder / kCheckpointFile, error)) return;
    use(run, metadata_of(read_checkpoint_alone(run.folder / kCheckpointFile), key));
    run.problems.back() += " (the checkpoint's copy is used)";
  } catch (const Error&) {  // the problem with the file is already listed
  }
}

/// The column of the main evaluation or training score: the return, the accuracy, or else the first metric.
std::string main_score(const MetricsTable& table, bool of_evaluation) {
  for (const char* name : of_evaluation ? std::array{"eval_return_mean", "eval_accuracy"}
                                        : std::array{"episode_return", "accuracy"}) {
    if (table.find(name) < table.columns.size()) return name;
  }
  for (const std::string& name : table.columns) {
    if (!name.empty() && name.starts_with("eval_") == of_evaluation &&
        std::ranges::count(kLeadingColumns, name) == 0)
      return name;
  }
  return {};
}

/// Why `line` cannot be used; empty if it can. The step, the clock and the `scores` must be numbers.
std::string fault_of(const Run& run, const MetricsTable& table, const MetricsTable::Line& line, size_t step,
                     size_t clock, const std::map<size_t, std::string>& scores) {
  const Row& row = line.values;
  const size_t width = table.columns.size();
  // A kill can cut only the last row, and not the one that the summary was written after.
  if (&line == &table.lines.back() &&
      (row.size() < width || (!table.ends_in_newline && row[step] != run.steps)))
    return "cut short";
  for (const auto& [column, text] : line.non_numbers) {
    if (column == step || column == clock || scores.contains(column))
      return fmt::format("{} is '{:.40}', not a plain number such as -1234.5", table.columns[column], text);
  }
  for (const size_t column : {step, clock}) {
    if (column >= row.size() || !(row[column] >= 0) || !is_usable(*row[column]))
      return table.columns[column] + " is empty or out of range";
  }
  const bool is_too_wide = std::any_of(row.begin() + std::min(width, row.size()), row.end(),
                                       [](const auto& value) { return value.has_value(); });
  return is_too_wide ? "more cells than the header has" : "";
}

/// Reads metrics.csv, and returns the step of its last row.
double read_metrics(Run& run, const std::string& metric) {
  MetricsTable table(text_of(run, kMetricsFile));
  std::vector<std::string>& columns = table.columns;
  if (columns.empty())
    refuse("{} has no header with step and train_seconds; it should be CSV in UTF-8", kMetricsFile);
  // The names that tachy knows get their own spelling back.
  std::vector<std::string> known(kLeadingColumns.begin(), kLeadingColumns.end());
  for (const auto& [name, value] : run.eval) known.push_back(name);
  for (const std::string& name : known) {
    if (table.find(name) < columns.size()) columns[table.find(name)] = name;
  }
  std::ranges::copy_if(columns, std::back_inserter(run.columns),
                       [](const std::string& name) { return !name.empty() && name != "step"; });

  const size_t step = table.find("step"), clock = table.find("train_seconds");
  std::map<size_t, std::string> scores;  // by column, the name under which the report asks for it
  for (const std::string& name : metric.empty()
                                     ? std::vector{main_score(table, true), main_score(table, false)}
                                     : std::vector{metric}) {
    const size_t column = table.find(name);
    if (name.empty() || column == columns.size() || column == step) continue;
    scores[column] = name;
    if (run.eval.contains(columns[column])) run.eval[name] = run.eval.at(columns[column]);
  }

  std::map<double, const Row*> rows;
  std::vector<std::string> faults;
  for (const MetricsTable::Line& line : table.lines) {
    const bool is_blank =
        std::ranges::none_of(line.values, &Row::value_type::has_value) && !line.non_numbers.contains(step);
    if (is_blank) continue;
    if (const std::string fault = fault_of(run, table, line, step, clock, scores); fault.empty()) {
      rows.emplace(*line.values[step], &line.values);
    } else {
      faults.push_back(fmt::format("{}, line {}: {}", kMetricsFile, line.number, fault));
    }
  }
  if (!faults.empty())
    run.problems.push_back(
        fmt::format("{} ({} line{} left out)", faults.front(), faults.size(), faults.size() > 1 ? "s" : ""));
  if (rows.empty()) refuse("{} has no rows", kMetricsFile);

  for (size_t i = 0; i < columns.size(); ++i) {
    Series series;
    std::optional<double> first_bad;
    for (const auto& [at, row] : rows) {
      if (i >= row->size() || !(*row)[i]) continue;
      series.ends_non_finite = !is_usable(*(*row)[i]);
      if (series.ends_non_finite && !first_bad) first_bad = at;
      if (!series.ends_non_finite) series.points.push_back({at, *(*row)[clock], *(*row)[i]});
    }
    if (first_bad)
      run.problems.push_back(fmt::format("{} is NaN or infinite, first at step {}", columns[i], *first_bad));
    series.has_gaps = first_bad || !faults.empty();
    if (scores.contains(i)) run.series[scores[i]] = std::move(series);
  }
  return rows.rbegin()->first;
}

/// The error message that a failed run left, on one line; nullopt if the run has not failed.
std::optional<std::string> failure_of(const Run& run) {
  constexpr size_t kMaxLength = 400;
  std::optional<std::string> text = read_error(run.folder);
  if (!text) text = read_format_1_error(run.folder);
  if (!text) return std::nullopt;
  text->erase(text->find_last_not_of("\r\n") + 1);
  if (text->size() > kMaxLength) text->replace(kMaxLength, std::string::npos, "...");
  for (size_t i = 0; (i = text->find('\n', i)) != std::string::npos;) text->replace(i, 1, "; ");
  return text->empty() ? "failed" : "failed: " + *text;
}

}  // namespace

const char* to_string(Status status) {
  return std::array{"finished", "unfinished", "failed", "unreadable"}[static_cast<size_t>(status)];
}

std::string option_of(const Settings& options, const std::string& name) {
  const auto found = options.find(name);
  return found == options.end() ? "" : found->second.text();
}

std::vector<fs::path> find_runs(const std::vector<fs::path>& folders, std::vector<std::string>& problems) {
  Search search{problems};
  for (const fs::path& given : folders) {
    const fs::path folder = tachy::detail::expand_home(given);
    if (std::error_code error; !fs::is_directory(folder, error)) {
      refuse("cannot read {}: {}; give the folder of a run, or one above runs", printable(folder.string()),
             error ? error.message() : "it is a file");
    }
    if (!search.visit(folder.has_filename() ? folder : folder.parent_path()))
      problems.push_back(folder.string() + ": holds no run");
  }
  return search.runs;
}

Run read_run(const fs::path& folder, const std::string& metric) {
  Run run{folder};
  read_with_fallback(run, kConfigFile, "config", read_options);
  read_with_fallback(run, kSummaryFile, "summary", read_summary);
  std::optional<double> last_step;
  try {
    last_step = read_metrics(run, metric);
  } catch (const Error& error) {
    run.problems.emplace_back(error.what());
  }

  const std::string budget = option_of(run.options, "steps");
  if (!run.steps && last_step)
    run.status = fmt::format("{}", *last_step) == budget ? Status::finished : Status::unfinished;
  if (run.status == Status::finished && last_step && last_step < run.steps)
    run.problems.push_back(fmt::format("{} ends at step {} of {}", kMetricsFile, *last_step, *run.steps));
  run.steps = std::max(run.steps, last_step);

  if (const std::optional<std::string> failure = failure_of(run)) {
    // The failure explains any files that are missing.
    if (!last_step) run.problems.clear();
    run.status = Status::failed;
    run.problems.insert(run.problems.begin(), *failure);
  } else if (run.status == Status::unfinished) {
    run.problems.insert(run.problems.begin(), fmt::format("unfinished, at step {}{}", *run.steps,
                                                          budget.empty() ? "" : " of " + budget));
  }
  run.is_whole = run.status == Status::finished && last_step == run.steps;
  return run;
}

}  // namespace tachy::experiment::detail::report
