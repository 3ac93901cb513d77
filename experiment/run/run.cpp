// The training loop of a run: it steps, and logs, evaluates and checkpoints when these are due.

#include <algorithm>
#include <chrono>
#include <limits>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/progress.h>
#include <tachy/experiment/run/run_store.h>
#include <tachy/experiment/run/stop_request.h>
#include <tachy/experiment/run/summary.h>

namespace tachy::experiment {

using tachy::detail::refuse;

namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

detail::Columns columns_of(const Job& job) {
  detail::Columns columns{{detail::kLeadingColumns.begin(), detail::kLeadingColumns.end()}};
  const Metrics& metrics = job.trainer.metrics();
  columns.names.insert(columns.names.end(), metrics.names().begin(), metrics.names().end());
  for (const std::string& name : std::span(metrics.names()).subspan(metrics.declared()))
    columns.optional.insert(name);
  for (size_t i = 0; i < job.score_names.size(); ++i) {
    const std::string name = "eval_" + job.score_names[i];
    const bool is_optional = i + job.optional_scores >= job.score_names.size();
    const bool is_taken = std::ranges::count(columns.names, name) > 0;
    if (is_taken && is_optional) break;  // the program keeps that column itself
    if (is_taken) refuse("the metric's name '{}' is taken by the evaluation", name);
    columns.names.push_back(name);
    if (is_optional) columns.optional.insert(name);
  }
  return columns;
}

/// All ranks run the loop in lockstep.
class RunLoop {
 public:
  /// A host such as Python handles signals itself, and may give no folder, so that nothing is written.
  RunLoop(const Job& job, const Launch& launch, bool is_embedded = false)
      : stop_(static_cast<bool>(job.after_step), !is_embedded),
        job_(job),
        options_(checked(job.options)),
        trainer_(job.trainer),
        launch_(launch),
        device_(prepare(options_)),
        is_embedded_(is_embedded),
        logged_(trainer_.steps()) {
    columns_of(job);  // refuses a clash of names before any file is touched
    if (!job.best_score.empty() && std::ranges::count(job.score_names, job.best_score) == 0)
      refuse("best_score is '{}', which is not among the scores", job.best_score);
    trainer_.require_memory_until(options_.steps);
    if (!is_embedded || !launch.folder.empty()) store_.emplace(job, launch);
  }

  Summary start() {
    if (!store_) return train();
    store_->start();
    return train_and_conclude(true);
  }

  /// Restores the trainer from `checkpoint`, which may come from another folder, and continues training.
  Summary resume(TensorFile checkpoint) {
    store_->resume(&checkpoint);
    trainer_.restore(checkpoint);
    checkpoint.tensors.clear();
    return continue_from(checkpoint);
  }

  /// Continues with a trainer that already has the state of the folder's run.
  Summary resume_in_memory() { return continue_from(store_->resume(nullptr)); }

 private:
  using Clock = std::chrono::steady_clock;

  Summary continue_from(const TensorFile& checkpoint) {
    // Several environments step together, and so may overshoot the total steps that the run had.
    const Settings stored = parse_config(detail::metadata_of(checkpoint, "config"), "the checkpoint");
    const bool is_lowered = options_.steps < option_or(stored, "steps", kNever);
    if (trainer_.steps() > options_.steps && is_lowered)
      refuse("steps is {}, but the run is already at step {}", options_.steps, trainer_.steps());
    if (launch_.stop_after > 0 && launch_.stop_after <= trainer_.steps()) {
      refuse("stop_after is {}, but the run is already at step {}; it counts from the start",
             launch_.stop_after, trainer_.steps());
    }
    summary_ = detail::parse_summary(detail::metadata_of(checkpoint, "summary"));
    if (summary_.ranks != rank_count()) {
      tachy::detail::warn_once(
          fmt::format("the run had {} ranks and now has {}, so it will differ from an uninterrupted run",
                      summary_.ranks, rank_count()));
    }
    logged_ = std::stoll(detail::metadata_of(checkpoint, "logged_step"));
    if (trainer_.steps() > summary_.steps) logged_ = trainer_.steps();  // keep the rows since the checkpoint
    return train_and_conclude(false);
  }

