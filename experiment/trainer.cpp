#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/experiment/detail/formats.h>
#include <tachy/experiment/trainer.h>

namespace tachy::experiment {

using tachy::detail::refuse;

namespace {

TensorFile if_finite(TensorFile file, int64_t step) {
  if (const std::string name = detail::first_not_finite(file.tensors); !name.empty()) {
    tachy::detail::fail("step {}: '{}' holds NaN or infinity, so it is not saved; try a lower learning rate",
                        step, name);
  }
  return file;
}

}  // namespace

Metrics::Metrics(std::vector<std::string> names) : names_(std::move(names)), totals_(2 * names_.size()) {}

void Metrics::add(std::string_view name, double value) {
  const size_t index = tachy::detail::index_of_name("metric", name, names_);
  totals_[2 * index] += value;
  totals_[2 * index + 1] += 1;
}

std::vector<std::optional<double>> Metrics::take() {
  std::vector<std::optional<double>> means(names_.size());
  for (size_t i = 0; i < means.size(); ++i) {
    if (totals_[2 * i + 1] > 0) means[i] = totals_[2 * i] / totals_[2 * i + 1];
  }
  std::ranges::fill(totals_, 0);
  return means;
}

Tensor Metrics::state() const { return Tensor::from(totals_); }

void Metrics::load_state(const Tensor& state) { state.copy_to(totals_); }

void Trainer::learn(int64_t count, const std::function<bool()>& callback) {
  if (count < 0) refuse("learn: the number of steps must be at least 0, not {}", count);
  for (const int64_t first = steps(); steps() - first < count;) {
    step();
    if (callback && !callback()) return;
  }
}

void Trainer::save_checkpoint(const std::filesystem::path& path, Settings metadata) const {
  metadata["options"] = options_toml_;
  detail::write_checkpoint(path, if_finite({state(), std::move(metadata)}, steps()));
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
  TensorFile file = detail::read_checkpoint(path);
  try {
    const Settings own = parse_config(options_toml_, "options");
    for (const auto& [name, value] : parse_config(file.metadata["options"], "options")) {
      if (own.contains(name) && own.at(name) != value)
        refuse("{} was {}, and is now {}", name, value, own.at(name));
    }
    load_state(file.tensors);
  } catch (const InputError& error) {
    refuse("{} was saved with other options: {}", path.string(), error.what());
  }
}

void Trainer::save_model(const std::filesystem::path& path, Settings metadata) const {
  TensorFile file = if_finite(model(), steps());
  file.metadata.merge(metadata);
  detail::write_model(path, std::move(file));
}

}  // namespace tachy::experiment
