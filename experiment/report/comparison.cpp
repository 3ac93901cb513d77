// Computes the statistics of each group: final score, time to the target and time spent.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/random_stream.h>
#include <tachy/experiment/report/comparison.h>
#include <tachy/experiment/run/csv.h>

namespace tachy::experiment::detail::report {

using tachy::detail::refuse;

namespace {

/// mean() and median() need at least one value.
double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / values.size();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

const Series* series_of(const Run& run, const std::string& metric) {
  const auto found = run.series.find(metric);
  return found == run.series.end() || found->second.points.empty() ? nullptr : &found->second;
}

std::optional<double> final_score(const Run& run, const std::string& metric) {
  if (run.status != Status::finished) return std::nullopt;
  if (const auto found = run.eval.find(metric); found != run.eval.end())
    return std::isnan(found->second) ? std::nullopt : std::optional(found->second);
  const Series* series = series_of(run, metric);
  if (!run.is_whole || series == nullptr || series->ends_non_finite) return std::nullopt;
  return series->points.back().value;
}

/// The score that `has` accepts in the most groups, or else `fallback`. An evaluation metric wins a tie.
std::string most_common(const Task& task, const auto& has, const std::string& fallback) {
  std::map<std::pair<bool, std::string>, std::set<const Group*>> groups;
  for (const Group& group : task.groups) {
    for (const Seed& seed : group.seeds) {
      std::set<std::string> names{"eval_return_mean", "eval_accuracy"};
      for (const auto& [name, series] : seed.run->series) names.insert(name);
      for (const std::string& name : names) {
        if (has(*seed.run, name)) groups[{!name.starts_with("eval_"), name}].insert(&group);
      }
    }
  }
  if (groups.empty()) return fallback;
  return std::ranges::max_element(groups, {}, [](const auto& entry) { return entry.second.size(); })
      ->first.second;
}

/// The two metrics can differ: a run that evaluates only at its end has a final score but no curve of it.
void choose_metrics(Task& task) {
  const auto has_curve = [](const Run& run, const std::string& name) {
    return series_of(run, name) != nullptr && series_of(run, name)->points.size() > 1;
  };
  task.curve_metric = most_common(task, has_curve, most_common(task, series_of, ""));
  task.score_metric = most_common(task, final_score, task.curve_metric);
}

bool is_loss(const std::string& metric) {
  const std::string name = folded_name(metric);
  return name.find("loss") != std::string::npos || name.find("error") != std::string::npos;
}

void add_scores(Group& group, const Task& task) {
  std::vector<double> scores, latest;
  for (Seed& seed : group.seeds) {
    seed.series = series_of(*seed.run, task.curve_metric);
    seed.score = final_score(*seed.run, task.score_metric);
    if (seed.score) scores.push_back(*seed.score);
    const Series* series = series_of(*seed.run, task.score_metric);
    if (seed.run->status == Status::unfinished && series != nullptr)
      latest.push_back(series->points.back().value);
  }
  group.scored = scores.size();
  if (!scores.empty()) {
    group.score = Bootstrap(scores.size())(scores);
  } else if (!latest.empty()) {
    group.so_far = mean(latest);
  }
}

/// 90% of the way from the median first value of all runs to the best group's mean last value.
std::optional<double> default_target(const Task& task, double sign) {
  std::vector<double> firsts, whole_ends, other_ends;
  for (const Group& group : task.groups) {
    std::vector<double> whole, others;
    for (const Seed& seed : group.seeds) {
      if (seed.series == nullptr) continue;
      firsts.push_back(seed.series->points.front().value);
      (seed.run->is_whole ? whole : others).push_back(sign * seed.series->points.back().value);
    }
    if (!whole.empty()) whole_ends.push_back(mean(whole));
    if (!others.empty()) other_ends.push_back(mean(others));
  }
  if (firsts.empty()) return std::nullopt;
  const double best = sign * std::ranges::max(whole_ends.empty() ? other_ends : whole_ends);
  const double exact = std::lerp(median(firsts), best, 0.9);
  const double rounded = std::strtod(fmt::format("{:.3g}", exact).c_str(), nullptr);
  return sign * rounded <= sign * best ? rounded : best;
}

void add_time_to_target(Group& group, double target, double sign) {
  std::vector<double> seconds, steps;
  for (Seed& seed : group.seeds) {
    if (seed.series == nullptr) continue;
    const auto& points = seed.series->points;
    const auto first =
        std::ranges::find_if(points, [&](const Point& point) { return sign * point.value >= sign * target; });
    if (first == points.end()) continue;
    seed.reached = *first;
    seconds.push_back(first->seconds);
    steps.push_back(first->step);
  }
  group.reached = seconds.size();
  if (seconds.empty()) return;
  group.seconds_to_target = median(seconds);
  group.steps_to_target = median(steps);
}

void add_seconds(Group& group) {
  std::vector<Seconds> finished, all;
  for (const Seed& seed : group.seeds) {
    if (!seed.run->seconds) continue;
    all.push_back(*seed.run->seconds);
    if (seed.run->status == Status::finished) finished.push_back(all.back());
  }
  if (all.empty()) return;
  const std::vector<Seconds>& counted = finished.empty() ? all : finished;
  Seconds& average = group.seconds.emplace();
  for (const Seconds& each : counted) {
    for (size_t part = 0; part < each.size(); ++part) average[part] += each[part] / counted.size();
  }
}

void add_statistics(Task& task, const ReportOptions& options) {
  task.score_metric = task.curve_metric = options.metric;
  if (options.metric.empty()) choose_metrics(task);
  for (Group& group : task.groups) add_scores(group, task);

  task.lower_is_better = is_loss(task.curve_metric);
  const double sign = task.lower_is_better ? -1 : 1;
  task.target_is_given = options.target.has_value();
  if (const std::optional<double> target = default_target(task, sign))
    task.target = options.target.value_or(*target);
  for (Group& group : task.groups) {
    if (task.target) add_time_to_target(group, *task.target, sign);
    add_seconds(group);
  }
  std::ranges::stable_sort(task.groups, {}, [&](const Group& group) {
    return group.score ? (is_loss(task.score_metric) ? 1 : -1) * group.score->mean : INFINITY;
  });
  find_differences(task);
}

void require_column(const std::vector<Run>& runs, const std::string& metric) {
  std::set<std::string> names;
  for (const Run& run : runs) {
    if (run.series.contains(metric)) return;
    for (const std::string& name : run.columns) names.insert(printable(name));
  }
  if (!names.empty()) tachy::detail::index_of_name("metric", printable(metric), {names.begin(), names.end()});
}

/// Lists a problem for each run that is missing from the final score or the curves.
void note_gaps(const Task& task, std::vector<Run>& runs) {
  for (const Group& group : task.groups) {
    for (const Seed& seed : group.seeds) {
      Run& run = runs[seed.run - runs.data()];
      if (task.score_metric.empty()) continue;
      if (run.status == Status::finished && !seed.score) {
        run.problems.push_back("has no final " + task.score_metric);
      } else if (seed.series == nullptr && !run.series.empty()) {
        run.problems.push_back("has no curve of " + task.curve_metric);
      }
    }
  }
}

}  // namespace

Bootstrap::Bootstrap(size_t count) : indices_(count > 1 ? kResamples * count : 0) {
  RandomStream random(0);
  for (uint32_t& index : indices_) index = random.integer(count);
}

Estimate Bootstrap::operator()(std::span<const double> values) const {
  if (values.size() == 1) return {values[0], values[0], values[0]};
  std::vector<double> sums(kResamples);
  const uint32_t* index = indices_.data();
  for (double& sum : sums) {
    for (size_t i = 0; i < values.size(); ++i) sum += values[*index++];
  }
  const auto ranked = [&](size_t rank) {
    std::ranges::nth_element(sums, sums.begin() + rank);
    return sums[rank] / values.size();
  };
  constexpr size_t kTail = kResamples / 40;
  return {mean(values), ranked(kTail), ranked(kResamples - 1 - kTail)};
}

std::unique_ptr<Comparison> compare(const std::vector<std::filesystem::path>& folders,
                                    const ReportOptions& options) {
  if (folders.empty()) refuse("a report needs the folder of a run, or one above runs");
  if (options.target && !std::isfinite(*options.target)) refuse("target must be a finite number");
  auto comparison = std::make_unique<Comparison>();
  auto& [runs, tasks, problems] = *comparison;
  for (const auto& folder : find_runs(folders, problems)) runs.push_back(read_run(folder, options.metric));
  if (!options.metric.empty()) require_column(runs, options.metric);

  tasks = group_runs(runs);
  for (Task& task : tasks) {
    add_statistics(task, options);
    note_gaps(task, runs);
  }
  for (const Run& run : runs) {
    if (!run.problems.empty())
      problems.push_back(fmt::format("{}: {}", run.folder.string(), fmt::join(run.problems, "; ")));
  }
  for (std::string& problem : problems) problem = printable(problem);
  if (std::ranges::none_of(runs, [](const Run& run) { return run.steps || !run.options.empty(); }))
    refuse("there is no run to report on; give the folder of one, or one above runs\n{}",
           fmt::join(problems, "\n"));
  return comparison;
}

}  // namespace tachy::experiment::detail::report
