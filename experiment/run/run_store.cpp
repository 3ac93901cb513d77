// Reads and writes the checkpoint, model, config and summary of a run's folder.

#include <fmt/ranges.h>

#include <random>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/pieces.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/run_store.h>
#include <tachy/experiment/run/summary.h>

namespace tachy::experiment {

namespace fs = std::filesystem;
using tachy::detail::display_path;
using tachy::detail::refuse;
using tachy::detail::replace_file;

namespace detail {
namespace {

/// The checkpoint in `folder` without its tensors; empty if there is none.
TensorFile checkpoint_header(const fs::path& folder) {
  if (!fs::exists(folder / kCheckpointFile)) return {};
  return {{}, tachy::detail::map_safetensors(folder / kCheckpointFile).metadata};
}

/// The path of the checkpoint from which a resume of `folder` continues, on all ranks.
fs::path checkpoint_to_resume(const fs::path& folder) {
  std::string path;
  on_folder_rank([&] {
    path = tachy::detail::display_path(folder_to_resume(folder) / kCheckpointFile);
    if (std::error_code error; !fs::exists(path, error))
      refuse("there is nothing to resume: {} does not exist; give the folder of a run", path);
  });
  return tachy::detail::broadcast_text(path);
}

std::string metric_names(Trainer& trainer) {
  const Metrics& metrics = trainer.metrics();
  return fmt::format("{}", fmt::join(std::span(metrics.names()).first(metrics.declared()), ", "));
}

}  // namespace

RunStore::RunStore(const Job& job, const Launch& launch) : job_(job), launch_(launch) {
  tachy::detail::require_same_on_ranks("the options", fmt::format("{}out = {}\nstop_after = {}", job.config,
                                                                  launch.folder.string(), launch.stop_after));
  on_folder_rank([&] { folder_.emplace(launch.folder); });
}

void RunStore::start() {
  on_folder_rank([&] {
    if (launch_.overwrite) return folder_->overwrite({""});
    require_no_sweep(folder_->path());
    require_no_run(folder_->path());
  });
  std::random_device random;
  run_id_ = fmt::format("{:08x}{:08x}", random(), random());
}

TensorFile RunStore::resume(const TensorFile* checkpoint) {
  const auto position = checkpoint != nullptr ? position_of(*checkpoint) : job_.trainer.run_position();
  const auto is_same_run = [&](const TensorFile& file) {
    const std::optional<Trainer::RunPosition> found = position_of(file);
    return found && position && found->run_id == position->run_id;
  };
  TensorFile header;
  on_folder_rank([&] {
    const std::string name = display_path(launch_.folder);
    if (is_same_run(checkpoint_header(replacement_in(folder_->path())))) folder_->enter_replacement();
    header = checkpoint_header(folder_->path());
    if (header.metadata.empty()) {
      if (checkpoint == nullptr) refuse("{} no longer holds this run; was it moved?", name);
      return require_no_run(folder_->path());  // a program may continue a run in a new folder
    }
    if (!is_same_run(header)) refuse("{} now holds another run, which this one would overwrite", name);
    if (const int64_t step = position_of(header)->step; step != position->step) {
      refuse("the run in {} is now at step {}, and this would overwrite it from step {}; resume it instead",
             name, step, position->step);
    }
  });
  header =
      checkpoint != nullptr ? TensorFile{{}, checkpoint->metadata} : tachy::detail::broadcast_file(header);
  // Under other names, metrics.csv would lose columns.
  if (const auto names = header.metadata.find("metric_names");
      names != header.metadata.end() && names->second != metric_names(job_.trainer)) {
    refuse("the run has the metrics {}, and now they are {}; name them as they were", names->second,
           metric_names(job_.trainer));
  }
  stored_config_ = metadata_of(header, "config");
  run_id_ = position.value().run_id;
  saved_step_ = position->step;
  return header;
}

void RunStore::open(const Columns& columns, int64_t logged_step) {
  broadcast_name_ = tachy::detail::broadcast_text(folder_ ? display_path(folder_->path()) : "");
  on_folder_rank([&] {
    const fs::path config = folder_->path() / kConfigFile;
    if (stored_config_ && fs::exists(config)) {
      const std::string text = tachy::detail::read_file(config);
      if (text != stored_config_ && text != job_.config) set_aside(config);
    }
    replace_file(config, job_.config);
    metrics_.emplace(folder_->path(), columns, run_id_, logged_step);
    best_.emplace(folder_->path(), logged_step);
    remove_error(folder_->path());
  });
}

void RunStore::append(const Columns& columns, const Row& row) {
  on_folder_rank([&] { metrics_->append(columns, row); });
}

void RunStore::offer_as_best(const Scores& scores) {
  for (const auto& score : scores) {
    if (score.first == job_.best_score)
      on_folder_rank([&] { best_->offer(job_.trainer, score.second, job_.metadata); });
  }
}

void RunStore::save_checkpoint(const Summary& summary, int64_t logged_step) {
  const std::string config = job_.latest_config ? job_.latest_config() : job_.config;
  Trainer& trainer = job_.trainer;
  std::string pieces;
  on_folder_rank([&] {
    Metadata metadata{{"config", config},
                      {"summary", summary_json(summary)},
                      {"logged_step", std::to_string(logged_step)},
                      {"metric_names", metric_names(trainer)},
                      {"run_id", run_id_}};
    NamedTensors state = trainer.state();
    PieceWriter writer(folder_->path(), summary.steps);
    pieces = writer.take_rows(state, trainer.run_position() ? trainer.run_position()->pieces : "");
    if (!pieces.empty()) metadata[kPiecesKey] = pieces;
    write_checkpoint(folder_->path() / kCheckpointFile, trainer.checkpoint_of(std::move(state), metadata),
                     summary.steps);
    writer.commit();
  });
  saved_step_ = summary.steps;
  trainer.run_position() = {run_id_, saved_step_, pieces};
  on_folder_rank([&] {
    if (best_) best_->after_checkpoint(logged_step);
    if (metrics_) metrics_->restore_if_edited();
    if (config != job_.config) replace_file(folder_->path() / kConfigFile, config);
    Metadata metadata{{"step", std::to_string(saved_step_)}, {"budget", std::to_string(job_.options.steps)}};
    metadata.insert(job_.metadata.begin(), job_.metadata.end());
    job_.trainer.save_model(folder_->path() / kModelFile, metadata);
  });
}

void RunStore::save_summary(const Summary& summary) {
  on_folder_rank([&] { replace_file(folder_->path() / kSummaryFile, summary_json(summary)); });
}

std::string RunStore::folder_name() const {
  return rank_count() == 1 ? display_path(folder_->path()) : broadcast_name_;
}

Settings stored_settings(const fs::path& folder) {
  const fs::path path = checkpoint_to_resume(folder);
  std::string config;
  on_folder_rank([&] { config = tachy::detail::map_safetensors(path).metadata["config"]; });
  return parse_config(tachy::detail::broadcast_text(config), path.string());
}

}  // namespace detail

SavedRun::SavedRun(const fs::path& folder) : path_(detail::checkpoint_to_resume(folder)) {
  detail::on_folder_rank([&] { file_ = detail::read_checkpoint(path_); });
  file_ = tachy::detail::broadcast_file(std::move(file_));
  if (!file_.metadata.contains("config"))
    refuse("{} is not from a run; load it with load_checkpoint()", path_.string());
}

Settings SavedRun::settings(Settings changes) const {
  Settings stored = parse_config(file_.metadata.at("config"), path_.string());
  // A run that began on the CPU stays there, even if the machine now has a GPU.
  if (stored.contains("device") && stored["device"] == "auto") stored["device"] = "cpu";
  changes.merge(stored);
  return changes;
}

int64_t SavedRun::step() const { return detail::parse_summary(detail::metadata_of(file_, "summary")).steps; }

}  // namespace tachy::experiment
