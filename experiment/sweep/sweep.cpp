#include <algorithm>
#include <fstream>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/run_store.h>
#include <tachy/experiment/run/summary.h>
#include <tachy/experiment/sweep/grid.h>
#include <tachy/experiment/sweep/parallel_runs.h>

namespace tachy::experiment {

namespace fs = std::filesystem;
using detail::on_folder_rank;
using detail::SweepPlan;
using detail::TaskResult;
using tachy::detail::broadcast_text;
using tachy::detail::refuse;

namespace {

/// Rank 0's value, on all ranks.
bool broadcast_flag(bool value) { return !broadcast_text(value ? "yes" : "").empty(); }

bool exists_on_rank_zero(const fs::path& path) {
  std::error_code error;
  return broadcast_flag(fs::exists(path, error));
}

/// How many of `wanted` parallel runs fit in memory. At least 1: a run that is too large says so itself.
int jobs_that_fit(int64_t wanted, double bytes_each) {
  const auto available = static_cast<double>(available_memory());
  return static_cast<int>(
      std::clamp(available / std::max(bytes_each, 1.0), 1.0, static_cast<double>(wanted)));
}

/// Locks a sweep's folder, and schedules its runs.
class Sweeper {
 public:
  Sweeper(const Runner& runner, const Launch& launch, int64_t jobs)
      : runner_(runner), launch_(launch), jobs_(jobs) {
    if (jobs < 0 || jobs > 1024) refuse("jobs must be from 0 to 1024, not {}", jobs);
    if (jobs > 1 && rank_count() > 1)
      refuse("with several ranks a sweep's runs go one after another, so leave out {}",
             tachy::detail::option_name("jobs"));
    on_folder_rank([&] { destination_.emplace(launch.folder); });
    broadcast_folder();
  }

  SweepSummary start(SweepPlan plan) {
    plan_ = std::move(plan);
    const size_t count = plan_.runs.size();
    std::optional<SweepPlan> joined;
    if (!launch_.overwrite && exists_on_rank_zero(folder_ / detail::kSweepFile))
      joined = detail::with_more_seeds(stored_plan(), plan_);
    on_folder_rank([&] {
      launch_.overwrite ? destination_->overwrite(plan_.folders()) : require_free_folder(joined.has_value());
    });
    broadcast_folder();
    if (joined) plan_ = *joined;
    train_unfinished();
    if (refused_ == count && !joined) {
      on_folder_rank([&] { destination_->abandon(); });
      throw InputError(result_.runs.front().error);
    }
    return conclude();
  }

  SweepSummary resume(const Settings& changes) {
    on_folder_rank([&] {
      if (detail::folder_to_resume(folder_) != folder_) destination_->enter_replacement();
    });
    broadcast_folder();
    plan_ = stored_plan();
    // Store a new total of steps, so that it also applies to the runs that this process does not get to.
    if (changes.contains("steps")) plan_.changes["steps"] = changes.at("steps");
    changes_ = changes;
    train_unfinished();
    return conclude();
  }

 private:
  /// The folder's plan, on all ranks.
  SweepPlan stored_plan() const {
    std::string text;
    on_folder_rank([&] { text = detail::plan_json(detail::read_plan(folder_)); });
    return detail::parse_plan(broadcast_text(text), detail::kSweepFile);
  }

  void broadcast_folder() { folder_ = broadcast_text(destination_ ? destination_->path() : ""); }

  fs::path folder_of(size_t run) const { return folder_ / plan_.runs[run].folder; }

  void require_free_folder(bool joins_a_sweep) const {
    if (!joins_a_sweep) detail::require_no_sweep(folder_);
    // A config.toml alone is the user's, such as the one with the grid.
    if (detail::holds_run(folder_)) detail::require_no_run(folder_);
    for (size_t i = 0; i < plan_.runs.size(); ++i) detail::require_no_run(folder_of(i));
  }

