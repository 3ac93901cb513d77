#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/run/csv.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/state.h>
#include <tachy/experiment/run/summary.h>
#include <tachy/experiment/trainer.h>

namespace tachy::experiment {

using tachy::detail::refuse;

namespace {

const std::set<Role> kAllRoles{Role::weights,   Role::statistics, Role::auxiliary,
                               Role::optimizer, Role::experience, Role::loop};
constexpr std::array kRoleNames{"weights", "statistics", "auxiliary", "optimizer", "experience", "loop"};

constexpr const char* kRecordedNames = ".recorded";

/// The state of a part that is one tensor, whose whole name is the part's prefix.
NamedTensors unnamed(const Tensor& tensor) { return {{"", tensor}}; }

}  // namespace

Metrics::Metrics(std::vector<std::string> names) {
  for (std::string& name : names) declare(std::move(name));
}

void Metrics::declare(std::string name) {
  insert(declared_, std::move(name));
  ++declared_;
}

void Metrics::insert(size_t index, std::string name) {
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7F; };
  if (name.starts_with(' ') || name.ends_with(' ') || std::ranges::any_of(name, is_control) ||
      !tachy::detail::is_utf8(name)) {
    refuse("a metric's name must be one line of UTF-8 text with no space at either end, and '{}' is not",
           detail::printable(name));
  }
  if (name.empty() ||
      std::ranges::count(names_, name) + std::ranges::count(detail::kLeadingColumns, name) > 0)
    refuse("the metric's name '{}' is empty or taken", name);
  const auto place = static_cast<std::ptrdiff_t>(index);
  names_.insert(names_.begin() + place, std::move(name));
  totals_.insert(totals_.begin() + 2 * place, 2, 0.0);
}

void Metrics::record(std::string_view name, double value) {
  if (std::ranges::count(names_, name) == 0) insert(names_.size(), std::string(name));
  add(name, value);
}

void Metrics::add(std::string_view name, double value) {
  const size_t index = tachy::detail::index_of_name("metric", name, names_);
  totals_[2 * index] += value;
  totals_[2 * index + 1] += 1;
}

void Metrics::when_ready(const Tensor& values, std::function<void(std::span<const float>)> use) {
  constexpr size_t kMostWaiting = 64;
  if (is_gpu(values.device())) {
    waiting_.push_back(flatten(values));
    uses_.push_back(std::move(use));
    if (waiting_.size() == kMostWaiting) settle();
    return;
  }
  values_.resize(values.numel());
  values.copy_to(values_);
  use(values_);
}

void Metrics::settle() const {
  if (waiting_.empty()) return;
  const std::vector<Tensor> tensors = std::exchange(waiting_, {});
  const auto uses = std::exchange(uses_, {});
  const std::vector<float> values = concatenate(tensors, 0).to_vector<float>();
  for (size_t i = 0, first = 0; i < tensors.size(); first += tensors[i++].numel())
    uses[i](std::span(values).subspan(first, tensors[i].numel()));
}

std::vector<std::optional<double>> Metrics::take() {
  settle();
  std::vector<std::optional<double>> means(names_.size());
  for (size_t i = 0; i < means.size(); ++i) {
    if (totals_[2 * i + 1] > 0) means[i] = taken_[names_[i]] = totals_[2 * i] / totals_[2 * i + 1];
  }
  std::ranges::fill(totals_, 0);
  return means;
}

std::map<std::string, double> Metrics::latest() const {
  settle();
  std::map<std::string, double> means = taken_;
  for (size_t i = 0; i < names_.size(); ++i) {
    if (totals_[2 * i + 1] > 0) means[names_[i]] = totals_[2 * i] / totals_[2 * i + 1];
  }
  return means;
}

// A sum that is not finite is stored as its sign, or 0 for NaN, with a negative count.
Tensor Metrics::state() const {
  settle();
  std::vector<double> totals = totals_;
  for (size_t i = 0; i < totals.size(); i += 2) {
    if (std::isfinite(totals[i])) continue;
    totals[i] = std::isnan(totals[i]) ? 0 : std::copysign(1.0, totals[i]);
    totals[i + 1] *= -1;
  }
  return Tensor::from(totals);
}

