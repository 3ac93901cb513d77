#include <algorithm>
#include <chrono>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/detail/formats.h>
#include <tachy/experiment/detail/hosted_run.h>
#include <tachy/experiment/detail/progress.h>
#include <tachy/experiment/detail/replaced.h>
#include <tachy/experiment/detail/run_folder.h>
#include <tachy/experiment/detail/stop_vote.h>
#include <tachy/experiment/detail/summary.h>
#include <tachy/experiment/detail/sweep_file.h>
#include <tachy/experiment/run.h>

namespace tachy::experiment {

using tachy::detail::on_first_rank;
using tachy::detail::refuse;
using tachy::detail::replace_file;

namespace {

/// The loop of one process over a run. Ranks keep in step, and only the first has the folder.
class Run {
 public:
  Run(const Job& job, const Launch& launch, bool takes_signals = true)
      : stop_(static_cast<bool>(job.after_step), takes_signals),
        job_(job),
        options_(checked(job.options)),
        trainer_(job.trainer),
        launch_(launch),
        device_(prepare(options_)),
        replaced_(launch.folder) {
    tachy::detail::require_same_on_ranks(
        "the options",
        fmt::format("{}out = {}\nstop_after = {}", job.config, launch.folder.string(), launch.stop_after));
    on_first_rank([&] { folder_.emplace(launch.folder); });
  }

  Summary start() {
    on_first_rank([&] {
      if (launch_.overwrite) return replaced_.take_all({""});
      detail::require_no_sweep(launch_.folder);
      folder_->require_no_run();
    });
    const int64_t first = logged_ = trainer_.steps();
    save();
    try {
      train();
      if (replaced_.holds_files()) replaced_.discard();
      return summary_;
    } catch (const std::exception& error) {
      // A request that was refused at once, or an environment that threw, leaves the folder as it was.
      const bool has_failed =
          dynamic_cast<const Error*>(&error) != nullptr && dynamic_cast<const InputError*>(&error) == nullptr;
      if (!has_failed && trainer_.steps() == first && folder_) {
        folder_->remove_run();
        replaced_.put_back();
      }
      throw;
    }
  }

  Summary resume(TensorFile checkpoint) {
    trainer_.load_state(std::exchange(checkpoint.tensors, {}));
    return go_on(checkpoint);
  }