  SweepSummary conclude() {
    const auto& runs = result_.runs;
    const auto failed = std::ranges::find_if(runs, [](const auto& run) { return !run.error.empty(); });
    result_.folder = destination_ ? destination_->current_name() : launch_.folder;
    on_folder_rank([&] {
      if (result_.signal != 0) return destination_->interrupt();
      if (failed == runs.end())
        return destination_->conclude(
            std::ranges::all_of(runs, [](const auto& run) { return run.summary.finished; }));
      result_.folder = tachy::detail::display_path(folder_);
      destination_->fail(failed->error);
    });
    return result_;
  }

  /// `settings`, overridden by the plan's stored changes and then by those of this resume.
  Settings with_changes(Settings settings) const {
    Settings changed = changes_;
    changed.insert(plan_.changes.begin(), plan_.changes.end());
    changed.merge(settings);
    return changed;
  }

  /// The run's summary.json, on all ranks; a default Summary if it is missing or damaged.
  Summary summary_of(size_t run) const {
    std::string text;
    if (this_rank() == 0) std::getline(std::ifstream(folder_of(run) / detail::kSummaryFile), text, '\0');
    try {
      return detail::parse_summary(broadcast_text(text));
    } catch (const InputError&) {
      return {};
    }
  }

  /// The total steps in the config of a run's checkpoint; 0 if it has no checkpoint.
  int64_t stored_total_steps(size_t run) const {
    if (!exists_on_rank_zero(folder_of(run) / detail::kCheckpointFile)) return 0;
    return option_or<int64_t>(detail::stored_settings(folder_of(run)), "steps", 0);
  }

  void train_unfinished() {
    std::vector<size_t> left;
    bool wants_gpu = false;
    int64_t threads = 1;
    double bytes = 0;
    for (size_t i = 0; i < plan_.runs.size(); ++i) {
      Settings settings = with_changes(plan_.runs[i].settings);
      const bool uses_gpu = runner_.check(settings);
      result_.runs.push_back({plan_.runs[i].folder, summary_of(i)});
      const Summary& so_far = result_.runs[i].summary;
      if (const int64_t steps = option_or<int64_t>(changes_, "steps", 0);
          steps > 0 && steps < so_far.steps && steps < stored_total_steps(i))
        refuse("steps is {}, but {} is already at step {}", steps, plan_.runs[i].folder, so_far.steps);
      if (so_far.finished && so_far.steps >= option_or<int64_t>(plan_.changes, "steps", 0)) continue;
      if (launch_.stop_after > 0 && so_far.steps >= launch_.stop_after) continue;
      left.push_back(i);
      wants_gpu |= uses_gpu;
      threads = std::max(threads, option_or<int64_t>(settings, "threads", 0));
      if (runner_.bytes) bytes = std::max(bytes, runner_.bytes(settings));
    }
    on_folder_rank([&] {
      tachy::detail::replace_file(folder_ / detail::kSweepFile, detail::plan_json(plan_));
      detail::remove_error(folder_);
    });
    if (left.empty()) return;
    detail::Progress progress(0, 1, launch_.quiet || this_rank() > 0);
    ended_ = plan_.runs.size() - left.size();
    if (rank_count() > 1) return train_sequentially(left, progress);

    const int gpus = jobs_ == 0 && wants_gpu ? detail::count_gpus_in_child() : 0;
    const int64_t max_jobs = jobs_ > 0  ? jobs_
                             : gpus > 0 ? gpus
                                        : std::max<int64_t>(available_cpus() / threads, 1);
    const int64_t wanted = std::min(max_jobs, std::ssize(left));
    const int jobs = jobs_that_fit(wanted, bytes);
    progress.say(fmt::format("{} runs to train in {}, {} at a time{}", left.size(), launch_.folder.string(),
                             jobs, jobs < wanted ? ", since no more fit in memory" : ""));
    detail::run_in_parallel(
        left.size(), jobs, signals_, progress, [&](size_t i) { return train(left[i], true); },
        [&](size_t i, const TaskResult& outcome) { record_outcome(left[i], outcome, progress); });
    if (signals_.received() != 0) result_.signal = signals_.received();
  }

