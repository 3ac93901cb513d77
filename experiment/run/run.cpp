#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <random>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/run.h>
#include <tachy/experiment/run/destination.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/hosted_run.h>
#include <tachy/experiment/run/metrics_file.h>
#include <tachy/experiment/run/progress.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/stop_request.h>
#include <tachy/experiment/run/summary.h>
#include <tachy/experiment/sweep/sweep_file.h>

namespace tachy::experiment {

using detail::on_folder_rank;
using tachy::detail::refuse;
using tachy::detail::replace_file;

namespace {

namespace fs = std::filesystem;

/// The metadata alone of the checkpoint in `folder`; empty if there is none.
TensorFile checkpoint_header(const fs::path& folder) {
  if (!fs::exists(folder / detail::kCheckpointFile)) return {};
  return {{}, tachy::detail::map_safetensors(folder / detail::kCheckpointFile).metadata};
}

/// The checkpoint that a resume of `folder` takes up.
fs::path checkpoint_to_resume(const fs::path& folder) {
  fs::path path = detail::folder_to_resume(folder) / detail::kCheckpointFile;
  if (std::error_code error; !fs::exists(path, error))
    refuse("there is nothing to resume: {} does not exist; give the folder of a run", path.string());
  return path;
}

std::vector<std::string> columns_of(const Job& job) {
  std::vector<std::string> columns(detail::kLeadingColumns.begin(), detail::kLeadingColumns.end());
  for (const std::string& name : job.trainer.metrics().names()) columns.push_back(name);
  for (const std::string& name : job.score_names) {
    if (std::ranges::count(columns, "eval_" + name) > 0)
      refuse("the metric's name 'eval_{}' is taken by the evaluation", name);
    columns.push_back("eval_" + name);
  }
  return columns;
}

/// Those of a trainer's metrics, as a checkpoint holds them.
std::string metric_names(Trainer& trainer) {
  return fmt::format("{}", fmt::join(trainer.metrics().names(), ", "));
}

/// The loop of one process over a run. Ranks keep in step, and only the first has the folder.
class Run {
 public:
  Run(const Job& job, const Launch& launch, bool takes_signals = true, bool has_stages_left = false)
      : stop_(static_cast<bool>(job.after_step), takes_signals),
        job_(job),
        options_(checked(job.options)),
        trainer_(job.trainer),
        launch_(launch),
        columns_(columns_of(job)),
        device_(prepare(options_)),
        has_stages_left_(has_stages_left) {
    tachy::detail::require_same_on_ranks(
        "the options",
        fmt::format("{}out = {}\nstop_after = {}", job.config, launch.folder.string(), launch.stop_after));
    on_folder_rank([&] { folder_.emplace(launch.folder); });
  }

  Summary start() {
    return detail::naming_folders([&] {
      on_folder_rank([&] {
        if (launch_.overwrite) return folder_->overwrite({""});
        detail::require_no_sweep(folder_->path());
        detail::require_no_run(folder_->path());
      });
      std::random_device random;
      run_id_ = fmt::format("{:08x}{:08x}", random(), random());
      logged_ = trainer_.steps();
      return train_and_conclude(true);
    });
  }

  Summary resume(TensorFile checkpoint) {
    return detail::naming_folders([&] {
      const std::optional<Trainer::RunPosition> position = detail::position_of(checkpoint);
      on_folder_rank([&] {
        // A program may take a run on in a folder of its own.
        if (find_checkpoint(position).metadata.empty()) detail::require_no_run(folder_->path());
      });
      require_same_metrics(checkpoint);
      trainer_.restore(checkpoint);
      checkpoint.tensors.clear();
      return go_on_from(checkpoint);
    });
  }

