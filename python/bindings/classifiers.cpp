#include <algorithm>
#include <variant>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/run_store.h>
#include <tachy/vision/data/access.h>
#include <tachy/vision/export_c.h>
#include <tachy/vision/onnx.h>
#include <tachy/vision/train/options.h>
#include <tachy/vision/train/scores.h>

#include "arrays.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using detail::refuse;
using experiment::Settings;
using Images = std::variant<InputArray<uint8_t>, InputArray<float>>;
using Labelled = std::pair<Images, InputArray<int64_t>>;

/// The batch size for prediction and evaluation, which is smaller for large images.
int64_t inference_batch_size(const Shape& image_shape) {
  return std::clamp<int64_t>((1 << 25) / std::max<int64_t>(image_shape.numel(), 1), 1, 128);
}

/// Sets this thread's precision, and restores it on destruction. Other classifiers and agents share the
/// thread, and one of them may be in the middle of training.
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

/// The options of training on arrays.
struct ArrayConfig : vision::detail::TrainingConfig {
  ArrayConfig() {
    set.add("classes", classes, experiment::Range::at_least(0),
            "Number of classes; 0 for the largest label plus one");
    declare_common();
  }
  explicit ArrayConfig(const Settings& settings) : ArrayConfig() {
    apply(settings);
    experiment::choose_device(run, flops_per_step());
  }

  int64_t classes = 0;
};

Tensor tensor_of(const Images& images) {
  return std::visit([](const auto& array) { return to_tensor(array); }, images);
}

void check_signals() {
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

class Classifier {
 public:
  Classifier(const Settings& settings, const std::optional<Path>& weights) {
    const ArrayConfig config(settings);
    precision_ = parse_precision(config.run.precision);
    const ScopedPrecision scope(precision_);
    const vision::ClassifierOptions options = config.prepare();
    if (weights) set_network(vision::Classifier::load(*weights, options));
  }

  /// Returns the scores of the latest evaluation; without a run folder, none unless it was at the last step.
  experiment::Scores fit(Settings settings, const Labelled& given, const std::optional<Labelled>& eval_data,
                         const nb::callable& on_start, nb::handle session) {
    const ExclusiveUse use(holder);
    use.require_outermost("fit()");
    // With device="auto", an existing network stays on its device, even if another GPU is now freer.
    if (classifier_ && settings.emplace("device", "auto").first->second == "auto")
      settings["device"] = to_string(classifier_->device());
    ArrayConfig config(settings);
    const bool resumes = nb::cast<bool>(session.attr("resumes"));
    const Path folder = resumes ? nb::cast<Path>(session.attr("folder")) : Path();
    const ScopedPrecision scope(parse_precision(config.run.precision));
    std::optional<vision::Trainer> trainer;
    vision::DatasetPtr test;
    {
      const EngineCall call;
      const vision::DatasetPtr data = dataset_of(given, classifier_ ? classes() : config.classes);
      if (eval_data) test = dataset_of(*eval_data, data->classes());
      if (test && test->image_shape() != data->image_shape())
        refuse("the images to train on are {}, and those to evaluate on {}", to_string(data->image_shape()),
               to_string(test->image_shape()));
      require_memory(config.training_bytes(image_shape_for(*data), data->classes(), data->size()),
                     "this training (a smaller batch size or network takes less)");
      training_samples_ = test ? vision::detail::count_duplicates(*data, *test) : 0;
      if (!classifier_) set_network(vision::Classifier(data, config.prepare()));
      trainer.emplace(*classifier_, data, config.training, config.run.seed);
      if (resumes)
        trainer->load_checkpoint(experiment::detail::folder_to_resume(folder) /
                                 experiment::detail::kCheckpointFile);
    }
    if (config.training.augment) config.training.flip = trainer->flips() ? "horizontal" : "none";
    experiment::Job job{.trainer = *trainer, .options = config.run, .config = config.set.toml()};
    job.options.steps = trainer->budget();
    if (test) {
      vision::detail::add_evaluation(job, *classifier_, test, inference_batch_size(test->image_shape()));
      job.eval_split = training_samples_ > 0 ? "eval_data (training data)" : "eval_data";
    }
    trainer_ = &*trainer;
    const std::unique_ptr<Classifier, void (*)(Classifier*)> on_exit(
        this, [](Classifier* self) { self->steps_ = std::exchange(self->trainer_, nullptr)->steps(); });
    on_start(trainer->steps(), trainer->budget());
    const experiment::Summary summary = run_session(job, session);
    metrics_ = trainer->metrics().latest();
    return !summary.folder.empty() || summary.eval_step == trainer->steps() ? summary.eval
                                                                            : experiment::Scores();
  }

  nb::object logits(const Images& given) {
    Tensor all;
    {
      const EngineCall call;
      const Tensor images = tensor_of(given);
      const nn::InMode mode(trained().network(), false);
      std::vector<Tensor> parts{zeros({0, classes()})};
      const ScopedPrecision scope(precision());
      const int64_t count = inference_batch_size({images.size(1), images.size(2), images.size(3)});
      for (int64_t first = 0; first < images.size(0); first += count) {
        // Resized outside compile(), so that images of any size share one compiled program.
        const Tensor pixels =
            trained().preprocess(slice(images, 0, first, first + count).to(trained().device()));
        parts.push_back((*forward_)(pixels).to(Device()));
        check_signals();
      }
      all = concatenate(parts);
    }
    return to_array(all.to(DType::float32));
  }

  experiment::Scores evaluate(const Labelled& given) {
    const auto interrupted = [] {
      check_signals();
      return false;
    };
    const ScopedPrecision scope(precision());
    const vision::DatasetPtr data = dataset_of(given, classes());
    return vision::detail::scores_of(
        vision::evaluate(trained(), data, {inference_batch_size(data->image_shape()), interrupted}));
  }

  void save(const Path& path) { experiment::detail::write_model(path, trained().model()); }

  void export_c(const Path& path, std::optional<std::pair<int64_t, int64_t>> size) {
    vision::export_c(trained(), path, size ? std::optional(Size2(size->first, size->second)) : std::nullopt);
  }
  void export_onnx(const Path& path) { vision::export_onnx(trained(), path); }

  std::map<std::string, double> metrics() {
    return trainer_ != nullptr ? trainer_->metrics().latest() : metrics_;
  }

  int64_t steps() { return trainer_ != nullptr ? trainer_->steps() : steps_; }

  /// What a pickle needs beyond the model file: the step count, the metrics and dropout's generator states.
  using Progress =
      std::tuple<int64_t, std::map<std::string, double>, std::map<std::string, std::vector<int64_t>>>;

  Progress progress() {
    std::map<std::string, std::vector<int64_t>> generators;
    for (const auto& [name, tensor] : trained().state()) {
      if (name.ends_with(".rng")) generators[name] = tensor.to_vector<int64_t>();
    }
    return {steps(), metrics(), generators};
  }

  void set_progress(const Progress& progress) {
    steps_ = std::get<0>(progress);
    metrics_ = std::get<1>(progress);
    const NamedTensors state = trained().state();
    for (const auto& [name, values] : std::get<2>(progress)) state.at(name).copy_from(values);
  }

  /// How many images of the latest fit()'s eval_data are among its training images.
  int64_t training_samples() const { return training_samples_; }

  std::string model() const { return trained().architecture().model; }

  /// The number of input channels; 0 before the network is built.
  int64_t channels() const { return classifier_ ? classifier_->channels() : 0; }

  ExclusiveUse::Holder holder;

 private:
  static vision::DatasetPtr dataset_of(const Labelled& given, int64_t classes) {
    return vision::tensor_dataset(tensor_of(given.first), to_tensor(given.second), classes);
  }

  Shape image_shape_for(const vision::Dataset& data) const {
    const int64_t side = classifier_ ? classifier_->preprocessing().image_size : 0;
    return side > 0 ? Shape(channels(), side, side) : data.image_shape();
  }

  /// The precision for inference. Inside a callback, that is the precision of the running fit().
  Precision precision() const { return trainer_ != nullptr ? current_precision() : precision_; }

  void set_network(const vision::Classifier& classifier) {
    classifier_ = classifier;
    forward_.emplace([classifier](const Tensor& images) { return classifier(images); });
  }

  const vision::Classifier& trained() const {
    if (!classifier_) refuse("this classifier has no weights yet; call fit() first");
    return *classifier_;
  }

  int64_t classes() const { return trained().architecture().num_classes; }

  std::optional<vision::Classifier> classifier_;
  std::optional<Compiled<Tensor(Tensor)>> forward_;
  /// Null unless fit() is running.
  vision::Trainer* trainer_ = nullptr;
  Precision precision_;
  int64_t steps_ = 0;
  int64_t training_samples_ = 0;
  std::map<std::string, double> metrics_;
};

}  // namespace

