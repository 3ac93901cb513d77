#include <tachy/core/detail/fail.h>
#include <tachy/core/ranks.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/data/split.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/train/options.h>

namespace tachy::vision::detail {

const std::string& DataOptions::folder() const {
  if (data.empty()) tachy::detail::refuse("name the folder of a data set with --data");
  return data;
}

void DataOptions::choose_eval_split(bool is_stored) {
  if (eval_split == "auto" || (is_stored && eval_split != "none"))
    eval_split = held_out_split(folder(), eval_split == "auto" ? "test" : eval_split);
}

int64_t DataOptions::samples_seen_by(const experiment::Metadata& source_run,
                                     const std::string& its_folder) const {
  if (!source_run.contains("train_split")) return 0;
  const SplitReader reader(folder(), eval_split);
  try {
    return reader.overlap({its_folder, source_run.at("train_split")});
  } catch (const InputError&) {
    return 0;  // the training split no longer exists, so it cannot overlap
  }
}

void TrainingConfig::declare_common() {
  net.declare(set);
  kernels.declare(set);
  training.declare(set);
  run.declare(set);
  set.remove("steps");  // the epochs and max_steps determine it
}

void TrainingConfig::apply(const experiment::Settings& given) {
  set.set(given);
  if (training.max_steps > 0 && !given.contains("epochs")) training.epochs = 0;
}

double TrainingConfig::flops_per_step() const {
  return family_of(net.model).flops_per_image * static_cast<double>(training.batch_size);
}

double TrainingConfig::training_bytes(const Shape& image_shape, int64_t classes, int64_t count) const {
  const int64_t pixels = image_shape[1] * image_shape[2];
  const ModelSize size = family_of(net.model).size({net.model, classes, image_shape[0], pixels});
  const double inputs = static_cast<double>(image_shape[0]) * static_cast<double>(pixels);
  const double per_image = 3 * inputs + size.activations + 2 * static_cast<double>(classes);
  const int64_t shard = (std::min(training.batch_size, count) - 1) / rank_count() + 1;
  // Each parameter has a gradient and a momentum buffer. A GPU keeps the activations in its own memory.
  return sizeof(float) * (3 * size.parameters +
                          (run.device.starts_with("cuda") ? 0 : static_cast<double>(shard) * per_image));
}

ClassifierOptions TrainingConfig::prepare() const {
  return {net.model,
          net.dropout,
          parse_conv_algorithm(kernels.conv_algo),
          parse_image_layout(kernels.layout),
          static_cast<uint64_t>(run.seed),
          experiment::prepare(run)};
}

experiment::Metadata source_run_of(const std::filesystem::path& path) {
  const std::filesystem::path model = experiment::detail::model_path(path);
  const std::filesystem::path config = model.parent_path() / experiment::detail::kConfigFile;
  experiment::Metadata stored = experiment::detail::read_weights(model).metadata;
  const bool is_of_run = model.filename() == experiment::detail::kModelFile
                             ? stored.contains("budget")
                             : model.filename() == experiment::detail::kBestModelFile &&
                                   stored.contains(experiment::detail::kBestScoreKey);
  if (std::error_code error; is_of_run && std::filesystem::exists(config, error))
    stored.merge(to_metadata(experiment::read_config(config)));
  return stored;
}

}  // namespace tachy::vision::detail
