#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/experiment/report/runs.h>
#include <tachy/experiment/run/csv.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment::detail::report {

namespace fs = std::filesystem;
using tachy::detail::refuse;

namespace {

/// Finite, and small enough that sums stay so.
bool is_usable(double value) { return std::abs(value) < 1e100; }

std::string text_of(const Run& run, const char* file) {
  const fs::path path = run.folder / file;
  if (std::error_code error; !fs::is_regular_file(path, error)) refuse("{} is missing", file);
  std::string text = as_unix_text(tachy::detail::read_file(path));
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) refuse("{} is empty", file);
  return text;
}

void take_config(Run& run, const std::string& text) { run.options = parse_config(text, kConfigFile); }

void take_summary(Run& run, const std::string& text) {
  tachy::detail::require_shallow(text, kSummaryFile);
  try {
    const auto summary = nlohmann::json::parse(text);
    check_version(summary.at(kVersionKey).dump(), kSummaryFile);
    const auto amount = [](const nlohmann::json& object, const char* key) {
      const double value = object.at(key);
      if (value < 0 || !is_usable(value)) refuse("{} is damaged: '{}' is {}", kSummaryFile, key, value);
      return value;
    };
    Run read = run;
    read.status = summary.at("finished").get<bool>() ? Status::finished : Status::unfinished;
    read.marks_its_errors = summary.at(kVersionKey) != 1;
    read.steps = amount(summary, "steps");
    read.threads = fmt::format("{}", amount(summary, "threads"));
    const nlohmann::json& clocks = summary.at("seconds");
    read.seconds = {amount(clocks, "train"), amount(clocks, "eval"), amount(clocks, "other")};
    if (summary.contains("train_parts")) {
      const double environment = amount(summary["train_parts"], "input");
      const double train = read.seconds->train;
      // They fall short in a run that an earlier release began.
      if (std::abs(environment + amount(summary["train_parts"], "update") - train) <= 0.01 * train)
        read.seconds->environment = std::min(environment, train);
    }
    for (const auto& [name, value] : summary.at("eval").items()) {
      if (name == "split") continue;
      read.eval["eval_" + name] = value.is_number() && is_usable(value) ? value.get<double>() : NAN;
    }
    if (!read.options.empty()) {
      read.options["device"] = summary.at("device").get<std::string>();
      read.options["ranks"] = std::to_string(summary.value("ranks", 1));
    }
    run = std::move(read);
  } catch (const nlohmann::json::exception&) {
    refuse("{} is damaged", kSummaryFile);
  }
}

/// From a file; or failing that from the checkpoint's copy of it, under `key`.
void take(Run& run, const char* file, const char* key, void (*use)(Run&, const std::string&)) {
  try {
    return use(run, text_of(run, file));
  } catch (const Error& error) {
    run.problems.emplace_back(error.what());
  }
  try {
    if (std::error_code error; !fs::is_regular_file(run.folder / kCheckpointFile, error)) return;
    use(run, metadata_of(read_checkpoint(run.folder / kCheckpointFile), key));
    run.problems.back() += " (the checkpoint's copy is used)";
  } catch (const Error&) {
  }
}

/// The main score in evaluation, or in training. A trainer of one's own has it first.
std::string main_score(const std::vector<std::string>& columns, bool of_evaluation) {
  const std::string prefix = of_evaluation ? "eval_" : "";
  for (const std::string& name :
       {prefix + (of_evaluation ? "return_mean" : "episode_return"), prefix + "accuracy"}) {
    if (std::ranges::count(columns, name) > 0) return name;
  }
  for (const std::string& name : columns) {
    if (name.starts_with("eval_") == of_evaluation && name != "updates" && name != "train_seconds")
      return name;
  }
  return {};
}

