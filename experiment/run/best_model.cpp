#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/experiment/run/best_model.h>
#include <tachy/experiment/run/csv.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;

BestModel::BestModel(fs::path folder, int64_t logged_step)
    : folder_(std::move(folder)), saved_step_(logged_step) {
  const fs::path file = folder_ / kBestModelFile, earlier = folder_ / kEarlierBestModel;
  for (const fs::path& model : {file, earlier}) {
    if (const auto found = record_in(model); found && found->step > logged_step) fs::remove(model);
  }
  if (fs::exists(earlier) && !is_taken(file)) fs::rename(earlier, file);
  best_ = record_in(file);
}

std::optional<BestModel::Record> BestModel::record_in(const fs::path& file) try {
  if (std::error_code error; !fs::is_regular_file(file, error)) return std::nullopt;
  Metadata metadata = tachy::detail::map_safetensors(file).metadata;
  const std::optional<Row> numbers = csv_numbers(metadata["step"] + ',' + metadata[kBestScoreKey]);
  if (!numbers || !numbers->front() || !numbers->back()) return std::nullopt;
  return Record{std::llround(*numbers->front()), *numbers->back()};
} catch (const InputError&) {
  return std::nullopt;
}

bool BestModel::is_own(const fs::path& file) { return record_in(file).has_value(); }

void BestModel::offer(const Trainer& trainer, double score, Metadata metadata) {
  if (std::isnan(score) || (best_ && score <= best_->score)) return;
  const fs::path file = folder_ / kBestModelFile, earlier = folder_ / kEarlierBestModel;
  const std::optional<Record> found = record_in(file);
  if (!found && is_taken(file)) {
    return tachy::detail::warn_once(fmt::format("the run keeps no best model, since it did not write {}",
                                                tachy::detail::display_path(file)));
  }
  if (found && found->step <= saved_step_) {
    fs::remove(earlier);
    std::error_code has_no_links;
    fs::create_hard_link(file, earlier, has_no_links);
    if (has_no_links) fs::rename(file, earlier);
  }
  metadata["step"] = std::to_string(trainer.steps());
  metadata[kBestScoreKey] = fmt::format("{}", score);
  trainer.save_model(file, std::move(metadata));
  best_ = {trainer.steps(), score};
}

void BestModel::after_checkpoint(int64_t logged_step) {
  saved_step_ = logged_step;
  fs::remove(folder_ / kEarlierBestModel);
}

}  // namespace tachy::experiment::detail
