#include <algorithm>
#include <variant>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>
#include <tachy/experiment/run/destination.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/hosted_run.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/data/reading.h>
#include <tachy/vision/evaluate.h>
#include <tachy/vision/models/models.h>
#include <tachy/vision/onnx.h>
#include <tachy/vision/trainer.h>

#include "common.h"
// Only after nanobind.h:
#include <nanobind/stl/variant.h>

namespace tachy::python {
namespace {

using namespace nb::literals;
using detail::refuse;
using experiment::Settings;
using Images = std::variant<Given<uint8_t>, Given<float>>;
using Labelled = std::pair<Images, Given<int64_t>>;

/// How many images of that shape are predicted at once: fewer if they are large.
int64_t images_at_once(const Shape& image_shape) {
  return std::clamp<int64_t>((1 << 25) / std::max<int64_t>(image_shape.numel(), 1), 1, 128);
}

/// Gives this thread a classifier's precision for a while, and then the one that it had. Other objects share
/// the thread, and one of them may be in the middle of training.
class ScopedPrecision {
 public:
  explicit ScopedPrecision(Precision precision) { set_precision(precision); }
  ~ScopedPrecision() {
    set_precision(precision_);
    set_deterministic(is_deterministic_);
  }
  ScopedPrecision(const ScopedPrecision&) = delete;
  ScopedPrecision& operator=(const ScopedPrecision&) = delete;