void Metrics::load_state(const Tensor& state) {
  state.copy_to(totals_);
  for (size_t i = 0; i < totals_.size(); i += 2) {
    if (totals_[i + 1] >= 0) continue;
    totals_[i] *= std::numeric_limits<double>::infinity();
    totals_[i + 1] *= -1;
  }
  discard();
}

NamedTensors Metrics::named_state() const {
  NamedTensors named = unnamed(state());
  std::vector<uint8_t> lines;
  for (size_t i = declared_; i < names_.size(); ++i) {
    lines.insert(lines.end(), names_[i].begin(), names_[i].end());
    lines.push_back('\n');
  }
  if (!lines.empty()) named[kRecordedNames] = Tensor::from(lines);
  return named;
}

Metrics Metrics::loaded(const NamedTensors& state) const {
  Metrics result({names_.begin(), names_.begin() + static_cast<std::ptrdiff_t>(declared_)});
  if (const auto lines = state.find(kRecordedNames); lines != state.end()) {
    std::string name;
    for (const uint8_t letter : lines->second.to_vector<uint8_t>()) {
      if (letter != '\n') name += static_cast<char>(letter);
      if (letter == '\n') result.insert(result.names_.size(), std::exchange(name, {}));
    }
  }
  const int64_t recorded = std::ssize(result.names_) - static_cast<int64_t>(declared_);
  if (const auto saved = state.find("");
      saved != state.end() && saved->second.numel() != std::ssize(result.totals_)) {
    refuse("it was saved with {} metrics, and there are now {}; give the callback that it had",
           saved->second.numel() / 2 - recorded, declared_);
  }
  check_assignable(with_prefix("metrics", result.named_state()), with_prefix("metrics", state));
  result.load_state(state.at(""));
  for (const std::string& name : result.names_) {
    if (taken_.contains(name)) result.taken_[name] = taken_.at(name);
  }
  return result;
}

void Metrics::discard() {
  waiting_.clear();
  uses_.clear();
}

Trainer::Trainer(std::vector<std::string> metric_names) : metrics_(std::move(metric_names)) {
  add_hooks("metrics", Role::loop,
            {[this] { return metrics_.named_state(); },
             [this](const NamedTensors& state) { metrics_ = metrics_.loaded(state); },
             [this](const NamedTensors& state) { metrics_.loaded(state); }});
}

Tensor Trainer::add_tensor(const std::string& name, Role role, const Tensor& tensor) {
  add_hooks(name, role, {std::bind_front(unnamed, tensor), std::bind_front(assign_all, unnamed(tensor))});
  return tensor;
}

void Trainer::add_tensors(const std::string& prefix, Role role, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) add_tensor(prefix + name, role, tensor);
}

void Trainer::add_value(const std::string& name, Role role, const std::function<Tensor()>& save,
                        const std::function<void(const Tensor&)>& load) {
  add_hooks(name, role,
            {[save] { return unnamed(save()); }, [load](const NamedTensors& one) { load(one.at("")); }});
}

void Trainer::add_counter(const std::string& name, int64_t& count) {
  add_hooks(name, Role::loop,
            {[&count] { return unnamed(detail::integer_tensor(count)); },
             [&count](const NamedTensors& one) { count = one.at("").item<int64_t>(); },
             [name](const NamedTensors& one) { detail::count_in(with_prefix(name, one), name); }});
}

void Trainer::add_hooks(const std::string& prefix, Role role, StateHooks hooks) {
  if (std::ranges::count(parts_, prefix, &Part::prefix) > 0)
    refuse("the trainer's state already has the name '{}'", prefix);
  parts_.push_back({prefix, role, std::move(hooks)});
}

const Trainer::Part* Trainer::part_for(const std::string& name) const {
  const Part* found = nullptr;
  for (const Part& part : parts_) {
    if (name.starts_with(part.prefix) && (found == nullptr || part.prefix.size() > found->prefix.size()))
      found = &part;
  }
  return found;
}

NamedTensors Trainer::state() const { return state_of(kAllRoles); }