  Summary go_on(const TensorFile& checkpoint) {
    if (trainer_.steps() > options_.steps)
      refuse("steps is {}, but the run is already at step {}", options_.steps, trainer_.steps());
    if (launch_.stop_after > 0 && launch_.stop_after <= trainer_.steps()) {
      refuse("stop_after is {}, but the run is already at step {}; it counts from the start",
             launch_.stop_after, trainer_.steps());
    }
    summary_ = detail::parse_summary(detail::metadata_of(checkpoint, "summary"));
    if (summary_.ranks != rank_count()) {
      tachy::detail::warn_once(
          fmt::format("the run had {} ranks and now has {}, so it will not have the bits of an unbroken one",
                      summary_.ranks, rank_count()));
    }
    logged_ = std::stoll(detail::metadata_of(checkpoint, "logged_step"));
    saved_ = summary_.steps;
    if (trainer_.steps() > saved_) logged_ = trainer_.steps();  // the rows since the checkpoint stay
    return train();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Summary train() {
    std::vector<std::string> columns{"step", "updates", "train_seconds"};
    for (const std::string& name : trainer_.metrics().names()) columns.push_back(name);
    for (const std::string& name : job_.score_names) columns.push_back("eval_" + name);
    on_first_rank([&] {
      replace_file(*folder_ / detail::kConfigFile, job_.config);
      folder_->open_metrics(columns, logged_);
    });
    stop_.vote_now();

    detail::Progress progress(trainer_.steps(), options_.steps, launch_.quiet || this_rank() > 0);
    if (!job_.note.empty()) progress.say(job_.note);
    // Each turn first does what is due at this step, so a run that stopped before it could takes it up again.
    while (log_if_due(progress) && !must_stop()) {
      if (is_due(options_.checkpoint_every, saved_)) save();
      charge(summary_.seconds.other);
      const double input_before = trainer_.input_seconds();
      do {
        guarded([&] {
          trainer_.step();
          if (replaced_.holds_files()) replaced_.discard();
          const bool halts = job_.after_step && !job_.after_step();
          stop_.after_step(halts, trainer_.updates());
        });
        progress.update(trainer_.steps());
      } while (!must_stop() && !is_due(options_.log_every, logged_) && !evaluation_is_due() &&
               !is_due(options_.checkpoint_every, saved_));
      guarded([&] { trainer_.metrics().settle(); });
      synchronize(device_);
      charge(summary_.seconds.train);
      summary_.input_seconds += trainer_.input_seconds() - input_before;
    }
    progress.show(trainer_.steps());
    save();
    stop_.vote_now();
    summary_.signal = summary_.finished ? 0 : stop_.signal();
    return summary_;
  }

  /// Adds to an error what it has not cost.
  template <class Action>
  std::invoke_result_t<Action> guarded(const Action& action) {
    const auto with_note = [&](const Error& error) {
      return fmt::format("{}\nThe checkpoint of step {} stays in {}", error.what(), saved_,
                         launch_.folder.string());
    };
    try {
      return action();
    } catch (const InputError& error) {
      if (trainer_.steps() == 0) throw;
      throw InputError(with_note(error));
    } catch (const Error& error) {
      throw Error(with_note(error));
    } catch (const std::exception&) {
      // It is the environment's or a callback's, and the trainer is sound. Other ranks may not come.
      if (saved_ != trainer_.steps() && rank_count() == 1) save();
      throw;
    }
  }

  /// A failure here is no reason to lose the training.
  std::vector<double> evaluate() {
    if (at_end() && saved_ != trainer_.steps()) save();
    try {
      return job_.evaluate([&] { return stop_.is_signalled(); });
    } catch (...) {
      if (saved_ != trainer_.steps() && rank_count() == 1) save();  // other ranks may not come
      throw;
    }
  }

  bool at_end() const { return trainer_.steps() >= options_.steps; }

  bool must_stop() const {
    return at_end() || stop_.says_stop() ||
           (launch_.stop_after > 0 && trainer_.steps() >= launch_.stop_after);
  }

  /// Whether a multiple of `every` has been reached since step `last`.
  bool is_due(int64_t every, int64_t last) const {
    return every > 0 && trainer_.steps() / every > last / every;
  }

  bool evaluation_is_due() const {
    return job_.evaluate && (at_end() || is_due(options_.eval_every, logged_));
  }

  /// False if a signal cut the evaluation short.
  bool log_if_due(detail::Progress& progress) {
    const int64_t step = trainer_.steps();
    if (step == logged_ || !(at_end() || evaluation_is_due() || is_due(options_.log_every, logged_)))
      return true;
    std::vector<double> scores;
    if (evaluation_is_due()) {
      scores = guarded([&] { return evaluate(); });
      charge(summary_.seconds.eval);
      if (sum_over_ranks(Tensor::from({scores.empty() ? 1.0 : 0.0})).item<double>() > 0) return false;
      note_scores(scores, progress);
    }
    std::vector<std::optional<double>> row{step, trainer_.updates(), summary_.seconds.train};
    const std::vector<std::optional<double>> means = trainer_.metrics().take();
    if (!means.empty() && means.front())
      progress.set_note(fmt::format("{} {:.4g}", trainer_.metrics().names().front(), *means.front()));
    row.insert(row.end(), means.begin(), means.end());
    row.insert(row.end(), scores.begin(), scores.end());
    row.resize(row.size() - scores.size() + job_.score_names.size());
    on_first_rank([&] { folder_->append_metrics(row); });
    logged_ = step;
    return true;
  }

  void note_scores(const std::vector<double>& scores, detail::Progress& progress) {
    if (scores.size() != job_.score_names.size())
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
    summary_.steps = trainer_.steps();
    summary_.updates = trainer_.updates();
    summary_.episode_restarts = trainer_.episode_restarts();
    trainer_.gather_state();
    summary_.threads = num_threads();
    summary_.ranks = rank_count();
    summary_.device = device_;
    summary_.eval_split = job_.eval_split;
    summary_.finished = at_end() && logged_ == trainer_.steps();
    charge(summary_.seconds.other);
    const std::string config = job_.latest_config ? job_.latest_config() : job_.config;
    require_same_model();
    on_first_rank([&] { write_files(config); });
    saved_ = trainer_.steps();
  }

  void require_same_model() const {
    if (rank_count() == 1) return;
    const std::vector<std::string> sums = tachy::detail::gather_texts(detail::checksum_of(trainer_.model()));
    if (std::ranges::count(sums, sums.front()) == rank_count()) return;
    tachy::detail::fail(
        "step {}: the ranks' weights differ; an optimiser must step by descend() or be made by "
        "nn::data_parallel()",
        trainer_.steps());
  }

  /// The checkpoint comes first: from it, a resumed run writes the others again.
  void write_files(const std::string& config) {
    trainer_.save_checkpoint(*folder_ / detail::kCheckpointFile, {{"config", config},
                                                                  {"summary", detail::summary_json(summary_)},
                                                                  {"logged_step", std::to_string(logged_)}});
    saved_ = trainer_.steps();
    if (config != job_.config) replace_file(*folder_ / detail::kConfigFile, config);
    trainer_.save_model(*folder_ / detail::kModelFile,
                        {{"step", std::to_string(saved_)}, {"budget", std::to_string(options_.steps)}});
    charge(summary_.seconds.other);
    replace_file(*folder_ / detail::kSummaryFile, detail::summary_json(summary_));
  }

  /// Puts the time since the last call on one of the clocks.
  void charge(double& seconds) {
    const Clock::time_point now = Clock::now();
    seconds += std::chrono::duration<double>(now - std::exchange(charged_, now)).count();
  }

  Clock::time_point charged_ = Clock::now();
  detail::StopVote stop_;
  const Job& job_;
  RunOptions options_;
  Trainer& trainer_;
  const Launch& launch_;
  Device device_;
  detail::Replaced replaced_;
  std::optional<detail::RunFolder> folder_;
  Summary summary_;
  /// The steps of the last row of metrics and of the last checkpoint.
  int64_t logged_ = 0;
  int64_t saved_ = 0;
};

}  // namespace

Summary start_run(const Job& job, const Launch& launch) { return Run(job, launch).start(); }

SavedRun::SavedRun(const std::filesystem::path& folder) : path_(folder / detail::kCheckpointFile) {
  on_first_rank([&] {
    if (std::error_code error; !std::filesystem::exists(path_, error)) {
      refuse("there is nothing to resume: {} does not exist; give the folder of a run", path_.string());
    }
    file_ = detail::read_checkpoint(path_);
  });
  file_ = tachy::detail::file_of_first_rank(std::move(file_));
  if (!file_.metadata.contains("config"))
    refuse("{} is not from a run; load it with load_checkpoint()", path_.string());
}

Settings SavedRun::settings() const {
  Settings settings = parse_config(file_.metadata.at("config"), path_.string());
  // A run that has begun on the CPU stays there, whatever the machine has by now.
  if (settings.contains("device") && settings["device"] == "auto") settings["device"] = "cpu";
  return settings;
}

int64_t SavedRun::step() const { return detail::parse_summary(detail::metadata_of(file_, "summary")).steps; }

Summary SavedRun::resume(const Job& job, const Launch& launch) && {
  return Run(job, launch).resume(std::move(file_));
}

Summary detail::run_in_host(const Job& job, const Launch& launch, bool goes_on) {
  Run run(job, launch, false);
  if (!goes_on) return run.start();
  TensorFile checkpoint = read_checkpoint(launch.folder / kCheckpointFile);
  checkpoint.tensors.clear();
  return run.go_on(checkpoint);
}

}  // namespace tachy::experiment
