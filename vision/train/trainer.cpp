#include <chrono>
#include <cmath>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/run/state.h>
#include <tachy/nn/losses.h>
#include <tachy/vision/data/reading.h>
#include <tachy/vision/train/fit.h>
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
  // The paper's, which has them at epochs 60, 120 and 160 of 200.
  const auto at = [&](int64_t tenths) { return (steps * tenths + 9) / 10; };
  return nn::step_schedule(options.learning_rate, {at(3), at(6), at(8)}, 0.2);
}

std::optional<bool> flip_of(const TrainerOptions& options) {
  if (tachy::detail::index_of_name("flip", options.flip, {"auto", "horizontal", "none"}) == 0)
    return std::nullopt;
  return options.flip == "horizontal";
}

/// What a checkpoint must have been made with.
struct Recipe {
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
      sgd_(classifier_.network().parameters(),
           {options.learning_rate, options.momentum, options.momentum > 0, options.weight_decay}),
      update_([this](const Tensor& images, const Tensor& labels) { return update(images, labels); },
              compile_options),
      timed_(compile_options.profile) {
  label_map_ = detail::label_map(classifier_, *data);
  record_options(Recipe{options, std::to_string(seed)});
  if (options.sync_batch_norm) classifier_.network().synchronize_batch_norm();
  tachy::detail::require_same_on_ranks(
      "the training", fmt::format("seed {}\nbatch size {}\ndata with the fingerprint {}", seed,
                                  options.batch_size, fingerprint_));
  copy_from_first_rank(classifier_.state());
  if (options.batch_size < rank_count())
    tachy::detail::warn_once("a batch has fewer images than there are ranks, so each works on all of it");
}

Tensor Trainer::update(const Tensor& images, const Tensor& data_labels) {
  const auto [logits, labels] =
      detail::logits_and_labels(classifier_, {images, data_labels}, *data_, label_map_);
  const Tensor loss = nn::cross_entropy(logits, labels, options_.label_smoothing);
  sgd_.step(mean_over_ranks(grad(loss, sgd_.parameters())));
  return agreed(stack({loss, mean((argmax(logits) == labels).to(loss.dtype()))}));
}

// In float64, so that what all ranks hold already stays to the bit.
Tensor Trainer::agreed(const Tensor& figures) const {
  if (rank_count() == 1) return figures;
  const NamedTensors parameters = classifier_.network().named_parameters();
  std::vector<Tensor> buffers;
  std::vector<Tensor> values;
  for (const auto& [name, tensor] : classifier_.network().state()) {
    if (parameters.contains(name) || !is_floating(tensor.dtype())) continue;
    buffers.push_back(tensor);
    values.push_back(tensor.to(DType::float64));
  }
  values.push_back(figures.to(DType::float64));
  const std::vector<Tensor> means = mean_over_ranks(values);
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].assign(means[i].to(buffers[i].dtype()));
  return means.back().to(figures.dtype());
}

void Trainer::step() {
  const auto start = std::chrono::steady_clock::now();
  const auto [images, labels] = loader_.batch(steps_);
  data_seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  // A network that is in training mode already may have layers that were frozen on purpose.
  std::optional<nn::InMode> mode;
  if (!classifier_.network().training()) mode.emplace(classifier_.network(), true);
  sgd_.set_learning_rate(schedule_(steps_));
  const Shard shard(loader_.batch_size(steps_));
  Tensor figures;
  try {
    figures = update_(images, labels);
  } catch (const InputError& error) {
    if (std::string_view(error.what()).starts_with("not enough memory"))
      refuse("{}; try a smaller batch size", error.what());
    if (labels.numel() > 1 || options_.batch_size == 1) throw;
    if (shard.total() > 1)
      refuse("{}; a rank's share is one image, so try {}", error.what(),
             tachy::detail::option_name("sync_batch_norm", "true"));
    refuse("{}; the epoch's last batch holds one image, so choose another batch size", error.what());
  }
  ++steps_;
  if (timed_ && shard.total() == std::min(options_.batch_size, data_->size())) profile_ = update_.profile();
  metrics_.when_ready(figures, [this, step = steps_](std::span<const float> values) {
    const float loss = values[0];
    if (!std::isfinite(loss))
      tachy::detail::fail("step {}: the loss is {}; try a lower learning rate", step,
                          std::isnan(loss) ? "NaN" : "infinite");
    metrics_.add("loss", loss);
    metrics_.add("accuracy", values[1]);
    metrics_.add("learning_rate", schedule_(step - 1));
  });
}

NamedTensors Trainer::state() const {
  NamedTensors state = with_prefix("model.", classifier_.state());
  state.merge(with_prefix("sgd.", sgd_.state()));
  state.insert({{"data", experiment::detail::integer_tensor(fingerprint_)},
                {"flip", experiment::detail::integer_tensor(flips() ? 1 : 0)},
                {"metrics", metrics_.state()}});
  return state;
}

void Trainer::load_state(const NamedTensors& state) {
  if (state.contains("data") && state.at("data").item<int64_t>() != fingerprint_)
    refuse("the training data is not what it was when the checkpoint was saved; give the original");
  metrics_.discard();
  const NamedTensors own = this->state();
  NamedTensors stored = state;
  stored.insert({"flip", experiment::detail::integer_tensor(1)});  // a checkpoint of format 1 always flipped
  check_assignable(own, stored);
  const int64_t steps = experiment::detail::count_in(stored, "sgd.steps");
  assign_all(own, stored);
  if (options_.flip == "auto") loader_.set_flips(stored.at("flip").item<int64_t>() != 0);
  metrics_.load_state(own.at("metrics"));
  steps_ = steps;
}

}  // namespace tachy::vision