/// Returns the step of the last row.
double take_metrics(Run& run, const std::string& metric) {
  std::istringstream lines(text_of(run, kMetricsFile));
  std::vector<std::string> header;
  const auto column = [&](const std::string& name) {
    return static_cast<size_t>(std::ranges::find(header, name) - header.begin());
  };
  int64_t number = 0;
  for (std::string line; column("step") == header.size() || column("train_seconds") == header.size();
       ++number) {
    if (!std::getline(lines, line))
      refuse("{} has no header with step and train_seconds; it should be CSV in UTF-8", kMetricsFile);
    header = csv_names(line);
  }
  const size_t step = column("step"), clock = column("train_seconds");
  std::ranges::copy_if(header, std::back_inserter(run.columns),
                       [](const std::string& name) { return !name.empty() && name != "step"; });

  const std::vector wanted = metric.empty()
                                 ? std::vector{main_score(run.columns, true), main_score(run.columns, false)}
                                 : std::vector{metric};
  std::vector needed{step, clock};
  for (const std::string& name : wanted) needed.push_back(name.empty() ? step : column(name));

  std::map<double, Row> rows;
  std::vector<int64_t> bad_lines;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    std::optional<Row> row = csv_numbers(line, needed);
    if (row && std::ranges::none_of(*row, &Row::value_type::has_value)) continue;
    const auto is_amount = [&](size_t i) {
      return i < row->size() && (*row)[i] >= 0 && is_usable(*(*row)[i]);
    };
    // A kill can cut only the last row, and not the one that the summary was written after.
    const auto is_cut = [&] {
      return row->size() < header.size() ? lines.peek() == EOF : lines.eof() && (*row)[step] != run.steps;
    };
    while (row && row->size() > header.size() && !row->back()) row->pop_back();
    if (!row || row->size() > header.size() || !is_amount(step) || !is_amount(clock) || is_cut()) {
      bad_lines.push_back(number);
      continue;
    }
    row->resize(header.size());
    rows.emplace(*(*row)[step], *row);
  }
  if (!bad_lines.empty()) {
    run.problems.push_back(
        fmt::format("{}, line {}{}: cut short or not numbers, and left out", kMetricsFile, bad_lines.front(),
                    bad_lines.size() > 1 ? fmt::format(" and {} more", bad_lines.size() - 1) : ""));
  }
  if (rows.empty()) refuse("{} has no rows", kMetricsFile);

  for (size_t i = 0; i < header.size(); ++i) {
    const bool is_wanted = !header[i].empty() && std::ranges::count(wanted, header[i]) > 0;
    Series series;
    std::optional<double> first_bad;
    for (const auto& [at, row] : rows) {
      if (!row[i]) continue;
      series.ends_badly = !is_usable(*row[i]);
      if (series.ends_badly && !first_bad) first_bad = at;
      if (!series.ends_badly && is_wanted) series.points.push_back({at, *row[clock], *row[i]});
    }
    if (first_bad)
      run.problems.push_back(fmt::format("{} is NaN or infinite, first at step {}", header[i], *first_bad));
    series.has_gaps = first_bad || !bad_lines.empty();
    if (is_wanted) run.series[header[i]] = std::move(series);
  }
  return rows.rbegin()->first;
}

/// Nothing if the run has left no error.
std::optional<std::string> failure_of(const Run& run) {
  constexpr size_t kLongest = 400;
  std::optional<std::string> text = read_error(run.folder);
  // In format 1 the file has no heading, and only the runs of a sweep have it.
  if (!text && !run.marks_its_errors && (is_seed_folder(run.folder) || !run.steps)) {
    if (std::error_code error; !fs::is_regular_file(run.folder / kErrorFile, error)) return std::nullopt;
    std::getline(std::ifstream(run.folder / kErrorFile), text.emplace(), '\0');
  }
  if (!text) return std::nullopt;
  text->erase(text->find_last_not_of("\r\n") + 1);
  if (text->size() > kLongest) text->replace(kLongest, std::string::npos, "...");
  for (size_t i = 0; (i = text->find('\n', i)) != std::string::npos;) text->replace(i, 1, "; ");
  return text->empty() ? "failed" : "failed: " + *text;
}

}  // namespace

const char* to_string(Status status) {
  return std::array{"finished", "unfinished", "failed", "unreadable"}[static_cast<size_t>(status)];
}

std::string option_of(const Settings& options, const std::string& name) {
  const auto found = options.find(name);
  return found == options.end() ? "" : found->second;
}

Run read_run(const fs::path& folder, const std::string& metric) {
  Run run{folder};
  take(run, kConfigFile, "config", take_config);
  take(run, kSummaryFile, "summary", take_summary);
  std::optional<double> last_step;
  try {
    last_step = take_metrics(run, metric);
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
    // That explains whatever it did not get to write.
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
