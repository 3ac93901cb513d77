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

/// One call in so many is timed, on one thread.
constexpr int64_t kTimedEvery = 64;
constexpr double kSecondsToShare = 15e-6;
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

/// Adds its lifetime to a count of seconds.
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
                         const std::string& step_name)
    : own_(tachy::detail::share_of(total)),
      observations_(total * envs.front()->observation_space().size()),
      outcomes_(total),
      errors_(own_.count) {
  const Env& first = *envs.front();
  runner_.reserve(total);
  recent_.reserve(kRecentEpisodes);
  for (int64_t i = 0; i < total; ++i) {
    Env* env = is_own(i) ? envs[i - own_.first] : nullptr;
    if (env != nullptr && (env->observation_space() != first.observation_space() ||
                           env->action_space() != first.action_space()))
      tachy::detail::refuse("environment {} of the batch has other spaces than the first", i);
    runner_.emplace_back(env, first, seed_of_environment(seed, i),
                         total == 1 ? step_name : fmt::format("environment {}, its {}", i, step_name));
  }
}

int64_t BatchRunner::steps() const {
  int64_t total = 0;
  for (const EnvRunner& player : runner_) total += player.steps();
  return total;
}

std::span<const float> BatchRunner::observations() {
  start_episodes();
  auto next = observations_.begin();
  for (EnvRunner& player : runner_) next = std::ranges::copy(player.observation(), next).out;
  return observations_;
}

void BatchRunner::start_episodes() {
  if (std::ranges::all_of(runner_, &EnvRunner::is_under_way)) return;
  const Timer timer(seconds_);
  const size_t size = observations_.size() / runner_.size();
  for (int64_t i = own_.first; is_own(i); ++i)
    std::ranges::copy(runner_[i].observation(), &observations_[i * size]);
  tachy::detail::gather_rows(observations_.data(), count(), size * sizeof(float));
  for (int64_t i = 0; i < count(); ++i) {
    if (!runner_[i].is_under_way()) runner_[i].follow_start(std::span(observations_).subspan(i * size, size));
  }
}

std::span<const Outcome> BatchRunner::step(std::span<const float> actions) {
  start_episodes();
  const Timer timer(seconds_);
  const HostedEnv* hosted = runner_.front().hosted();
  hosted != nullptr && hosted->is_member() ? step_members(actions) : step_own(actions);
  if (rank_count() > 1) share_steps(actions);
  for (const EnvRunner& player : runner_) {
    if (!player.finished()) continue;
    if (recent_.size() == kRecentEpisodes) recent_.erase(recent_.begin());
    recent_.push_back(*player.finished());
  }
  return outcomes_;
}

void BatchRunner::step_members(std::span<const float> actions) {
  if (rank_count() > 1) tachy::detail::refuse("ranks cannot share environments that only step together");
  const size_t size = actions.size() / runner_.size();
  try {
    for (int64_t i = 0; i < count(); ++i) runner_[i].hosted()->announce(actions.subspan(i * size, size));
    step_own(actions);
  } catch (...) {
    for (EnvRunner& player : runner_) player.give_up();
    throw;
  }
}

void BatchRunner::step_own(std::span<const float> actions) {
  const size_t size = actions.size() / runner_.size();
  const auto step_one = [&](int64_t i) { outcomes_[i] = runner_[i].step(actions.subspan(i * size, size)); };
  const bool is_timed =
      own_.count > 1 && runner_[own_.first].hosted() == nullptr && calls_++ % kTimedEvery == 0;
  if (!is_timed && seconds_per_call_ > kSecondsToShare) {
    const auto guarded = [&](int64_t i) {
      try {
        step_one(own_.first + i);
      } catch (...) {
        errors_[i] = std::current_exception();
      }
    };
    tachy::detail::run_on_workers(own_.count, std::cref(guarded));
    std::exception_ptr first;
    for (std::exception_ptr& error : errors_) {
      if (!first) first = error;
      error = nullptr;
    }
    if (first) std::rethrow_exception(first);
    return;
  }
  double seconds = 0;
  {
    const auto timer = is_timed ? std::make_optional<Timer>(seconds) : std::nullopt;
    for (int64_t i = own_.first; is_own(i); ++i) step_one(i);
  }
  if (is_timed) seconds_per_call_ += (seconds - seconds_per_call_) / 4;
}

