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
#include <tachy/rl/envs/streams.h>

namespace tachy::rl::detail {
namespace {

/// Every so many calls, step() runs serially and is timed, to decide whether threads would be faster.
constexpr int64_t kTimedEvery = 64;
/// A batch that steps faster than this stays on one thread.
constexpr double kMinParallelSeconds = 15e-6;
constexpr size_t kRecentEpisodes = 100;
constexpr const char* kRecentName = "envs.recent_episodes";
constexpr const char* kRestartsName = "envs.restarts";

/// What the other ranks need to know of a step, besides its action and observation.
struct StepResult {
  Outcome outcome;
  std::optional<EpisodeTotals> finished;
};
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

BatchRunner::BatchRunner(const std::vector<Env*>& envs, int64_t total, uint64_t seed,
                         const std::string& step_name, bool uses_masks)
    : local_(tachy::detail::partition_rows(total)), outcomes_(total), errors_(local_.count) {
  const Env& first = *envs.front();
  runners_.reserve(total);
  recent_.reserve(kRecentEpisodes);
  for (int64_t i = 0; i < total; ++i) {
    Env* env = is_local(i) ? envs[i - local_.first] : nullptr;
    if (env != nullptr && (env->observation_space() != first.observation_space() ||
                           env->action_space() != first.action_space()))
      tachy::detail::refuse("environment {} of the batch has other spaces than the first", i);
    runners_.emplace_back(env, first, seed_of_environment(seed, i),
                          total == 1 ? step_name : fmt::format("environment {}, its {}", i, step_name),
                          uses_masks);
  }
  observations_.resize(total * runners_.front().after().size());
}

int64_t BatchRunner::steps() const {
  int64_t total = 0;
  for (const EnvRunner& runner : runners_) total += runner.steps();
  return total;
}

std::span<const float> BatchRunner::observations() {
  start_episodes();
  auto next = observations_.begin();
  for (EnvRunner& runner : runners_) next = std::ranges::copy(runner.observation(), next).out;
  return observations_;
}

void BatchRunner::start_episodes() {
  if (std::ranges::all_of(runners_, &EnvRunner::in_episode)) return;
  const Timer timer(seconds_);
  const size_t size = observations_.size() / runners_.size();
  for (int64_t i = local_.first; is_local(i); ++i)
    std::ranges::copy(runners_[i].observation(), &observations_[i * size]);
  tachy::detail::all_gather_rows(observations_.data(), count(), size * sizeof(float));
  for (int64_t i = 0; i < count(); ++i) {
    if (!runners_[i].in_episode()) runners_[i].mirror_reset(std::span(observations_).subspan(i * size, size));
  }
}

std::span<const Outcome> BatchRunner::step(std::span<const float> actions) {
  start_episodes();
  const Timer timer(seconds_);
  const ExternalEnv* external = runners_.front().external();
  external != nullptr && external->is_sub_env() ? step_vector_env(actions) : step_local(actions);
  if (rank_count() > 1) all_gather_steps(actions);
  for (const EnvRunner& runner : runners_) {
    if (!runner.finished()) continue;
    if (recent_.size() == kRecentEpisodes) recent_.erase(recent_.begin());
    recent_.push_back(*runner.finished());
  }
  return outcomes_;
}

void BatchRunner::step_vector_env(std::span<const float> actions) {
  if (rank_count() > 1)
    tachy::detail::refuse("ranks cannot share one vector environment; give an id or a function");
  const size_t size = actions.size() / runners_.size();
  try {
    for (int64_t i = 0; i < count(); ++i) runners_[i].external()->set_action(actions.subspan(i * size, size));
    step_local(actions);
  } catch (...) {
    for (EnvRunner& runner : runners_) runner.abandon_episode();
    throw;
  }
}

void BatchRunner::step_local(std::span<const float> actions) {
  const size_t size = actions.size() / runners_.size();
  const auto step_one = [&](int64_t i) { outcomes_[i] = runners_[i].step(actions.subspan(i * size, size)); };
  const bool is_timed =
      local_.count > 1 && runners_[local_.first].external() == nullptr && calls_++ % kTimedEvery == 0;
  if (!is_timed && seconds_per_call_ > kMinParallelSeconds) {
    const auto step_and_catch = [&](int64_t i) {
      try {
        step_one(local_.first + i);
      } catch (...) {
        errors_[i] = std::current_exception();
      }
    };
    std::ranges::fill(errors_, nullptr);
    tachy::detail::run_on_workers(local_.count, std::cref(step_and_catch));
    for (const std::exception_ptr& error : errors_) {
      if (error) std::rethrow_exception(error);
    }
    return;
  }
  double seconds = 0;
  {
    const auto timer = is_timed ? std::make_optional<Timer>(seconds) : std::nullopt;
    for (int64_t i = local_.first; is_local(i); ++i) step_one(i);
  }
  if (is_timed) seconds_per_call_ += (seconds - seconds_per_call_) / 4;
}

void BatchRunner::all_gather_steps(std::span<const float> actions) {
  const size_t action_size = actions.size() / runners_.size();
  const size_t obs_size = observations_.size() / runners_.size();
  const size_t width = action_size + obs_size + sizeof(StepResult) / sizeof(float);
  step_rows_.resize(count() * width);
  for (int64_t i = local_.first; is_local(i); ++i) {
    float* next = std::copy_n(&actions[i * action_size], action_size, &step_rows_[i * width]);
    const StepResult result{outcomes_[i], runners_[i].finished()};
    std::memcpy(std::ranges::copy(runners_[i].after(), next).out, &result, sizeof result);
  }
  tachy::detail::all_gather_rows(step_rows_.data(), count(), width * sizeof(float));
  for (int64_t i = 0; i < count(); ++i) {
    if (is_local(i)) continue;
    const float* row = &step_rows_[i * width];
    StepResult result;
    std::memcpy(static_cast<void*>(&result), row + action_size + obs_size, sizeof result);
    outcomes_[i] = result.outcome;
    runners_[i].mirror_step({row, action_size}, {row + action_size, obs_size}, result.outcome,
                            result.finished);
  }
}

void BatchRunner::read_info(const std::string& name, std::span<float> rows) const {
  const size_t size = rows.size() / runners_.size();
  std::ranges::fill(rows, 0.0F);
  for (int64_t i = local_.first; is_local(i); ++i) {
    if (!runners_[i].was_autoreset() && !runners_[i].env()->info(name, rows.subspan(i * size, size)))
      tachy::detail::refuse("step {}: the algorithm needs info[\"{}\"], and the environment gave none",
                            steps(), name);
  }
  tachy::detail::all_gather_rows(rows.data(), count(), size * sizeof(float));
}

void BatchRunner::gather_state() {
  if (rank_count() == 1) return;
  std::string local;
  std::vector<size_t> sizes(count());
  for (int64_t i = local_.first; is_local(i); ++i) {
    const std::string state = runners_[i].env_state();
    sizes[i] = state.size();
    local += state;
  }
  tachy::detail::all_gather_rows(sizes.data(), count(), sizeof(size_t));
  std::string all;
  for (const std::string& part : tachy::detail::all_gather_texts(local)) all += part;
  for (size_t i = 0, first = 0; i < sizes.size(); first += sizes[i++]) {
    if (!is_local(static_cast<int64_t>(i))) runners_[i].mirror_env_state(all.substr(first, sizes[i]));
  }
}

NamedTensors BatchRunner::state() const {
  NamedTensors state;
  for (int64_t i = 0; i < count(); ++i) state.merge(with_prefix(prefix_of(i), runners_[i].state()));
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
  for (int64_t i = 0; i < count(); ++i) runners_[i].check_state(under_prefix(prefix_of(i), state));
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
  for (int64_t i = 0; i < count(); ++i) {
    const bool is_restored = runners_[i].load_state(under_prefix(prefix_of(i), state));
    loaded[i] = {runners_[i].episode_return(), runners_[i].in_episode(), is_restored};
  }
  tachy::detail::all_gather_rows(loaded.data(), count(), sizeof(Loaded));
  for (int64_t i = 0; i < count(); ++i)
    runners_[i].mirror_load(loaded[i].episode_return, loaded[i].in_episode);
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