 private:
  Precision precision_ = current_precision();
  bool is_deterministic_ = is_deterministic();
};

// clang-format off
#define TACHY_ARRAY_OPTIONS(X) \
  X(std::string, model, "wrn-16-4", any(), "wrn-DEPTH-WIDTH, or mlp") \
  X(int64_t, classes, 0, at_least(0), "0 for one more than the greatest label") \
  X(double, dropout, 0, from(0, 0.9999), "The probability of dropping a hidden value") \
  X(std::string, conv_algo, "auto", any(), "auto, or wherever it fits winograd, direct or gemm") \
  X(std::string, layout, "auto", any(), "How images lie between layers: auto, nchw or nhwc")
// clang-format on

struct ArrayOptions {
  TACHY_OPTIONS(TACHY_ARRAY_OPTIONS)
};

/// Every option of training on arrays.
struct Plan {
  explicit Plan(const Settings& settings) {
    net.declare(set);
    training.declare(set);
    run.declare(set);
    set.remove("steps");
    set.set(settings);
    if (training.max_steps > 0 && !settings.contains("epochs")) training.epochs = 0;
    experiment::choose_device(run, net.model == "mlp" ? 0 : std::numeric_limits<double>::infinity());
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  vision::ClassifierOptions classifier() const {
    return {net.model,
            net.dropout,
            parse_conv_algorithm(net.conv_algo),
            parse_image_layout(net.layout),
            static_cast<uint64_t>(run.seed),
            experiment::prepare(run)};
  }

  ArrayOptions net;
  vision::TrainerOptions training;
  experiment::RunOptions run{.checkpoint_every = 500, .log_every = 50};
  experiment::OptionSet set;
};

Tensor tensor_of(const Images& images) {
  return std::visit([](const auto& array) { return to_tensor(array); }, images);
}

std::vector<double> values_of(const vision::Evaluation& result) {
  return {result.accuracy, result.loss, static_cast<double>(result.samples)};
}

void check_signals() {
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

class Classifier {
 public:
  Classifier(const Settings& settings, const std::optional<Path>& weights) {
    const Plan plan(settings);
    precision_ = parse_precision(plan.run.precision);
    const ScopedPrecision scope(precision_);
    const vision::ClassifierOptions options = plan.classifier();
    if (weights) adopt(vision::Classifier::load(*weights, options));
  }

  experiment::Scores fit(const Settings& settings, const Labelled& given,
                         const std::optional<Labelled>& held_out, const nb::callable& announce,
                         const Session& session) {
    const ExclusiveUse use(holder_);
    use.require_outermost("fit()");
    // A network stays where auto first put it, though the GPUs' free memory has changed since.
    Settings placed = settings;
    if (std::string& device = placed.emplace("device", "auto").first->second; classifier_ && device == "auto")
      device = to_string(classifier_->device());
    Plan plan(placed);
    const ScopedPrecision scope(parse_precision(plan.run.precision));
    std::optional<vision::Trainer> trainer;
    vision::DatasetPtr test;
    {
      const EngineCall call;
      const vision::DatasetPtr data = dataset_of(given, classifier_ ? classes() : plan.net.classes);
      if (held_out) test = dataset_of(*held_out, data->classes());
      if (test && test->image_shape() != data->image_shape())
        refuse("the images to train on are {}, and those to evaluate on {}", to_string(data->image_shape()),
               to_string(test->image_shape()));
      require_training_memory(plan, *data);
      training_samples_ = test ? vision::detail::repeated_images(*data, *test) : 0;
      if (!classifier_) adopt(vision::Classifier(data, plan.classifier()));
      trainer.emplace(*classifier_, data, plan.training, plan.run.seed);
      if (session.goes_on)
        trainer->load_checkpoint(experiment::detail::folder_to_resume(*session.folder) /
                                 experiment::detail::kCheckpointFile);
    }
    if (plan.training.augment) plan.training.flip = trainer->flips() ? "horizontal" : "none";
    experiment::Job job{.trainer = *trainer, .options = plan.run, .config = plan.set.toml()};
    job.options.steps = trainer->budget();
    if (test) {
      job.score_names = {"accuracy", "loss", "samples"};
      job.eval_split = training_samples_ > 0 ? "eval_data (training data)" : "eval_data";
      job.evaluate = [&](const std::function<bool()>& interrupted) {
        const vision::Evaluation result =
            vision::evaluate(*classifier_, test, {images_at_once(test->image_shape()), interrupted});
        return result.samples == test->size() ? values_of(result) : std::vector<double>();
      };
    }
    trainer_ = &*trainer;
    const std::unique_ptr<Classifier, void (*)(Classifier*)> on_exit(
        this, [](Classifier* self) { self->steps_ = std::exchange(self->trainer_, nullptr)->steps(); });
    announce(trainer->steps(), trainer->budget());
    experiment::Scores scores = drive(job, session);
    metrics_ = trainer->metrics().latest();
    return scores;
  }

  Floats logits(const Images& given) {
    const ExclusiveUse use(holder_);
    Tensor all;
    {
      const EngineCall call;
      const Tensor images = tensor_of(given);
      const nn::InMode mode(trained().network(), false);
      std::vector<Tensor> parts{zeros({0, classes()})};
      const ScopedPrecision scope(precision());
      const int64_t count = images_at_once({images.size(1), images.size(2), images.size(3)});
      for (int64_t first = 0; first < images.size(0); first += count) {
        // Scaled beforehand, so that images of any size share one compiled program.
        const Tensor pixels =
            trained().preprocess(slice(images, 0, first, first + count).to(trained().device()));
        parts.push_back((*forward_)(pixels).to(Device()));
        check_signals();
      }
      all = concatenate(parts);
    }
    return to_numpy(all);
  }

  std::vector<double> evaluate(const Labelled& given) {
    const ExclusiveUse use(holder_);
    const auto interrupted = [] {
      check_signals();
      return false;
    };
    const ScopedPrecision scope(precision());
    const vision::DatasetPtr data = dataset_of(given, classes());
    return values_of(vision::evaluate(trained(), data, {images_at_once(data->image_shape()), interrupted}));
  }

  void save(const Path& path) {
    const ExclusiveUse use(holder_);
    TensorFile file = trained().model();
    if (const std::string name = experiment::detail::first_not_finite(file.tensors); !name.empty())
      detail::fail("'{}' holds NaN or infinity, so it is not saved", name);
    experiment::detail::write_model(path, std::move(file));
  }

  void export_onnx(const Path& path) {
    const ExclusiveUse use(holder_);
    vision::export_onnx(trained(), path);
  }

  std::map<std::string, double> metrics() {
    const ExclusiveUse use(holder_);
    return trainer_ != nullptr ? trainer_->metrics().latest() : metrics_;
  }

  int64_t steps() {
    const ExclusiveUse use(holder_);
    return trainer_ != nullptr ? trainer_->steps() : steps_;
  }

  /// What a copy needs beyond the model file: the steps, the metrics and the random streams of dropout.
  using Progress =
      std::tuple<int64_t, std::map<std::string, double>, std::map<std::string, std::vector<int64_t>>>;

  Progress progress() {
    const ExclusiveUse use(holder_);
    std::map<std::string, std::vector<int64_t>> streams;
    for (const auto& [name, tensor] : trained().state()) {
      if (name.ends_with(".rng")) streams[name] = tensor.to_vector<int64_t>();
    }
    return {steps(), metrics(), streams};
  }

  void set_progress(const Progress& progress) {
    steps_ = std::get<0>(progress);
    metrics_ = std::get<1>(progress);
    const NamedTensors state = trained().state();
    for (const auto& [name, values] : std::get<2>(progress)) state.at(name).copy_from(values);
  }

  /// How many images of the latest fit()'s eval_data are among its training images.
  int64_t training_samples() const { return training_samples_; }

  std::string model() const { return vision::detail::architecture_of(trained().state()).model; }

  /// 0 until it has a network.
  int64_t channels() const { return classifier_ ? classifier_->channels() : 0; }

 private:
  static vision::DatasetPtr dataset_of(const Labelled& given, int64_t classes) {
    return vision::tensor_dataset(tensor_of(given.first), to_tensor(given.second), classes);
  }

  void require_training_memory(const Plan& plan, const vision::Dataset& data) const {
    const auto [weights, activations] =
        vision::detail::training_memory(plan.net.model, image_shape_for(data), data.classes(),
                                        std::min(plan.training.batch_size, data.size()));
    require_memory(weights + (plan.run.device == "cpu" ? activations : 0),
                   "this training (a smaller batch size or network takes less)");
  }

  Shape image_shape_for(const vision::Dataset& data) const {
    const int64_t side = classifier_ ? classifier_->preprocessing().image_size : 0;
    return side > 0 ? Shape(channels(), side, side) : data.image_shape();
  }

  /// In a callback it is that of the fit().
  Precision precision() const { return trainer_ != nullptr ? current_precision() : precision_; }

  void adopt(const vision::Classifier& classifier) {
    classifier_ = classifier;
    forward_.emplace([classifier](const Tensor& images) { return classifier(images); });
  }

  const vision::Classifier& trained() const {
    if (!classifier_) refuse("this classifier has no weights yet; call fit() first");
    return *classifier_;
  }

  int64_t classes() const { return trained().network().parameters().back().numel(); }

  std::optional<vision::Classifier> classifier_;
  std::optional<Compiled<Tensor(Tensor)>> forward_;
  /// While fit() runs.
  vision::Trainer* trainer_ = nullptr;
  Precision precision_;
  int64_t steps_ = 0;
  int64_t training_samples_ = 0;
  std::map<std::string, double> metrics_;
  ExclusiveUse::Holder holder_;
};

}  // namespace

void bind_classifiers(nb::module_& module) {
  using Unlocked = nb::call_guard<EngineCall>;
  module.def("classifier_options", [] {
    std::vector<std::tuple<std::string, std::string, std::string, std::string>> rows;
    Plan plan(Settings{{"device", "cpu"}});
    plan.run.device = experiment::RunOptions().device;
    for (const auto& [name, help, form, value] : plan.set.help()) rows.emplace_back(name, form, value, help);
    return rows;
  });
  module.def("run_settings", experiment::detail::stored_settings, "folder"_a, Unlocked());
  nb::class_<Classifier>(module, "Classifier")
      .def(nb::init<const Settings&, const std::optional<Path>&>(), "settings"_a, "weights"_a.none())
      .def("fit", &Classifier::fit, "settings"_a, "data"_a, "held_out"_a.none(), "announce"_a, "session"_a)
      .def("logits", &Classifier::logits, "images"_a)
      .def("evaluate", &Classifier::evaluate, "data"_a, Unlocked())
      .def("save", &Classifier::save, "path"_a, Unlocked())
      .def("export_onnx", &Classifier::export_onnx, "path"_a, Unlocked())
      .def("metrics", &Classifier::metrics)
      .def("steps", &Classifier::steps)
      .def("progress", &Classifier::progress)
      .def("set_progress", &Classifier::set_progress, "progress"_a)
      .def("training_samples", &Classifier::training_samples)
      .def("model", &Classifier::model)
      .def("channels", &Classifier::channels);
}

}  // namespace tachy::python
