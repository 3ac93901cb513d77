#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>

#include <tachy/core/conv_tuning.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/experiment/detail/device.h>
#include <tachy/experiment/detail/formats.h>
#include <tachy/experiment/detail/run_folder.h>
#include <tachy/vision/detail/models.h>
#include <tachy/vision/evaluate.h>
#include <tachy/vision/train.h>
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
  X(std::string, eval_split, "test", any(), "What to evaluate on, such as val or train[:5000]; or none") \
  X(int64_t, image_size, 0, from(0, 4096), "Scale and crop the images to squares of this side; 0 to keep them") \
  X(std::string, conv_algo, "auto", any(), "auto, tune, or wherever it fits winograd, direct or gemm; on a GPU also implicit_gemm, winograd_fused, winograd_nonfused or fft") \
  X(std::string, layout, "auto", any(), "How images lie between layers: auto, nchw or nhwc")
// clang-format on

struct ModelOptions {
  TACHY_OPTIONS(TACHY_MODEL_OPTIONS)
};

/// Those of both training and evaluation.
struct SharedOptions {
  TACHY_OPTIONS(TACHY_SHARED_OPTIONS)

  DatasetPtr load(const std::string& split) const {
    if (data.empty()) refuse("name the folder of a data set with --data");
    return load_dataset(data, split, image_size);
  }
};

/// Every option of a run.
struct Plan {
  Plan() {
    shared.declare(set);
    net.declare(set);
    training.declare(set);
    run.declare(set);
    set.remove("steps");  // it follows from the epochs
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  SharedOptions shared;
  ModelOptions net;
  TrainerOptions training;
  experiment::RunOptions run{.checkpoint_every = 500, .log_every = 50};
  OptionSet set;
};

struct EvalPlan {
  EvalPlan() {
    shared.declare(set);
    set.add("batch_size", batch_size, experiment::Range::at_least(1), "Images at a time");
    run.declare(set);
    for (const char* name : {"steps", "seed", "eval_every", "checkpoint_every", "log_every"})
      set.remove(name);
  }
  EvalPlan(const EvalPlan&) = delete;
  EvalPlan& operator=(const EvalPlan&) = delete;

  SharedOptions shared;
  int64_t batch_size = EvalOptions().batch_size;
  experiment::RunOptions run;
  OptionSet set;
};

/// A trainer whose model says how its images were scaled.
class RunTrainer final : public Trainer {
 public:
  RunTrainer(const Classifier& classifier, const DatasetPtr& data, const Plan& plan)
      : Trainer(classifier, data, plan.training, plan.run.seed, {.profile = plan.net.trace}),
        image_size_(plan.shared.image_size) {}

  TensorFile model() const override {
    TensorFile file = Trainer::model();
    file.metadata["image_size"] = std::to_string(image_size_);
    return file;
  }

