// The commands `tachy vision train` and `tachy resume`.

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <numeric>

#include <tachy/core/conv_tuning.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/device/device.h>
#include <tachy/vision/data/access.h>
#include <tachy/vision/data/images/image.h>
#include <tachy/vision/data/split.h>
#include <tachy/vision/models/model_file.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/train.h>
#include <tachy/vision/train/options.h>
#include <tachy/vision/train/scores.h>

namespace tachy::vision {

using experiment::Settings;
using tachy::detail::index_of_name;
using tachy::detail::option_name;
using tachy::detail::refuse;

namespace {

// clang-format off
#define TACHY_VISION_RUN_OPTIONS(X) \
  X(std::string, train_split, "train", any(), "Split to train on, such as train[:5000]") \
  X(std::string, weights, "", any(), "Model file, or run's folder, to take the initial weights from") \
  X(std::string, conv_picks, "", any(), "Convolution algorithms that were selected by timing; a run stores them so that it can be repeated") \
  X(bool, trace, false, any(), "At the end, print each layer's shape, algorithms, time and GFLOP/s")
// clang-format on

/// Every option of a run.
struct RunConfig : detail::TrainingConfig {
  TACHY_OPTIONS(TACHY_VISION_RUN_OPTIONS)

  RunConfig() {
    source.declare(set);
    declare(set);
    preprocessing.declare(set);
    declare_common();
  }
  /// Sets the given options and the defaults that depend on them. Paths become absolute, so that the stored
  /// config repeats the run from any folder.
  explicit RunConfig(const Settings& given) : RunConfig() {
    apply(given);
    if (!weights.empty()) {
      if (!given.contains("model")) net.model = detail::architecture_in(weights).model;
      if (!given.contains("image_size") || !given.contains("background") || !given.contains("orientation"))
        preprocessing = detail::preprocessing_in(detail::source_run_of(weights));
      apply(given);
    }
    if (!given.contains("augment")) training.augment = detail::family_of(net.model).augment;
    if (source.eval_split == "None") source.eval_split = "none";
    if (source.eval_split == "none" && run.eval_every > 0)
      refuse("{} has no effect with {}; give a split to evaluate on, or {}", option_name("eval_every"),
             option_name("eval_split", "none"), option_name("eval_every", "0"));
    for (std::string* path : {&source.data, &weights}) {
      if (!path->empty()) *path = std::filesystem::absolute(tachy::detail::expand_home(*path)).string();
    }
    set.check();
    detail::check_preprocessing(preprocessing);
    index_of_name("schedule", training.schedule, {"cosine", "step"});
    index_of_name("flip", training.flip, {"auto", "horizontal", "none"});
  }

  /// An estimate of the host memory for the data and the training.
  double bytes() const {
    const auto size_of_split = [&](const std::string& split) {
      return detail::SplitReader(source.folder(), split).size(preprocessing);
    };
    const auto bytes_of = [](const formats::SplitSize& size) {
      return std::accumulate(size.shape.begin(), size.shape.end(), static_cast<double>(size.count),
                             std::multiplies());
    };
    const formats::SplitSize data = size_of_split(train_split);
    return bytes_of(data) + (source.eval_split == "none" ? 0 : bytes_of(size_of_split(source.eval_split))) +
           training_bytes(data.shape, data.classes, data.count);
  }