void bind_classifiers(nb::module_& module) {
  using Unlocked = nb::call_guard<EngineCall>;
  module.def("classifier_options", [](const Settings& settings) {
    ArrayConfig config;
    config.set.set(settings);
    return config.set.help();
  });
  module.def("run_settings", experiment::detail::stored_settings, "folder"_a, Unlocked());
  nb::class_<Classifier>(module, "Classifier")
      .def(nb::init<const Settings&, const std::optional<Path>&>(), "settings"_a, "weights"_a.none())
      .def("fit", &Classifier::fit, "settings"_a, "data"_a, "eval_data"_a.none(), "on_start"_a, "session"_a)
      .def("logits", exclusive(&Classifier::logits), "images"_a)
      .def("evaluate", exclusive(&Classifier::evaluate), "data"_a, Unlocked())
      .def("save", exclusive(&Classifier::save), "path"_a, Unlocked())
      .def("export_c", exclusive(&Classifier::export_c), "path"_a, "image_size"_a.none(), Unlocked())
      .def("export_onnx", exclusive(&Classifier::export_onnx), "path"_a, Unlocked())
      .def("metrics", exclusive(&Classifier::metrics))
      .def("steps", exclusive(&Classifier::steps))
      .def("progress", exclusive(&Classifier::progress))
      .def("set_progress", &Classifier::set_progress, "progress"_a)
      .def("training_samples", &Classifier::training_samples)
      .def("model", &Classifier::model)
      .def("channels", &Classifier::channels);
}

}  // namespace tachy::python