void BatchRunner::share_steps(std::span<const float> actions) {
  const size_t action_size = actions.size() / runner_.size();
  const size_t obs_size = observations_.size() / runner_.size();
  const size_t width = action_size + obs_size + sizeof(StepResult) / sizeof(float);
  news_.resize(count() * width);
  for (int64_t i = own_.first; is_own(i); ++i) {
    float* next = std::copy_n(&actions[i * action_size], action_size, &news_[i * width]);
    const StepResult result{outcomes_[i], runner_[i].finished()};
    std::memcpy(std::ranges::copy(runner_[i].after(), next).out, &result, sizeof result);
  }
  tachy::detail::gather_rows(news_.data(), count(), width * sizeof(float));
  for (int64_t i = 0; i < count(); ++i) {
    if (is_own(i)) continue;
    const float* row = &news_[i * width];
    StepResult result;
    std::memcpy(static_cast<void*>(&result), row + action_size + obs_size, sizeof result);
    outcomes_[i] = result.outcome;
    runner_[i].follow_step({row, action_size}, {row + action_size, obs_size}, result.outcome,
                           result.finished);
  }
}

void BatchRunner::gather_state() {
  if (rank_count() == 1) return;
  std::string own;
  std::vector<size_t> sizes(count());
  for (int64_t i = own_.first; is_own(i); ++i) {
    const std::string state = runner_[i].env_state();
    sizes[i] = state.size();
    own += state;
  }
  tachy::detail::gather_rows(sizes.data(), count(), sizeof(size_t));
  std::string all;
  for (const std::string& part : tachy::detail::gather_texts(own)) all += part;
  for (size_t i = 0, first = 0; i < sizes.size(); first += sizes[i++]) {
    if (!is_own(static_cast<int64_t>(i))) runner_[i].follow_env_state(all.substr(first, sizes[i]));
  }
}

NamedTensors BatchRunner::state() const {
  NamedTensors state;
  for (int64_t i = 0; i < count(); ++i) state.merge(with_prefix(prefix_of(i), runner_[i].state()));
  std::vector<double> recent;
  for (const auto& [reward, length] : recent_) recent.insert(recent.end(), {reward, length});
  state[kRecentName] = Tensor::from(recent, {std::ssize(recent_), 2});
  if (!restarts_.empty()) state[kRestartsName] = Tensor::from(restarts_);
  return state;
}

bool BatchRunner::owns(const std::string& name) { return name.starts_with("envs."); }

void BatchRunner::check_state(const NamedTensors& state) const {
  if (state.contains(prefix_of(count()) + "steps"))
    tachy::detail::refuse("it has more than {} environments", count());
  for (int64_t i = 0; i < count(); ++i) runner_[i].check_state(under_prefix(prefix_of(i), state));
  if (state.contains(kRecentName) && std::cmp_greater(state.at(kRecentName).numel(), 2 * kRecentEpisodes))
    tachy::detail::refuse("it has more than {} recent episodes", kRecentEpisodes);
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
    bool is_under_way;
    bool is_restored;
  };
  std::vector<Loaded> loaded(count());
  for (int64_t i = 0; i < count(); ++i) {
    const bool is_restored = runner_[i].load_state(under_prefix(prefix_of(i), state));
    loaded[i] = {runner_[i].episode_return(), runner_[i].is_under_way(), is_restored};
  }
  tachy::detail::gather_rows(loaded.data(), count(), sizeof(Loaded));
  for (int64_t i = 0; i < count(); ++i)
    runner_[i].follow_load(loaded[i].episode_return, loaded[i].is_under_way);
  if (const int64_t lost = std::ranges::count(loaded, false, &Loaded::is_restored); lost > 0)
    note_restart(lost);
}

void BatchRunner::note_restart(int64_t lost) {
  if (restarts_.empty() || restarts_.back() != steps()) restarts_.push_back(steps());
  tachy::detail::warn_once(fmt::format(
      "step {}: the state of {} could not be restored, so a new episode starts and the run will differ from "
      "an "
      "unbroken one; docs/environments.md says how an environment offers its state",
      steps(), count() == 1 ? "the environment" : fmt::format("{} of the {} environments", lost, count())));
}

}  // namespace tachy::rl::detail