  Summary train_and_conclude(bool is_new) {
    std::optional<detail::Destination>& folder = store_->destination();
    const int64_t first = trainer_.steps();
    try {
      if (is_new) save();
      store_->open(columns_of(job_), logged_);
      train();
    } catch (const std::exception& error) {
      // Bad input, or an environment that throws, before the first step leaves the folder as it was.
      const bool has_failed =
          dynamic_cast<const Error*>(&error) != nullptr && dynamic_cast<const InputError*>(&error) == nullptr;
      if (folder)
        is_new && !has_failed && trainer_.steps() == first ? folder->abandon() : folder->fail(error.what());
      throw;
    }
    // One of several learn() calls from Python stops short of the total steps in the run's config.
    const bool is_partial =
        is_embedded_ &&
        options_.steps < option_or<int64_t>(parse_config(job_.config, "the config"), "steps", 0);
    detail::on_folder_rank([&] {
      summary_.signal != 0 ? folder->interrupt() : folder->conclude(summary_.finished && !is_partial);
    });
    summary_.folder = folder ? folder->current_name() : launch_.folder;
    return summary_;
  }

  Summary train() {
    stop_.all_reduce();

    detail::Progress progress(trainer_.steps(), options_.steps, launch_.quiet || this_rank() > 0);
    if (!job_.note.empty()) progress.say(job_.note);
    // Each iteration first does what is due at this step, so a resume repeats an interrupted evaluation.
    while (log_if_due(progress) && trainer_.steps() < last_step() && !stop_.is_requested()) {
      if (is_due(options_.checkpoint_every, saved_step())) save();
      add_elapsed(summary_.seconds.other);
      const double input_before = trainer_.input_seconds();
      const int64_t next_event =
          std::min({next_due(options_.log_every, logged_), next_due(options_.checkpoint_every, saved_step()),
                    next_due(job_.evaluate ? options_.eval_every : 0, logged_), last_step()});
      do {
        with_recovery([&] {
          trainer_.step();
          const bool halts = job_.after_step && !job_.after_step();
          stop_.after_step(halts, trainer_.updates());
        });
        progress.update(trainer_.steps());
      } while (trainer_.steps() < next_event && !stop_.is_requested());
      with_recovery([&] { trainer_.metrics().settle(); });
      synchronize(device_);
      add_elapsed(summary_.seconds.train);
      summary_.input_seconds += trainer_.input_seconds() - input_before;
    }
    progress.show(trainer_.steps());
    save();
    stop_.all_reduce();
    summary_.signal = summary_.finished ? 0 : stop_.signal();
    return summary_;
  }

  /// Runs `action`, and adds the step of the last checkpoint to the message of any Error.
  template <class Action>
  std::invoke_result_t<Action> with_recovery(const Action& action) {
    if (!store_) return action();
    const auto with_note = [&](const Error& error) {
      return fmt::format("{}\nThe checkpoint of step {} stays in {}", error.what(), saved_step(),
                         store_->folder_name());
    };
    try {
      return action();
    } catch (const InputError& error) {
      if (trainer_.steps() == 0) throw;
      throw InputError(with_note(error));
    } catch (const Error& error) {
      throw Error(with_note(error));
    } catch (const std::exception&) {
      // The environment or a callback threw, so the trainer's state is valid. Saving is collective, and other
      // ranks may never reach it.
      if (!is_saved() && rank_count() == 1) save();
      throw;
    }
  }

  /// Writes a checkpoint if the evaluation throws, and before the final one, so that no training is lost.
  std::vector<double> evaluate() {
    if (at_end() && !is_saved()) save();
    try {
      return job_.evaluate([&] { return stop_.is_signalled(); });
    } catch (...) {
      if (!is_saved() && rank_count() == 1) save();  // other ranks may never reach the save
      throw;
    }
  }

  bool at_end() const { return trainer_.steps() >= options_.steps; }

  int64_t last_step() const {
    return launch_.stop_after > 0 ? std::min(launch_.stop_after, options_.steps) : options_.steps;
  }

  /// The first multiple of `every` after step `last`. For an `every` of 0 it never comes.
  static int64_t next_due(int64_t every, int64_t last) {
    return every > 0 ? last - last % every + every : kNever;
  }

  bool is_due(int64_t every, int64_t last) const { return trainer_.steps() >= next_due(every, last); }

  bool evaluation_is_due() const {
    return job_.evaluate && (at_end() || is_due(options_.eval_every, logged_));
  }