  void train_sequentially(const std::vector<size_t>& runs, detail::Progress& progress) {
    for (const size_t run : runs) {
      TaskResult outcome = detail::run_task([&] { return train(run, launch_.quiet); });
      if (!outcome.error.empty()) {
        const std::optional<std::string> shared = tachy::detail::all_gather_errors(outcome.error);
        if (!shared) tachy::detail::fail("{}: {}", plan_.runs[run].folder, outcome.error);
        outcome = {*shared, broadcast_flag(outcome.is_input_error)};
      }
      record_outcome(run, outcome, progress);
      result_.signal = outcome.signal;
      if (outcome.signal != 0) return;
    }
  }

  int train(size_t run, bool quiet) const {
    const Launch launch{folder_of(run), launch_.stop_after, quiet};
    if (exists_on_rank_zero(launch.folder / detail::kCheckpointFile))
      return runner_.resume(launch, with_changes({})).signal;
    return runner_.train(with_changes(plan_.runs[run].settings), launch).signal;
  }

  void record_outcome(size_t index, const TaskResult& outcome, detail::Progress& progress) {
    SweepSummary::Run& run = result_.runs[index];
    run.summary = summary_of(index);
    run.summary.signal = outcome.signal;
    run.error = outcome.error;
    if (outcome.is_input_error && !exists_on_rank_zero(folder_of(index) / detail::kCheckpointFile))
      ++refused_;
    std::string line =
        run.summary.finished ? "finished" : fmt::format("stopped at step {}", run.summary.steps);
    if (run.summary.finished && !run.summary.eval.empty())
      line = fmt::format("{} {:.5g}", run.summary.eval.front().first, run.summary.eval.front().second);
    if (!run.error.empty()) line = "failed";
    progress.say(fmt::format("[{}/{}] {}: {}", ++ended_, plan_.runs.size(), run.folder, line));
    if (run.error.empty() || this_rank() > 0) return;
    detail::write_error(folder_of(index), run.error);
  }

  detail::StopSignals signals_;
  SweepPlan plan_;
  const Runner& runner_;
  const Launch& launch_;
  int64_t jobs_;
  std::optional<detail::Destination> destination_;
  /// The path of rank 0's destination, on all ranks.
  fs::path folder_;
  Settings changes_;
  SweepSummary result_;
  size_t ended_ = 0;
  /// The number of runs that threw an InputError before their first checkpoint.
  size_t refused_ = 0;
};

}  // namespace

SweepSummary start_sweep(const Sweep& sweep, const Runner& runner, const Launch& launch, int64_t jobs) {
  SweepPlan plan = detail::plan_of(sweep, runner);
  return Sweeper(runner, launch, jobs).start(std::move(plan));
}

std::optional<std::string> detail::sweep_kind(const fs::path& folder) {
  std::optional<std::string> kind;
  on_folder_rank([&] {
    if (const fs::path found = folder_to_resume(folder); holds_sweep(found)) kind = read_plan(found).kind;
  });
  if (!broadcast_flag(kind.has_value())) return std::nullopt;
  return broadcast_text(kind.value_or(""));
}

SweepSummary resume_sweep(const Runner& runner, const Launch& launch, const Settings& changes, int64_t jobs) {
  const std::optional<std::string> kind = detail::sweep_kind(launch.folder);
  if (!kind) refuse("{} holds no sweep: it has no {}", launch.folder.string(), detail::kSweepFile);
  if (kind != runner.kind)
    refuse("{} holds a sweep of {}, not of {}", launch.folder.string(), *kind, runner.kind);
  return Sweeper(runner, launch, jobs).resume(changes);
}

}  // namespace tachy::experiment