void Trainer::load_state(const NamedTensors& state) { load_state_of(kAllRoles, state); }

TensorFile Trainer::model() const { return {state_of({Role::weights, Role::statistics}), model_metadata()}; }

NamedTensors Trainer::state_of(const std::set<Role>& roles) const {
  NamedTensors chosen;
  for (const auto& [prefix, role, hooks] : parts_) {
    if (roles.contains(role)) chosen.merge(with_prefix(prefix, hooks.save()));
  }
  return chosen;
}

void Trainer::load_state_of(const std::set<Role>& roles, const NamedTensors& state) {
  metrics_.discard();
  std::map<const Part*, NamedTensors> given;
  for (const auto& [name, tensor] : state) given[part_for(name)][name] = tensor;
  // A part's own check comes first, since its error says more than one about names and shapes.
  NamedTensors expected;
  NamedTensors found = given[nullptr];
  for (const Part& part : parts_) {
    if (!roles.contains(part.role)) continue;
    if (part.hooks.check) {
      part.hooks.check(under_prefix(part.prefix, given[&part]));
    } else {
      expected.merge(with_prefix(part.prefix, part.hooks.save()));
      found.insert(given[&part].begin(), given[&part].end());
    }
  }
  check_assignable(expected, found);
  if (run_position_ && roles.contains(Role::experience)) run_position_->pieces.clear();
  for (const Part& part : parts_) {
    if (roles.contains(part.role)) part.hooks.load(under_prefix(part.prefix, given[&part]));
  }
}

void Trainer::learn(int64_t count, const std::function<bool()>& callback) {
  if (count < 0) refuse("learn: the number of steps must be at least 0, not {}", count);
  require_memory_until(steps() + std::min(count, INT64_MAX - steps()));
  for (const int64_t first = steps(); steps() - first < count;) {
    step();
    if (callback && !callback()) break;
  }
  metrics_.settle();
}

void Trainer::save_checkpoint(const std::filesystem::path& path, Metadata metadata) const {
  detail::write_checkpoint(path, checkpoint_of(state(), std::move(metadata)), steps());
}

TensorFile Trainer::checkpoint_of(NamedTensors tensors, Metadata metadata) const {
  TensorFile file{std::move(tensors), std::move(metadata)};
  nlohmann::json roles;
  for (const auto& [name, tensor] : file.tensors) {
    const Part* part = part_for(name);  // null if state() is overridden
    roles[kRoleNames.at(static_cast<size_t>(part != nullptr ? part->role : Role::loop))].push_back(name);
  }
  file.metadata["roles"] = roles.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  file.metadata["options"] = options_toml_;
  file.metadata.merge(model_metadata());
  return file;
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
  TensorFile file = detail::read_checkpoint(path);
  try {
    const Settings own = parse_config(options_toml_, "options");
    for (const auto& [name, value] : parse_config(file.metadata["options"], "options")) {
      if (own.contains(name) && own.at(name) != value)
        refuse("{} was {}, and is now {}", name, value.text(), own.at(name).text());
    }
    restore(file);
  } catch (const InputError& error) {
    refuse("{} was saved with other options: {}", path.string(), error.what());
  }
}

void Trainer::restore(const TensorFile& checkpoint) {
  metrics_.discard();
  // A wrong type of the right size would be converted to nonsense, and not refused.
  for (const auto& [name, own] : state()) {
    const auto stored = checkpoint.tensors.find(name);
    if (stored == checkpoint.tensors.end()) continue;
    if (const DType type = stored->second.dtype();
        type != own.dtype() && size_of(type) == size_of(own.dtype()))
      refuse("the checkpoint is damaged: '{}' is {}, not {}", name, to_string(type), to_string(own.dtype()));
  }
  load_state(checkpoint.tensors);
  run_position_ = detail::position_of(checkpoint);
}

void Trainer::save_model(const std::filesystem::path& path, Metadata metadata) const {
  TensorFile file = model();
  file.metadata.merge(metadata);
  detail::write_model(path, std::move(file), steps());
}

}  // namespace tachy::experiment