 private:
  int64_t image_size_;
};

experiment::Scores scores_of(const Evaluation& result) {
  return {
      {"accuracy", result.accuracy}, {"loss", result.loss}, {"samples", static_cast<double>(result.samples)}};
}

Settings metadata_in(const fs::path& model) {
  return experiment::detail::read_weights(experiment::detail::model_path(model)).metadata;
}

void adopt_image_size(const OptionSet& set, const Settings& metadata) {
  if (metadata.contains("image_size")) set.set({{"image_size", metadata.at("image_size")}});
}

/// Fills in what depends on other options, so that the config repeats the run from any folder.
void resolve(Plan& plan, const Settings& given) {
  if (!plan.net.weights.empty()) {
    if (!given.contains("model")) plan.net.model = detail::architecture_in(plan.net.weights).model;
    if (!given.contains("image_size")) adopt_image_size(plan.set, metadata_in(plan.net.weights));
  }
  if (plan.net.model == "mlp" && !given.contains("augment")) plan.training.augment = false;
  if (plan.training.max_steps > 0 && !given.contains("epochs")) plan.training.epochs = 0;
  if (plan.shared.eval_split == "None") plan.shared.eval_split = "none";
  for (std::string* path : {&plan.shared.data, &plan.net.weights}) {
    if (!path->empty()) *path = fs::absolute(*path).string();
  }
  plan.set.check();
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
  plan.set.set(settings);
  resolve(plan, settings);
  const SharedOptions& shared = plan.shared;
  const std::string choice =
      experiment::choose_device(plan.run, flops_per_step(plan.net.model, plan.training.batch_size));
  const ClassifierOptions options{plan.net.model,
                                  plan.net.dropout,
                                  parse_conv_algorithm(shared.conv_algo),
                                  parse_image_layout(shared.layout),
                                  static_cast<uint64_t>(plan.run.seed),
                                  experiment::prepare(plan.run)};
  index_of_name("schedule", plan.training.schedule, {"cosine", "step"});
  set_conv_picks(own_picks(plan.net.conv_picks));

  const DatasetPtr test = shared.eval_split == "none" ? nullptr : shared.load(shared.eval_split);
  const DatasetPtr data = shared.load(plan.net.train_split);
  if (test && test->image_shape() != data->image_shape()) {
    refuse("the images of {} are {}, and those of {} are {}; give an --image-size", plan.net.train_split,
           to_string(data->image_shape()), shared.eval_split, to_string(test->image_shape()));
  }
  const Classifier classifier(data, options);
  if (saved == nullptr && !plan.net.weights.empty()) {
    check_weights(plan.net.weights, detail::architecture_of(classifier.state()));
    classifier.load_weights(plan.net.weights);
  }

  RunTrainer trainer(classifier, data, plan);
  plan.run.steps = trainer.budget();
  experiment::Job job{.trainer = trainer, .options = plan.run, .config = plan.set.toml(), .note = choice};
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

experiment::Runner runner() {
  const auto check = [](Settings& settings) {
    if (settings.contains("steps"))
      refuse("a vision run's budget is its epochs or max_steps, and cannot change");
    Plan plan;
    plan.set.set(settings);
    resolve(plan, settings);
    if (plan.shared.data.empty()) refuse("name the folder of a data set with --data");
    settings["data"] = plan.shared.data;
    if (!plan.net.weights.empty()) settings["weights"] = plan.net.weights;
    return experiment::detail::wants_gpu(plan.run, flops_per_step(plan.net.model, plan.training.batch_size));
  };
  return {"vision", check, train, resume};
}

experiment::Scores evaluate_model(const fs::path& path, const Settings& settings) {
  EvalPlan plan;
  SharedOptions& shared = plan.shared;
  const Settings stored = metadata_in(path);
  adopt_image_size(plan.set, stored);
  plan.set.set(settings);
  if (std::error_code error; shared.data.empty() && fs::exists(path / experiment::detail::kConfigFile, error))
    shared.data = experiment::read_config(path / experiment::detail::kConfigFile)["data"];
  const bool is_free = plan.run.device == "auto";
  experiment::choose_device(plan.run, flops_per_step(detail::architecture_in(path).model, plan.batch_size));
  if (is_free && plan.run.device != "cpu" && this_rank() == 0)
    std::fputs(fmt::format("device: {}\n", plan.run.device).c_str(), stderr);
  const Classifier classifier =
      Classifier::load(path, {.conv_algorithm = parse_conv_algorithm(shared.conv_algo),
                              .layout = parse_image_layout(shared.layout),
                              .device = experiment::prepare(plan.run)});
  const DatasetPtr data = shared.load(shared.eval_split);
  if (const int64_t classes = detail::architecture_of(classifier.state()).classes; classes != data->classes())
    refuse("the model has {} classes, and {} has {}", classes, shared.data, data->classes());
  experiment::detail::warn_if_unfinished(stored);
  return scores_of(evaluate(classifier, data, {plan.batch_size, {}, true}));
}

std::vector<experiment::OptionHelp> train_options() { return Plan().set.help(); }

std::vector<experiment::OptionHelp> eval_options() { return EvalPlan().set.help(); }

}  // namespace tachy::vision