  Summary go_on() {
    return detail::naming_folders([&] {
      TensorFile header;
      on_folder_rank([&] {
        header = find_checkpoint(trainer_.run_position());
        if (header.metadata.empty())
          refuse("{} no longer holds this run; was it moved?", launch_.folder.string());
      });
      return go_on_from(tachy::detail::file_of_first_rank(header));
    });
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// The header of the checkpoint at `position`, or an empty one if the folder has no checkpoint. It throws
  /// if there is another, which this run would destroy.
  TensorFile find_checkpoint(const std::optional<Trainer::RunPosition>& position) {
    const auto is_same_run = [&](const TensorFile& header) {
      const std::optional<Trainer::RunPosition> found = detail::position_of(header);
      return found && position && found->run_id == position->run_id;
    };
    if (is_same_run(checkpoint_header(detail::replacement_in(folder_->path())))) folder_->enter_replacement();
    TensorFile header = checkpoint_header(folder_->path());
    if (header.metadata.empty()) return header;
    if (!is_same_run(header))
      refuse("{} now holds another run, which this one would overwrite", launch_.folder.string());
    if (const int64_t step = detail::position_of(header)->step; step != position->step) {
      refuse(
          "the run in {} is now at step {}, and this would overwrite it from step {}; resume it from the "
          "folder",
          launch_.folder.string(), step, position->step);
    }
    return header;
  }

  /// Under other names, the log would lose columns. A checkpoint of format 1 has no names.
  void require_same_metrics(const TensorFile& checkpoint) const {
    const auto names = checkpoint.metadata.find("metric_names");
    if (names == checkpoint.metadata.end() || names->second == metric_names(trainer_)) return;
    refuse("the run has the metrics {}, and now they are {}; name them as they were", names->second,
           metric_names(trainer_));
  }

  Summary go_on_from(const TensorFile& checkpoint) {
    require_same_metrics(checkpoint);
    // Several environments step together, and so may pass the budget that the run had.
    const Settings stored = parse_config(detail::metadata_of(checkpoint, "config"), "the checkpoint");
    const bool is_lowered = !stored.contains("steps") || options_.steps < std::stod(stored.at("steps"));
    if (trainer_.steps() > options_.steps && is_lowered)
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
    run_id_ = detail::position_of(checkpoint)->run_id;
    on_folder_rank([&] { keep_edited_config(detail::metadata_of(checkpoint, "config")); });
    return train_and_conclude(false);
  }

  void keep_edited_config(const std::string& stored) const {
    const fs::path config = folder_->path() / detail::kConfigFile;
    if (!fs::exists(config)) return;
    if (const std::string text = tachy::detail::read_file(config); text != stored && text != job_.config)
      detail::set_aside(config);
  }

  Summary train_and_conclude(bool is_new) {
    const int64_t first = trainer_.steps();
    try {
      if (is_new) save();
      train();
    } catch (const std::exception& error) {
      // A request that was refused at once, or an environment that threw, leaves the folder as it was.
      const bool has_failed =
          dynamic_cast<const Error*>(&error) != nullptr && dynamic_cast<const InputError*>(&error) == nullptr;
      if (folder_)
        is_new && !has_failed && trainer_.steps() == first ? folder_->abandon() : folder_->fail(error.what());
      throw;
    }
    on_folder_rank([&] {
      summary_.signal != 0 ? folder_->interrupt() : folder_->conclude(summary_.finished && !has_stages_left_);
    });
    return summary_;
  }

  void train() {
    folder_name_ =
        tachy::detail::text_of_first_rank(folder_ ? detail::with_folder_names(folder_->path()) : "");
    on_folder_rank([&] {
      replace_file(folder_->path() / detail::kConfigFile, job_.config);
      metrics_.emplace(folder_->path(), columns_, run_id_, logged_);
      detail::remove_error(folder_->path());
    });
    stop_.vote_now();

    detail::Progress progress(trainer_.steps(), options_.steps, launch_.quiet || this_rank() > 0);
    if (!job_.note.empty()) progress.say(job_.note);
    // Each turn first does what is due at this step, so a run that stopped before it could takes it up again.
    while (log_if_due(progress) && !must_stop()) {
      if (is_due(options_.checkpoint_every, saved_)) save();
      charge(summary_.seconds.other);
      const double input_before = trainer_.input_seconds();
      const int64_t pause =
          std::min({next_due(options_.log_every, logged_), next_due(options_.checkpoint_every, saved_),
                    next_due(job_.evaluate ? options_.eval_every : 0, logged_), last_step()});
      do {
        guarded([&] {
          trainer_.step();
          const bool halts = job_.after_step && !job_.after_step();
          stop_.after_step(halts, trainer_.updates());
        });
        progress.update(trainer_.steps());
      } while (trainer_.steps() < pause && !stop_.says_stop());
      guarded([&] { trainer_.metrics().settle(); });
      synchronize(device_);
      charge(summary_.seconds.train);
      summary_.input_seconds += trainer_.input_seconds() - input_before;
    }
    progress.show(trainer_.steps());
    save();
    stop_.vote_now();
    summary_.signal = summary_.finished ? 0 : stop_.signal();
  }

  /// Adds to an error what it has not cost.
  template <class Action>
  std::invoke_result_t<Action> guarded(const Action& action) {
    const auto with_note = [&](const Error& error) {
      return fmt::format("{}\nThe checkpoint of step {} stays in {}", error.what(), saved_,
                         rank_count() == 1 ? folder_->path().string() : folder_name_);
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

  int64_t last_step() const {
    return launch_.stop_after > 0 ? std::min(launch_.stop_after, options_.steps) : options_.steps;
  }

  bool must_stop() const { return trainer_.steps() >= last_step() || stop_.says_stop(); }

  /// The first multiple of `every` after step `last`. For an `every` of 0 it never comes.
  static int64_t next_due(int64_t every, int64_t last) {
    return every > 0 ? last - last % every + every : std::numeric_limits<int64_t>::max();
  }

  bool is_due(int64_t every, int64_t last) const { return trainer_.steps() >= next_due(every, last); }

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
    on_folder_rank([&] { metrics_->append(row); });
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
    on_folder_rank([&] { write_files(config); });
    note_saved();
  }

  void note_saved() {
    saved_ = trainer_.steps();
    trainer_.run_position() = {run_id_, saved_};
  }

  void require_same_model() const {
    if (rank_count() == 1) return;
    const std::vector<std::string> sums = tachy::detail::gather_texts(detail::checksum_of(trainer_.model()));
    if (std::ranges::count(sums, sums.front()) == rank_count()) return;
    tachy::detail::fail(
        "step {}: the ranks' weights differ; an optimiser must step by optimizer_step() or be made by "
        "nn::data_parallel()",
        trainer_.steps());
  }

  /// The checkpoint comes first: from it, a resumed run writes the others again.
  void write_files(const std::string& config) {
    trainer_.save_checkpoint(folder_->path() / detail::kCheckpointFile,
                             {{"config", config},
                              {"summary", detail::summary_json(summary_)},
                              {"logged_step", std::to_string(logged_)},
                              {"metric_names", metric_names(trainer_)},
                              {"run_id", run_id_}});
    note_saved();
    if (metrics_) metrics_->restore_if_edited();
    if (config != job_.config) replace_file(folder_->path() / detail::kConfigFile, config);
    trainer_.save_model(folder_->path() / detail::kModelFile,
                        {{"step", std::to_string(saved_)}, {"budget", std::to_string(options_.steps)}});
    charge(summary_.seconds.other);
    replace_file(folder_->path() / detail::kSummaryFile, detail::summary_json(summary_));
  }

  /// Puts the time since the last call on one of the clocks.
  void charge(double& seconds) {
    const Clock::time_point now = Clock::now();
    seconds += std::chrono::duration<double>(now - std::exchange(charged_, now)).count();
  }

  Clock::time_point charged_ = Clock::now();
  detail::StopRequest stop_;
  const Job& job_;
  RunOptions options_;
  Trainer& trainer_;
  const Launch& launch_;
  std::vector<std::string> columns_;
  Device device_;
  /// Whether the job ends short of the run's budget, as one of several calls from Python does.
  bool has_stages_left_;
  std::optional<detail::Destination> folder_;
  /// For messages, which must be the same on all ranks.
  std::string folder_name_;
  std::optional<detail::MetricsFile> metrics_;
  /// Tells this run from any other that the folder may come to hold.
  std::string run_id_;
  Summary summary_;
  /// The steps of the last row of metrics and of the last checkpoint.
  int64_t logged_ = 0;
  int64_t saved_ = 0;
};

}  // namespace

Summary start_run(const Job& job, const Launch& launch) { return Run(job, launch).start(); }

SavedRun::SavedRun(const fs::path& folder) : path_(folder / detail::kCheckpointFile) {
  on_folder_rank([&] { file_ = detail::read_checkpoint(path_ = checkpoint_to_resume(folder)); });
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
  const Settings config = parse_config(job.config, "the config");
  Run run(job, launch, false, config.contains("steps") && job.options.steps < std::stod(config.at("steps")));
  return goes_on ? run.go_on() : run.start();
}

Settings detail::stored_settings(const fs::path& folder) {
  Settings metadata;
  on_folder_rank([&] { metadata = tachy::detail::map_safetensors(checkpoint_to_resume(folder)).metadata; });
  return parse_config(tachy::detail::text_of_first_rank(metadata["config"]),
                      (folder / kCheckpointFile).string());
}

}  // namespace tachy::experiment
