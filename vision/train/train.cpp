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
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/data/reading.h>
#include <tachy/vision/data/splits.h>
#include <tachy/vision/evaluate.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/train.h>
#include <tachy/vision/train/fit.h>
#include <tachy/vision/trainer.h>

namespace tachy::vision {

namespace fs = std::filesystem;
using experiment::OptionSet;
using experiment::Settings;
using tachy::detail::index_of_name;
using tachy::detail::refuse;

namespace {

// clang-format off
#define TACHY_MODEL_OPTIONS(X) \
  X(std::string, model, "wrn-16-4", any(), "wrn-DEPTH-WIDTH, or mlp") \
  X(double, dropout, 0, from(0, 0.9999), "The probability of dropping a hidden value") \
  X(std::string, weights, "", any(), "Start from this model file, or that of a run's folder") \
  X(std::string, train_split, "train", any(), "What to train on, such as train[:5000]") \
  X(std::string, conv_picks, "", any(), "What tune or a GPU has picked, as a run's config holds it") \
  X(bool, trace, false, any(), "At the end, print each layer's shape, algorithms, time and GFLOP/s")

#define TACHY_SHARED_OPTIONS(X) \
  X(std::string, data, "", any(), "The folder of CIFAR, MNIST, or images by class") \
  X(std::string, eval_split, "auto", any(), "What to evaluate on, such as val or train[-10%:]; auto for test, or else val; or none") \
  X(std::string, conv_algo, "auto", any(), "auto, tune, or wherever it fits winograd, direct or gemm; on a GPU also implicit_gemm, winograd_fused, winograd_nonfused or fft") \
  X(std::string, layout, "auto", any(), "How images lie between layers: auto, nchw or nhwc")
// clang-format on

struct ModelOptions {
  TACHY_OPTIONS(TACHY_MODEL_OPTIONS)
};

/// Those of both training and evaluation.
struct SharedOptions {
  TACHY_OPTIONS(TACHY_SHARED_OPTIONS)

  const std::string& folder() const {
    if (data.empty()) refuse("name the folder of a data set with --data");
    return data;
  }
};

/// Every option of a run.
struct Plan {
  Plan() {
    shared.declare(set);
    pictures.declare(set);
    net.declare(set);
    training.declare(set);
    run.declare(set);
    set.remove("steps");  // it follows from the epochs
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  SharedOptions shared;
  Preprocessing pictures;
  ModelOptions net;
  TrainerOptions training;
  experiment::RunOptions run{.checkpoint_every = 500, .log_every = 50};
  OptionSet set;
};

struct EvalPlan {
  EvalPlan() {
    shared.declare(set);
    pictures.declare(set);
    set.add("batch_size", batch_size, experiment::Range::at_least(1), "Images at a time");
    run.declare(set);
    for (const char* name : {"steps", "seed", "eval_every", "checkpoint_every", "log_every"})
      set.remove(name);
  }
  EvalPlan(const EvalPlan&) = delete;
  EvalPlan& operator=(const EvalPlan&) = delete;

  SharedOptions shared;
  Preprocessing pictures;
  int64_t batch_size = EvalOptions().batch_size;
  experiment::RunOptions run;
  OptionSet set;
};

/// A trainer whose model says how it was evaluated, and on how many `copies` of its training images.
class RunTrainer final : public Trainer {
 public:
  RunTrainer(const Classifier& classifier, const DatasetPtr& data, const Plan& plan, int64_t copies)
      : Trainer(classifier, data, plan.training, plan.run.seed, {.profile = plan.net.trace}),
        metadata_{{"train_split", plan.net.train_split},
                  {"eval_split", plan.shared.eval_split},
                  {"precision", plan.run.precision}} {
    if (copies > 0) metadata_["eval_copies"] = std::to_string(copies);
  }

  TensorFile model() const override {
    TensorFile file = Trainer::model();
    file.metadata.insert(metadata_.begin(), metadata_.end());
    return file;
  }