  /// Evaluates and logs a row if that is due. Returns false if a signal interrupted the evaluation.
  bool log_if_due(detail::Progress& progress) {
    const int64_t step = trainer_.steps();
    if (step == logged_ || !(at_end() || evaluation_is_due() || is_due(options_.log_every, logged_)))
      return true;
    std::vector<double> scores;
    if (evaluation_is_due()) {
      scores = with_recovery([&] { return evaluate(); });
      add_elapsed(summary_.seconds.eval);
      if (sum_over_ranks(Tensor::from({scores.empty() ? 1.0 : 0.0})).item<double>() > 0) return false;
      record_scores(scores, progress);
      if (store_) with_recovery([&] { store_->offer_as_best(summary_.eval); });
    }
    const bool takes_metrics = store_ || is_due(options_.log_every, logged_);
    logged_ = step;
    if (!takes_metrics) return true;
    std::vector<std::optional<double>> row{step, trainer_.updates(), summary_.seconds.train};
    const std::vector<std::optional<double>> means = trainer_.metrics().take();
    if (!means.empty() && means.front())
      progress.set_note(fmt::format("{} {:.4g}", trainer_.metrics().names().front(), *means.front()));
    row.insert(row.end(), means.begin(), means.end());
    row.insert(row.end(), scores.begin(), scores.end());
    if (!store_) return true;
    const detail::Columns columns = columns_of(job_);
    row.resize(columns.names.size());
    store_->append(columns, row);
    return true;
  }

  void record_scores(const std::vector<double>& scores, detail::Progress& progress) {
    if (scores.size() > job_.score_names.size() ||
        scores.size() + job_.optional_scores < job_.score_names.size())
      refuse("the evaluation gave {} scores for {} names", scores.size(), job_.score_names.size());
    summary_.eval_step = trainer_.steps();
    summary_.eval.clear();
    std::string line = fmt::format("evaluation at step {}:", summary_.eval_step);
    for (size_t i = 0; i < scores.size(); ++i) {
      summary_.eval.emplace_back(job_.score_names[i], scores[i]);
      line += fmt::format("  {} {:.5g}", job_.score_names[i], scores[i]);
    }
    if (!at_end()) progress.say(line);
  }

  void save() {
    if (!store_) return;
    summary_.steps = trainer_.steps();
    summary_.updates = trainer_.updates();
    summary_.episode_restarts = trainer_.episode_restarts();
    trainer_.gather_state();
    summary_.threads = num_threads();
    summary_.ranks = rank_count();
    summary_.device = device_;
    summary_.eval_split = job_.eval_split;
    summary_.finished = at_end() && logged_ == trainer_.steps();
    add_elapsed(summary_.seconds.other);
    require_same_model();
    store_->save_checkpoint(summary_, logged_);
    add_elapsed(summary_.seconds.other);
    store_->save_summary(summary_);
  }

  /// The step of the latest checkpoint. Without a folder there is never anything to save.
  int64_t saved_step() const { return store_ ? store_->saved_step() : trainer_.steps(); }
  bool is_saved() const { return saved_step() == trainer_.steps(); }

  void require_same_model() const {
    if (rank_count() == 1) return;
    const std::vector<std::string> sums =
        tachy::detail::all_gather_texts(detail::checksum_of(trainer_.model()));
    if (std::ranges::count(sums, sums.front()) == rank_count()) return;
    tachy::detail::fail(
        "step {}: the ranks' weights differ; an optimiser must step by optimizer_step() or be made by "
        "nn::data_parallel()",
        trainer_.steps());
  }

  /// Adds the time since the last call to `seconds`.
  void add_elapsed(double& seconds) {
    const Clock::time_point now = Clock::now();
    seconds += std::chrono::duration<double>(now - std::exchange(lap_start_, now)).count();
  }

  Clock::time_point lap_start_ = Clock::now();
  detail::StopRequest stop_;
  const Job& job_;
  RunOptions options_;
  Trainer& trainer_;
  const Launch& launch_;
  Device device_;
  bool is_embedded_;
  std::optional<detail::RunStore> store_;
  Summary summary_;
  /// The step of the last row of metrics.
  int64_t logged_;
};

}  // namespace

Summary start_run(const Job& job, const Launch& launch) { return RunLoop(job, launch).start(); }

Summary SavedRun::resume(const Job& job, const Launch& launch) && {
  return RunLoop(job, launch).resume(std::move(file_));
}

Summary detail::run_embedded(const Job& job, const Launch& launch, bool continues) {
  RunLoop loop(job, launch, true);
  return continues ? loop.resume_in_memory() : loop.start();
}

}  // namespace tachy::experiment