  detail::DataOptions source;
  Preprocessing preprocessing;
};

/// Throws if the initial weights were trained on samples of the evaluation split.
void require_unseen_by_weights(const RunConfig& config) {
  if (config.weights.empty() || config.source.eval_split == "none") return;
  const experiment::Metadata stored = detail::source_run_of(config.weights);
  if (!stored.contains("data")) return;
  if (const int64_t count = config.source.samples_seen_by(stored, stored.at("data")); count > 0) {
    refuse("{} was trained on {} images of the evaluation split {}; give another --eval-split, or none",
           config.weights, count, config.source.eval_split);
  }
}

constexpr std::string_view kOnTrainingData = " (training data)";

/// The split's name in the run's scores; empty without evaluation. Throws if a new run's splits overlap.
std::string reported_split(const RunConfig& config, bool is_new) {
  const detail::DataOptions& source = config.source;
  if (source.eval_split == "none") return "";
  const int64_t count =
      detail::SplitReader(source.folder(), source.eval_split).overlap({source.folder(), config.train_split});
  if (count == 0) return source.eval_split;
  if (is_new) {
    refuse(
        "{} images of the evaluation split {} are in the training split {}; hold some out, as with "
        "--train-split 'train[:90%]' --eval-split 'train[90%:]'. For training accuracy, run `tachy vision "
        "eval RUN --eval-split train` afterwards",
        count, source.eval_split, config.train_split);
  }
  return source.eval_split + std::string(kOnTrainingData);
}

/// The value of `conv_picks`. Each rank selects its own algorithms; if they differ, '|' separates the ranks.
std::string gather_conv_picks() {
  std::vector<std::string> all = tachy::detail::all_gather_texts(conv_picks());
  if (std::ranges::count(all, all.front()) == std::ssize(all)) all.resize(1);
  return fmt::format("{}", fmt::join(all, "|"));
}

/// This rank's part of the result of gather_conv_picks().
std::string conv_picks_of_this_rank(const std::string& all) {
  std::vector<std::string> parts(1);
  for (const char letter : all) letter == '|' ? void(parts.emplace_back()) : parts.back().push_back(letter);
  return parts[this_rank() % parts.size()];
}

void print_trace(const Trainer& trainer, int64_t steps) {
  if (trainer.profile().empty() || this_rank() > 0) return;
  std::fputs(fmt::format("{}waiting for data: {:.2f} ms\n", conv_trace(trainer.profile()),
                         1e3 * trainer.input_seconds() / static_cast<double>(steps))
                 .c_str(),
             stderr);
}

/// Trains the run that `settings` describe, from its start or from `saved`. All checks come before any file
/// is written, and the quick ones before the data is read.
experiment::Summary run_training(const Settings& settings, const experiment::Launch& launch,
                                 experiment::SavedRun* saved) {
  RunConfig config(settings);
  detail::DataOptions& source = config.source;
  source.choose_eval_split(saved != nullptr);
  const std::string device_note = experiment::choose_device(config.run, config.flops_per_step());
  const ClassifierOptions options = config.prepare();
  set_conv_picks(conv_picks_of_this_rank(config.conv_picks));
  require_memory(config.bytes(), "this run (a smaller batch size or image size takes less)");
  std::string split = reported_split(config, saved == nullptr);
  if (saved == nullptr) require_unseen_by_weights(config);

  const DatasetPtr test =
      split.empty() ? nullptr : load_dataset(source.folder(), source.eval_split, config.preprocessing);
  const DatasetPtr data = load_dataset(source.folder(), config.train_split, config.preprocessing);
  if (test && test->image_shape() != data->image_shape()) {
    refuse("the images of {} are {}, and those of {} are {}; give an --image-size", config.train_split,
           to_string(data->image_shape()), source.eval_split, to_string(test->image_shape()));
  }
  const Classifier classifier(data, options);
  if (saved == nullptr && !config.weights.empty()) {
    classifier.load_weights(config.weights);
    classifier.set_preprocessing(config.preprocessing);
  }
  experiment::Metadata metadata{{"train_split", config.train_split},
                                {"eval_split", source.eval_split},
                                {"precision", config.run.precision}};
  if (test) {
    detail::label_map(classifier, *test);  // reports an unknown class now, not after training
    if (const int64_t count = detail::count_duplicates(*data, *test); count > 0) {
      tachy::detail::warn_once(fmt::format(
          "{} of the {} images of {} are also training images, and for those the score is training accuracy",
          count, test->size(), source.eval_split));
      // Public data sets have a few duplicates, and their published scores include them.
      if (100 * count > test->size()) metadata["eval_copies"] = std::to_string(count);
    }
    if (metadata.contains("eval_copies") && split == source.eval_split) split += kOnTrainingData;
  }
  if (config.training.augment && config.training.flip == "auto")
    config.training.flip = data->allows_flips() ? "horizontal" : "none";

  Trainer trainer(classifier, data, config.training, config.run.seed, {.profile = config.trace});
  config.run.steps = trainer.budget();
  experiment::Job job{
      .trainer = trainer, .options = config.run, .config = config.set.toml(), .note = device_note};
  job.eval_split = split;
  job.metadata = metadata;
  job.latest_config = [&] {
    config.conv_picks = gather_conv_picks();
    return config.set.toml();
  };
  if (test)
    detail::add_evaluation(job, classifier, test,
                           std::min(config.training.batch_size, EvalOptions().batch_size));
  const int64_t first_step = saved != nullptr ? saved->step() : 0;
  experiment::Summary summary =
      saved != nullptr ? std::move(*saved).resume(job, launch) : experiment::start_run(job, launch);
  print_trace(trainer, summary.steps - first_step);
  return summary;
}

}  // namespace

experiment::Summary train(const Settings& settings, const experiment::Launch& launch) {
  return run_training(settings, launch, nullptr);
}

experiment::Summary resume(const experiment::Launch& launch, const Settings& changes) {
  for (const auto& [name, value] : changes) {
    if (name != "threads" && name != "data" && name != "device" && name != "precision") {
      refuse(
          "a resumed vision run can change its threads, device, precision and data folder, but not '{}'; to "
          "train further, start a new run with --weights",
          name);
    }
  }
  experiment::SavedRun saved(launch.folder);
  return run_training(saved.settings(changes), launch, &saved);
}

double memory_needed(const Settings& settings) {
  RunConfig config(settings);
  config.source.choose_eval_split();
  return config.bytes();
}

experiment::Runner runner() {
  const auto check = [](Settings& settings) {
    if (settings.contains("steps"))
      refuse("a vision run's budget is its epochs or max_steps, and cannot change");
    const RunConfig config(settings);
    settings["data"] = config.source.folder();
    if (!config.weights.empty()) settings["weights"] = config.weights;
    return experiment::detail::wants_gpu(config.run, config.flops_per_step());
  };
  const auto bytes = [](const Settings& settings) {
    try {
      return memory_needed(settings);
    } catch (const InputError&) {
      return 0.0;  // the run itself will report the fault in its data, and the sweep continues
    }
  };
  return {"vision", check, train, resume, bytes};
}

std::vector<experiment::OptionHelp> train_options() { return RunConfig().set.help(); }

}  // namespace tachy::vision
