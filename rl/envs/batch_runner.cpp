#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <type_traits>
#include <utility>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/core/safetensors.h>
#include <tachy/rl/envs/batch_runner.h>

namespace tachy::rl::detail {
namespace {

/// Every so many calls, step() runs serially and is timed, to decide whether threads would be faster.
constexpr int64_t kTimedEvery = 64;
/// A batch that steps faster than this stays on one thread.
constexpr double kMinParallelSeconds = 15e-6;
constexpr size_t kRecentEpisodes = 100;
constexpr const char* kRecentName = "envs.recent_episodes";
constexpr const char* kRestartsName = "envs.restarts";

static_assert(std::is_trivially_copyable_v<StepResult>);

std::string prefix_of(int64_t index) { return fmt::format("envs.{}.", index); }

/// Adds the duration of its scope to `seconds`.
class Timer {
 public:
  explicit Timer(double& seconds) : seconds_(seconds) {}
  ~Timer() { seconds_ += std::chrono::duration<double>(Clock::now() - start_).count(); }
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

 private:
  using Clock = std::chrono::steady_clock;

  double& seconds_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace

BatchRunner::BatchRunner(const std::vector<std::unique_ptr<VectorEnv>>& envs, int64_t total, uint64_t seed,
                         bool uses_masks)
    : local_(tachy::detail::partition_rows(total)),
      slots_(EnvRunner::make_slots(*envs.front(), total, seed, "step", uses_masks)),
      observations_(total * slots_.front().after().size()),
      outcomes_(total),
      errors_(envs.size()) {
  recent_.reserve(kRecentEpisodes);
  for (int64_t i = local_.first; is_local(i); i += std::ssize(runners_.back().slots())) {
    VectorEnv& env = *envs[runners_.size()];
    require_same_spaces(env, *envs.front(), i);
    runners_.emplace_back(env, std::span(slots_).subspan(i, env.size()));
  }
}

template <class Visit>
void BatchRunner::for_each_local(Visit visit) const {
  for (const EnvRunner& runner : runners_) {
    for (int64_t k = 0; k < std::ssize(runner.slots()); ++k) visit(first_of(runner) + k, runner, k);
  }
}

int64_t BatchRunner::steps() const {
  int64_t total = 0;
  for (const Slot& slot : slots_) total += slot.steps();
  return total;
}

std::span<const float> BatchRunner::observations() {
  start_episodes();
  auto next = observations_.begin();
  for (const Slot& slot : slots_) next = std::ranges::copy(slot.after(), next).out;
  return observations_;
}

void BatchRunner::start_episodes() {
  if (std::ranges::all_of(slots_, &Slot::in_episode)) return;
  const Timer timer(seconds_);
  for (EnvRunner& runner : runners_) runner.start_episodes();
  if (rank_count() > 1) all_gather_starts();
}

// Each row is an observation, and whether its environment is waiting.
void BatchRunner::all_gather_starts() {
  const size_t size = observations_.size() / slots_.size();
  step_rows_.resize(count() * (size + 1));
  const auto row = [&](int64_t i) { return &step_rows_[i * (size + 1)]; };
  for (int64_t i = local_.first; is_local(i); ++i)
    *std::ranges::copy(slots_[i].after(), row(i)).out = slots_[i].is_waiting() ? 1 : 0;
  tachy::detail::all_gather_rows(step_rows_.data(), count(), (size + 1) * sizeof(float));
  for (int64_t i = 0; i < count(); ++i) {
    if (is_local(i)) continue;
    if (!slots_[i].in_episode()) slots_[i].next_episode();
    std::copy_n(row(i), size, slots_[i].row().begin());
    slots_[i].start(row(i)[size] != 0);
  }
}

std::span<const Outcome> BatchRunner::step(std::span<const float> actions) {
  start_episodes();
  const Timer timer(seconds_);
  step_local(actions);
  if (rank_count() > 1) all_gather_steps(actions);
  for (int64_t i = 0; i < count(); ++i) {
    outcomes_[i] = slots_[i].result().outcome;
    if (!slots_[i].finished()) continue;
    if (recent_.size() == kRecentEpisodes) recent_.erase(recent_.begin());
    recent_.push_back(*slots_[i].finished());
  }
  return outcomes_;
}

void BatchRunner::step_local(std::span<const float> actions) {
  const size_t size = actions.size() / slots_.size();
  const auto step_one = [&](EnvRunner& runner) {
    runner.step(actions.subspan(first_of(runner) * size, runner.slots().size() * size));
  };
  const bool is_timed =
      runners_.size() > 1 && runners_.front().external() == nullptr && calls_++ % kTimedEvery == 0;
  if (!is_timed && seconds_per_call_ > kMinParallelSeconds) {
    const auto step_and_catch = [&](int64_t i) {
      try {
        step_one(runners_[i]);
      } catch (...) {
        errors_[i] = std::current_exception();
      }
    };
    std::ranges::fill(errors_, nullptr);
    tachy::detail::run_on_workers(std::ssize(runners_), std::cref(step_and_catch));
    for (const std::exception_ptr& error : errors_) {
      if (error) std::rethrow_exception(error);
    }
    return;
  }
  double seconds = 0;
  {
    const auto timer = is_timed ? std::make_optional<Timer>(seconds) : std::nullopt;
    for (EnvRunner& runner : runners_) step_one(runner);
  }
  if (is_timed) seconds_per_call_ += (seconds - seconds_per_call_) / 4;
}

// Each row is an action, an observation and a StepResult.
void BatchRunner::all_gather_steps(std::span<const float> actions) {
  const size_t action_size = actions.size() / slots_.size();
  const size_t obs_size = observations_.size() / slots_.size();
  const size_t width = action_size + obs_size + sizeof(StepResult) / sizeof(float);
  step_rows_.resize(count() * width);
  for (int64_t i = local_.first; is_local(i); ++i) {
    float* next = std::copy_n(&actions[i * action_size], action_size, &step_rows_[i * width]);
    std::memcpy(std::ranges::copy(slots_[i].after(), next).out, &slots_[i].result(), sizeof(StepResult));
  }
  tachy::detail::all_gather_rows(step_rows_.data(), count(), width * sizeof(float));
  for (int64_t i = 0; i < count(); ++i) {
    if (is_local(i)) continue;
    const float* row = &step_rows_[i * width];
    StepResult result;
    std::memcpy(static_cast<void*>(&result), row + action_size + obs_size, sizeof result);
    slots_[i].begin_step();
    std::copy_n(row + action_size, obs_size, slots_[i].row().begin());
    slots_[i].record({row, action_size}, result);
  }
}

void BatchRunner::read_info(const std::string& name, std::span<float> rows) const {
  const size_t size = rows.size() / slots_.size();
  std::ranges::fill(rows, 0.0F);
  for_each_local([&](int64_t i, const EnvRunner& runner, int64_t k) {
    if (!slots_[i].was_idle() && !runner.env().info(k, name, rows.subspan(i * size, size)))
      tachy::detail::refuse("step {}: the algorithm needs info[\"{}\"], and the environment gave none",
                            steps(), name);
  });
  tachy::detail::all_gather_rows(rows.data(), count(), size * sizeof(float));
}

void BatchRunner::gather_state() {
  if (rank_count() == 1) return;
  std::string local;
  std::vector<size_t> sizes(count());
  for_each_local([&](int64_t i, const EnvRunner& runner, int64_t k) {
    const std::string saved = runner.save_state(k);
    sizes[i] = saved.size();
    local += saved;
  });
  tachy::detail::all_gather_rows(sizes.data(), count(), sizeof(size_t));
  std::string all;
  for (const std::string& part : tachy::detail::all_gather_texts(local)) all += part;
  for (size_t i = 0, first = 0; i < sizes.size(); first += sizes[i++]) {
    if (!is_local(static_cast<int64_t>(i))) slots_[i].set_env_state(all.substr(first, sizes[i]));
  }
}

NamedTensors BatchRunner::state() const {
  NamedTensors state;
  for_each_local([&](int64_t i, const EnvRunner& runner, int64_t k) {
    state.merge(with_prefix(prefix_of(i), slots_[i].state(runner.save_state(k))));
  });
  for (int64_t i = 0; i < count(); ++i) {
    if (!is_local(i)) state.merge(with_prefix(prefix_of(i), slots_[i].state(slots_[i].env_state())));
  }
  std::vector<double> recent;
  for (const auto& [reward, length] : recent_) recent.insert(recent.end(), {reward, length});
  state[kRecentName] = Tensor::from(recent, {std::ssize(recent_), 2});
  if (!restarts_.empty()) state[kRestartsName] = Tensor::from(restarts_);
  return state;
}

bool BatchRunner::owns(const std::string& name) { return name.starts_with("envs."); }

void BatchRunner::check_state(const NamedTensors& state) const {
  if (state.contains(prefix_of(count()) + "steps"))
    tachy::detail::refuse("the checkpoint has more than {} environments", count());
  for (int64_t i = 0; i < count(); ++i) slots_[i].check_state(under_prefix(prefix_of(i), state));
  if (state.contains(kRecentName) && std::cmp_greater(state.at(kRecentName).numel(), 2 * kRecentEpisodes))
    tachy::detail::refuse("the checkpoint has more than {} recent episodes", kRecentEpisodes);
}

void BatchRunner::load_state(const NamedTensors& state) {
  recent_.clear();
  if (state.contains(kRecentName)) {
    const std::vector<double> recent = state.at(kRecentName).to_vector<double>();
    for (size_t i = 0; i + 1 < recent.size(); i += 2) recent_.push_back({recent[i], recent[i + 1]});
  }
  restarts_.clear();
  if (state.contains(kRestartsName)) restarts_ = state.at(kRestartsName).to_vector<int64_t>();

  struct Loaded {
    double episode_return;
    bool in_episode;
    bool is_restored;
  };
  std::vector<Loaded> loaded(count());
  for (int64_t i = 0; i < count(); ++i) slots_[i].load_state(under_prefix(prefix_of(i), state));
  for (EnvRunner& runner : runners_) {
    const bool is_restored = runner.restore();
    auto next = loaded.begin() + first_of(runner);
    for (const Slot& slot : runner.slots()) *next++ = {slot.episode_return(), slot.in_episode(), is_restored};
  }
  tachy::detail::all_gather_rows(loaded.data(), count(), sizeof(Loaded));
  for (int64_t i = 0; i < count(); ++i) slots_[i].mirror_load(loaded[i].episode_return, loaded[i].in_episode);
  if (const int64_t lost = std::ranges::count(loaded, false, &Loaded::is_restored); lost > 0)
    record_restart(lost);
}

void BatchRunner::record_restart(int64_t lost) {
  if (restarts_.empty() || restarts_.back() != steps()) restarts_.push_back(steps());
  tachy::detail::warn_once(fmt::format(
      "step {}: the state of {} could not be restored, so a new episode starts and the run will differ from "
      "an uninterrupted one; docs/environments.md says how an environment saves its state",
      steps(), count() == 1 ? "the environment" : fmt::format("{} of the {} environments", lost, count())));
}

}  // namespace tachy::rl::detail
