#include <chrono>
#include <cmath>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/error.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/state.h>
#include <tachy/nn/losses.h>
#include <tachy/vision/data/access.h>
#include <tachy/vision/train/scores.h>
#include <tachy/vision/trainer.h>

namespace tachy::vision {
namespace {

using tachy::detail::refuse;

int64_t budget_of(const TrainerOptions& options, const Loader& loader) {
  if (options.epochs == 0 && options.max_steps == 0) refuse("epochs or max_steps must be at least 1");
  if (options.epochs == 0) return options.max_steps;
  const int64_t steps = options.epochs * loader.batches_per_epoch();
  return options.max_steps > 0 ? std::min(steps, options.max_steps) : steps;
}

nn::Schedule schedule_of(const TrainerOptions& options, int64_t steps) {
  if (tachy::detail::index_of_name("schedule", options.schedule, {"cosine", "step"}) == 0)
    return nn::cosine_schedule(options.learning_rate, 0, steps);
  // The Wide ResNet paper lowers the rate at epochs 60, 120 and 160 of 200.
  const auto at = [&](int64_t tenths) { return (steps * tenths + 9) / 10; };
  return nn::step_schedule(options.learning_rate, {at(3), at(6), at(8)}, 0.2);
}

std::optional<bool> flip_of(const TrainerOptions& options) {
  if (tachy::detail::index_of_name("flip", options.flip, {"auto", "horizontal", "none"}) == 0)
    return std::nullopt;
  return options.flip == "horizontal";
}

/// The options that a checkpoint records, and that must be the same when it is loaded.
struct RecordedOptions {
  void declare(experiment::OptionSet& set) {
    options.declare(set);
    set.add("seed", seed, {}, "");
  }

  TrainerOptions options;
  std::string seed;
};

}  // namespace

Trainer::Trainer(Classifier classifier, const DatasetPtr& data, const TrainerOptions& options, uint64_t seed,
                 const CompileOptions& compile_options)
    : experiment::Trainer({"loss", "accuracy", "learning_rate"}),
      options_(experiment::checked(options)),
      classifier_(std::move(classifier)),
      data_(data),
      loader_(data, {options.batch_size, true, options.augment, seed, classifier_.device(), true,
                     flip_of(options)}),
      fingerprint_(detail::fingerprint(*data)),
      budget_(budget_of(options, loader_)),
      schedule_(schedule_of(options, budget_)),
      sgd_(add_optimizer(
          "sgd", nn::Sgd(classifier_.network().parameters(), {options.learning_rate, options.momentum,
                                                              options.momentum > 0, options.weight_decay}))),
      update_([this](const Tensor& images, const Tensor& labels) { return update(images, labels); },
              compile_options),
      profiling_(compile_options.profile) {
  label_map_ = detail::label_map(classifier_, *data);
  register_state();
  record_options(RecordedOptions{options, std::to_string(seed)});
  if (options.sync_batch_norm) classifier_.network().synchronize_batch_norm();
  tachy::detail::require_same_on_ranks(
      "the training", fmt::format("seed {}\nbatch size {}\ndata with the fingerprint {}", seed,
                                  options.batch_size, fingerprint_));
  copy_from_first_rank(classifier_.state());
  if (options.batch_size < rank_count())
    tachy::detail::warn_once(
        "a batch has fewer images than there are ranks, so every rank computes the whole batch");
}

void Trainer::register_state() {
  using experiment::Role;
  using experiment::detail::integer_tensor;
  for (const auto& [name, tensor] : classifier_.state()) {
    const bool is_input_statistic = name == "input_mean" || name == "input_std";
    add_tensor("model." + name,
               name.ends_with(".rng") ? Role::loop
               : is_input_statistic   ? Role::statistics
                                      : Role::weights,
               tensor);
  }
  add_counter("steps", steps_);
  const auto load_flip = [this](const Tensor& saved) {
    if (options_.flip == "auto") loader_.set_flips(saved.item<int64_t>() != 0);
  };
  add_value(
      "flip", Role::loop, [this] { return integer_tensor(flips() ? 1 : 0); }, load_flip);
  const auto check_data = [this](const NamedTensors& saved) {
    const auto read = std::bind_front(detail::read_sample, std::cref(*data_));
    if (!experiment::detail::is_same_data(saved, fingerprint_, data_->size(), data_->image_shape().numel(),
                                          read))
      refuse("the training data has changed since the checkpoint was saved; give the original");
  };
  add_hooks("data", Role::loop,
            {[this] {
               return NamedTensors{{"", integer_tensor(fingerprint_)}};
             },
             [](const NamedTensors&) {}, check_data});
}

Tensor Trainer::update(const Tensor& images, const Tensor& data_labels) {
  const auto [logits, labels] =
      detail::logits_and_labels(classifier_, {images, data_labels}, *data_, label_map_);
  const Tensor loss = nn::cross_entropy(logits, labels, options_.label_smoothing);
  sgd_.step(mean_over_ranks(grad(loss, sgd_.parameters())));
  return all_reduce(stack({loss, mean((argmax(logits) == labels).to(loss.dtype()))}));
}

// The mean is taken in float64, so that a value that is equal on all ranks stays exactly the same.
Tensor Trainer::all_reduce(const Tensor& step_metrics) const {
  if (rank_count() == 1) return step_metrics;
  const NamedTensors parameters = classifier_.network().named_parameters();
  std::vector<Tensor> buffers;
  std::vector<Tensor> values;
  for (const auto& [name, tensor] : classifier_.network().state()) {
    if (parameters.contains(name) || !is_floating(tensor.dtype())) continue;
    buffers.push_back(tensor);
    values.push_back(tensor.to(DType::float64));
  }
  values.push_back(step_metrics.to(DType::float64));
  const std::vector<Tensor> means = mean_over_ranks(values);
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].assign(means[i].to(buffers[i].dtype()));
  return means.back().to(step_metrics.dtype());
}

void Trainer::step() {
  const auto start = std::chrono::steady_clock::now();
  const auto [images, labels] = loader_.batch(steps_);
  data_seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  // Do not set training mode again if it is on: that would unfreeze layers that the user put in eval mode.
  std::optional<nn::InMode> mode;
  if (!classifier_.network().training()) mode.emplace(classifier_.network(), true);
  sgd_.set_learning_rate(schedule_(steps_));
  const Shard shard(loader_.batch_size(steps_));
  Tensor step_metrics;
  try {
    step_metrics = update_(images, labels);
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(fmt::format("{}; try a smaller batch size", error.what()));
  } catch (const InputError& error) {
    // Batch norm cannot train on one image whose feature maps have shrunk to 1x1.
    if (labels.numel() > 1 || options_.batch_size == 1) throw;
    if (shard.total() > 1)
      refuse("{}; a rank's shard is one image, so try {}", error.what(),
             tachy::detail::option_name("sync_batch_norm", "true"));
    refuse("{}; the epoch's last batch holds one image, so choose another batch size", error.what());
  }
  ++steps_;
  if (profiling_ && shard.total() == std::min(options_.batch_size, data_->size()))
    profile_ = update_.profile();
  metrics_.when_ready(step_metrics, [this, step = steps_](std::span<const float> values) {
    const float loss = values[0];
    if (!std::isfinite(loss))
      tachy::detail::fail("step {}: the loss is {}; try a lower learning rate", step,
                          std::isnan(loss) ? "NaN" : "infinite");
    metrics_.add("loss", loss);
    metrics_.add("accuracy", values[1]);
    metrics_.add("learning_rate", schedule_(step - 1));
  });
}

}  // namespace tachy::vision