 private:
  Settings metadata_;
};

experiment::Scores scores_of(const Evaluation& result) {
  return {
      {"accuracy", result.accuracy}, {"loss", result.loss}, {"samples", static_cast<double>(result.samples)}};
}

Settings metadata_in(const fs::path& model) {
  return experiment::detail::read_weights(experiment::detail::model_path(model)).metadata;
}

/// What a model's run was given: the model's metadata, and the run's config if it lies beside the model.
Settings run_settings_of(const fs::path& path) {
  Settings stored = metadata_in(path);
  const fs::path model = experiment::detail::model_path(path);
  const fs::path config = model.parent_path() / experiment::detail::kConfigFile;
  if (std::error_code error; model.filename() == experiment::detail::kModelFile &&
                             stored.contains("budget") && fs::exists(config, error))
    stored.merge(experiment::read_config(config));
  return stored;
}

/// Sets those of the named options that `source` has.
void adopt(const OptionSet& set, const Settings& source, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (source.contains(name)) set.set({{name, source.at(name)}});
  }
}

/// Sets the options, and fills in what depends on others, so that the config repeats the run from any folder.
void resolve(Plan& plan, const Settings& given) {
  plan.set.set(given);
  if (!plan.net.weights.empty()) {
    if (!given.contains("model")) plan.net.model = detail::architecture_in(plan.net.weights).model;
    if (!given.contains("image_size") || !given.contains("background") || !given.contains("orientation"))
      adopt(plan.set, metadata_in(plan.net.weights), {"image_size", "background", "orientation"});
    plan.set.set(given);
  }
  if (plan.net.model == "mlp" && !given.contains("augment")) plan.training.augment = false;
  if (plan.training.max_steps > 0 && !given.contains("epochs")) plan.training.epochs = 0;
  if (plan.shared.eval_split == "None") plan.shared.eval_split = "none";
  for (std::string* path : {&plan.shared.data, &plan.net.weights}) {
    if (!path->empty()) *path = fs::absolute(tachy::detail::expand_home(*path)).string();
  }
  plan.set.check();
  detail::check_preprocessing(plan.pictures);
  index_of_name("schedule", plan.training.schedule, {"cosine", "step"});
  index_of_name("flip", plan.training.flip, {"auto", "horizontal", "none"});
}

/// Replaces an evaluation split of "auto" by one that the data has.
void choose_eval_split(SharedOptions& shared) {
  if (shared.eval_split == "auto") shared.eval_split = detail::held_out_split(shared.folder(), "test");
}

/// On the host. A GPU holds the activations itself.
double bytes_for(const Plan& plan) {
  const auto extent_of = [&](const std::string& split) {
    return detail::SplitSource(plan.shared.folder(), split).extent(plan.pictures);
  };
  const auto bytes_of = [](const formats::Extent& extent) {
    return std::accumulate(extent.shape.begin(), extent.shape.end(), static_cast<double>(extent.count),
                           std::multiplies());
  };
  const formats::Extent data = extent_of(plan.net.train_split);
  const auto [weights, activations] =
      detail::training_memory(plan.net.model, data.shape, data.classes,
                              (std::min(plan.training.batch_size, data.count) - 1) / rank_count() + 1);
  return bytes_of(data) +
         (plan.shared.eval_split == "none" ? 0 : bytes_of(extent_of(plan.shared.eval_split))) + weights +
         (plan.run.device.starts_with("cuda") ? 0 : activations);
}

/// How many samples of a split lie in the training split of the run that has the `stored` settings.
int64_t samples_in_training(const SharedOptions& shared, const std::string& data, const Settings& stored) {
  if (!stored.contains("train_split")) return 0;
  const detail::SplitSource scored(shared.folder(), shared.eval_split);
  try {
    return scored.shared_with({data, stored.at("train_split")});
  } catch (const InputError&) {
    return 0;  // the training split is gone, so none of it was scored
  }
}

void require_unseen_by_weights(const Plan& plan) {
  if (plan.net.weights.empty() || plan.shared.eval_split == "none") return;
  const Settings stored = run_settings_of(plan.net.weights);
  if (!stored.contains("data")) return;
  if (const int64_t count = samples_in_training(plan.shared, stored.at("data"), stored); count > 0) {
    refuse("{} was trained on {} images of the evaluation split {}; give another --eval-split, or none",
           plan.net.weights, count, plan.shared.eval_split);
  }
}

constexpr std::string_view kOnTrainingData = " (training data)";

/// The name under which the run reports its scores. A new run may not be scored on what it trains on.
std::string reported_split(const Plan& plan, bool is_new) {
  const SharedOptions& shared = plan.shared;
  if (shared.eval_split == "none") return "";
  const int64_t count = detail::SplitSource(shared.folder(), shared.eval_split)
                            .shared_with({shared.folder(), plan.net.train_split});
  if (count == 0) return shared.eval_split;
  if (is_new) {
    refuse(
        "{} images of the evaluation split {} are in the training split {}; hold some out, as by "
        "--train-split "
        "'train[:90%]' --eval-split 'train[90%:]'. For training accuracy, run `tachy vision eval RUN "
        "--eval-split train` afterwards",
        count, shared.eval_split, plan.net.train_split);
  }
  return shared.eval_split + std::string(kOnTrainingData);
}

/// Enough to choose a device by before the data is read: any Wide ResNet has plenty, and the mlp's are for
/// 28x28 pixels.
double flops_per_step(const std::string& model, int64_t batch_size) {
  return detail::parse_model(model) ? std::numeric_limits<double>::infinity()
                                    : 6 * (784.0 * 512 + 512 * 256) * static_cast<double>(batch_size);
}

void check_weights(const std::string& path, const detail::Architecture& wanted) {
  const detail::Architecture found = detail::architecture_in(path);
  if (found.model == wanted.model && found.classes == wanted.classes) return;
  refuse("{} holds a {} for {} classes, and this run needs a {} for {}", path, found.model, found.classes,
         wanted.model, wanted.classes);
}

void add_evaluation(experiment::Job& job, const Classifier& classifier, const DatasetPtr& data,
                    int64_t batch_size) {
  for (const auto& [name, value] : scores_of({})) job.score_names.push_back(name);
  job.evaluate = [=](const std::function<bool()>& interrupted) {
    const Evaluation result = evaluate(classifier, data, {batch_size, interrupted, true});
    std::vector<double> values;
    for (const auto& [name, value] : scores_of(result)) values.push_back(value);
    return result.samples == data->size() ? values : std::vector<double>();
  };
}

/// Each rank times for itself. Where they differ, bars stand between the ranks' picks.
std::string picks_of_all_ranks() {
  std::vector<std::string> all = tachy::detail::gather_texts(conv_picks());
  if (std::ranges::count(all, all.front()) == std::ssize(all)) all.resize(1);
  return fmt::format("{}", fmt::join(all, "|"));
}

std::string own_picks(const std::string& all) {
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

/// Trains the run that `settings` describe, from its start or from `saved`. All is checked before any file is
/// touched, and what is quick to check before the data is read.
experiment::Summary run(const Settings& settings, const experiment::Launch& launch,
                        experiment::SavedRun* saved) {
  Plan plan;
  resolve(plan, settings);
  SharedOptions& shared = plan.shared;
  choose_eval_split(shared);
  // A run of format 1 may say test, and have been evaluated on val.
  if (saved != nullptr && shared.eval_split.starts_with("test"))
    shared.eval_split = detail::held_out_split(shared.folder(), shared.eval_split);
  const std::string choice =
      experiment::choose_device(plan.run, flops_per_step(plan.net.model, plan.training.batch_size));
  const ClassifierOptions options{plan.net.model,
                                  plan.net.dropout,
                                  parse_conv_algorithm(shared.conv_algo),
                                  parse_image_layout(shared.layout),
                                  static_cast<uint64_t>(plan.run.seed),
                                  experiment::prepare(plan.run)};
  set_conv_picks(own_picks(plan.net.conv_picks));
  require_memory(bytes_for(plan), "this run (a smaller batch size or image size takes less)");
  std::string split = reported_split(plan, saved == nullptr);
  if (saved == nullptr) require_unseen_by_weights(plan);

  const DatasetPtr test =
      split.empty() ? nullptr : load_dataset(shared.folder(), shared.eval_split, plan.pictures);
  const DatasetPtr data = load_dataset(shared.folder(), plan.net.train_split, plan.pictures);
  if (test && test->image_shape() != data->image_shape()) {
    refuse("the images of {} are {}, and those of {} are {}; give an --image-size", plan.net.train_split,
           to_string(data->image_shape()), shared.eval_split, to_string(test->image_shape()));
  }
  const Classifier classifier(data, options);
  if (saved == nullptr && !plan.net.weights.empty()) {
    check_weights(plan.net.weights, detail::architecture_of(classifier.state()));
    classifier.load_weights(plan.net.weights);
    classifier.set_preprocessing(plan.pictures);
  }
  int64_t copies = 0;
  if (test) {
    detail::label_map(classifier, *test);  // to refuse a class that training lacks now, and not at the end
    if (const int64_t count = detail::repeated_images(*data, *test); count > 0) {
      tachy::detail::warn_once(fmt::format(
          "{} of the {} images of {} are also training images, and for those the score is training accuracy",
          count, test->size(), shared.eval_split));
      // Public data sets have a few such copies, and their usual scores include them.
      if (100 * count > test->size()) copies = count;
    }
    if (copies > 0 && split == shared.eval_split) split += kOnTrainingData;
  }
  if (plan.training.augment && plan.training.flip == "auto")
    plan.training.flip = data->allows_flips() ? "horizontal" : "none";

  RunTrainer trainer(classifier, data, plan, copies);
  plan.run.steps = trainer.budget();
  experiment::Job job{.trainer = trainer, .options = plan.run, .config = plan.set.toml(), .note = choice};
  job.eval_split = split;
  job.latest_config = [&] {
    plan.net.conv_picks = picks_of_all_ranks();
    return plan.set.toml();
  };
  if (test)
    add_evaluation(job, classifier, test, std::min(plan.training.batch_size, EvalOptions().batch_size));
  const int64_t first_step = saved != nullptr ? saved->step() : 0;
  experiment::Summary summary =
      saved != nullptr ? std::move(*saved).resume(job, launch) : experiment::start_run(job, launch);
  print_trace(trainer, summary.steps - first_step);
  return summary;
}

/// The options of the run, under those given.
void resolve(EvalPlan& plan, const Settings& stored, const Settings& given) {
  plan.pictures = detail::preprocessing_in(stored);
  adopt(plan.set, stored, {"data", "eval_split", "precision"});
  std::string& split = plan.shared.eval_split;
  if (split == "none") split = "auto";
  plan.set.set(given);
  choose_eval_split(plan.shared);
  if (!given.contains("eval_split")) split = detail::held_out_split(plan.shared.folder(), split);
}

/// How many samples of the split the model was trained on. If the run's data has moved, the given data is
/// taken to be it.
int64_t training_samples(const EvalPlan& plan, const Settings& stored) {
  std::error_code error;
  const bool is_in_place = stored.contains("data") && fs::is_directory(stored.at("data"), error);
  const std::string& data = is_in_place ? stored.at("data") : plan.shared.data;
  if (stored.contains("eval_copies") && stored.contains("data") &&
      stored.at("eval_split") == plan.shared.eval_split &&
      fs::equivalent(tachy::detail::expand_home(data), tachy::detail::expand_home(plan.shared.data), error))
    return std::stoll(stored.at("eval_copies"));
  return samples_in_training(plan.shared, data, stored);
}

}  // namespace

experiment::Summary train(const Settings& settings, const experiment::Launch& launch) {
  return run(settings, launch, nullptr);
}

experiment::Summary resume(const experiment::Launch& launch, const Settings& changes) {
  experiment::SavedRun saved(launch.folder);
  Settings settings = saved.settings();
  for (const auto& [name, value] : changes) {
    if (name != "threads" && name != "data" && name != "device" && name != "precision") {
      refuse(
          "a resumed vision run can change its threads, device and precision and where its data lies, but "
          "not '{}'; to train on, "
          "start a new run with --weights",
          name);
    }
    settings[name] = value;
  }
  return run(settings, launch, &saved);
}

double memory_needed(const Settings& settings) {
  Plan plan;
  resolve(plan, settings);
  choose_eval_split(plan.shared);
  return bytes_for(plan);
}

experiment::Runner runner() {
  const auto check = [](Settings& settings) {
    if (settings.contains("steps"))
      refuse("a vision run's budget is its epochs or max_steps, and cannot change");
    Plan plan;
    resolve(plan, settings);
    settings["data"] = plan.shared.folder();
    if (!plan.net.weights.empty()) settings["weights"] = plan.net.weights;
    return experiment::detail::wants_gpu(plan.run, flops_per_step(plan.net.model, plan.training.batch_size));
  };
  const auto bytes = [](const Settings& settings) {
    try {
      return memory_needed(settings);
    } catch (const InputError&) {
      return 0.0;  // the run will say what is wrong with its data, and the others go on
    }
  };
  return {"vision", check, train, resume, bytes};
}

experiment::Scores evaluate_model(const fs::path& path, const Settings& settings) {
  EvalPlan plan;
  SharedOptions& shared = plan.shared;
  const Settings stored = run_settings_of(path);
  resolve(plan, stored, settings);
  const bool is_free = plan.run.device == "auto";
  experiment::choose_device(plan.run, flops_per_step(detail::architecture_in(path).model, plan.batch_size));
  if (is_free && plan.run.device != "cpu" && this_rank() == 0)
    std::fputs(fmt::format("device: {}\n", plan.run.device).c_str(), stderr);
  if (plan.run.precision == "tf32" && plan.run.device == "cpu" && !settings.contains("precision")) {
    tachy::detail::warn_once("the run's precision, tf32, needs a GPU, so it is evaluated in fp32");
    plan.run.precision = "fp32";
  }
  const Classifier classifier =
      Classifier::load(path, {.conv_algorithm = parse_conv_algorithm(shared.conv_algo),
                              .layout = parse_image_layout(shared.layout),
                              .device = experiment::prepare(plan.run)});
  classifier.set_preprocessing(plan.pictures);
  const DatasetPtr data = load_dataset(shared.folder(), shared.eval_split, plan.pictures);
  const int64_t classes = detail::architecture_of(classifier.state()).classes;
  if (classes != data->classes() && (classifier.class_names().empty() || data->class_names().empty()))
    refuse("the model has {} classes, and {} has {}", classes, shared.data, data->classes());
  const int64_t trained = training_samples(plan, stored);
  experiment::detail::warn_if_unfinished(stored);
  experiment::Scores scores = scores_of(evaluate(classifier, data, {plan.batch_size, {}, true}));
  if (trained > 0) scores.emplace_back("training_samples", trained);
  return scores;
}

std::string evaluated_split(const fs::path& path, const Settings& settings) {
  EvalPlan plan;
  resolve(plan, run_settings_of(path), settings);
  return plan.shared.eval_split;
}

std::vector<experiment::OptionHelp> train_options() { return Plan().set.help(); }

std::vector<experiment::OptionHelp> eval_options() { return EvalPlan().set.help(); }

}  // namespace tachy::vision
