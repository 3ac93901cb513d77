// The command `tachy vision eval`.

#include <cstdio>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/ranks.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/vision/models/model_file.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/train.h>
#include <tachy/vision/train/options.h>
#include <tachy/vision/train/scores.h>

namespace tachy::vision {

namespace fs = std::filesystem;
using experiment::Metadata;
using experiment::Settings;

namespace {

struct EvalConfig {
  EvalConfig() {
    source.declare(set);
    preprocessing.declare(set);
    kernels.declare(set);
    set.add("batch_size", batch_size, experiment::Range::at_least(1), "Images per evaluation batch");
    run.declare(set);
    for (const char* name : {"steps", "seed", "eval_every", "checkpoint_every", "log_every"})
      set.remove(name);
  }
  /// The `stored` options of the model's run, overridden by the `given` ones.
  EvalConfig(const Metadata& stored, const Settings& given) : EvalConfig() {
    preprocessing = detail::preprocessing_in(stored);
    for (const char* name : {"data", "eval_split", "precision"}) {
      if (stored.contains(name)) set.set({{name, stored.at(name)}});
    }
    if (source.eval_split == "none") source.eval_split = "auto";
    set.set(given);
    source.choose_eval_split(!given.contains("eval_split"));
  }
  EvalConfig(const EvalConfig&) = delete;
  EvalConfig& operator=(const EvalConfig&) = delete;

  detail::DataOptions source;
  Preprocessing preprocessing;
  detail::KernelOptions kernels;
  int64_t batch_size = EvalOptions().batch_size;
  experiment::RunOptions run;
  experiment::OptionSet set;
};

/// The number of evaluated samples that the model was trained on. If the run's data folder is gone, the
/// evaluated folder is assumed to be the same data, moved.
int64_t training_samples(const detail::DataOptions& evaluated, const Metadata& stored) {
  std::error_code error;
  const bool is_in_place = stored.contains("data") && fs::is_directory(stored.at("data"), error);
  const std::string& folder = is_in_place ? stored.at("data") : evaluated.data;
  if (stored.contains("eval_copies") && stored.contains("data") &&
      stored.at("eval_split") == evaluated.eval_split &&
      fs::equivalent(tachy::detail::expand_home(folder), tachy::detail::expand_home(evaluated.data), error))
    return std::stoll(stored.at("eval_copies"));
  return evaluated.samples_seen_by(stored, folder);
}

}  // namespace

experiment::Scores evaluate_model(const fs::path& path, const Settings& settings) {
  const Metadata stored = detail::source_run_of(path);
  const Architecture architecture = detail::architecture_in(path);
  EvalConfig config(stored, settings);
  experiment::RunOptions& run = config.run;
  const bool is_auto = run.device == "auto";
  experiment::choose_device(
      run, detail::family_of(architecture.model).flops_per_image * static_cast<double>(config.batch_size));
  if (is_auto && run.device != "cpu" && this_rank() == 0)
    std::fputs(fmt::format("device: {}\n", run.device).c_str(), stderr);
  if (run.precision == "tf32" && run.device == "cpu" && !settings.contains("precision")) {
    tachy::detail::warn_once("the run's precision, tf32, needs a GPU, so it is evaluated in fp32");
    run.precision = "fp32";
  }
  const Classifier classifier =
      Classifier::load(path, {.conv_algorithm = parse_conv_algorithm(config.kernels.conv_algo),
                              .layout = parse_image_layout(config.kernels.layout),
                              .device = experiment::prepare(run)});
  classifier.set_preprocessing(config.preprocessing);
  const DatasetPtr data =
      load_dataset(config.source.folder(), config.source.eval_split, config.preprocessing);
  if (architecture.num_classes != data->classes() &&
      (classifier.class_names().empty() || data->class_names().empty()))
    tachy::detail::refuse("the model has {} classes, and {} has {}", architecture.num_classes,
                          config.source.data, data->classes());
  const int64_t seen = training_samples(config.source, stored);
  experiment::detail::warn_if_unfinished(stored);
  experiment::Scores scores = detail::scores_of(evaluate(classifier, data, {config.batch_size, {}, true}));
  if (seen > 0) scores.emplace_back("training_samples", seen);
  return scores;
}

std::string evaluated_split(const fs::path& path, const Settings& settings) {
  return EvalConfig(detail::source_run_of(path), settings).source.eval_split;
}

std::vector<experiment::OptionHelp> eval_options() { return EvalConfig().set.help(); }

}  // namespace tachy::vision
