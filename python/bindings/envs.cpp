// Wraps the adapters of tachy/_adapters.py as rl::Env and rl::VectorEnv. Values pass through arrays that the
// adapter owns.

#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/rl/envs/external_env.h>
#include <tachy/rl/envs/single_env.h>
#include <tachy/rl/envs/space_values.h>

#include "common.h"
#include "rl/adapter.h"

namespace tachy::python {
namespace {

template <class T = float>
std::span<T> memory_of(nb::handle array) {
  const auto values = nb::cast<nb::ndarray<T, nb::c_contig, nb::device::cpu>>(array, false);
  return {values.data(), values.size()};
}

/// The space of a Codec's `leaves`.
rl::Space space_of(nb::handle codec) {
  using Leaf =
      std::tuple<std::string, std::string, std::vector<int64_t>, std::vector<float>, std::vector<float>>;
  std::vector<std::pair<std::string, rl::Space>> parts;
  for (const auto& [name, kind, sizes, low, high] : nb::cast<std::vector<Leaf>>(codec.attr("leaves"))) {
    parts.emplace_back(name, kind == "discrete"         ? rl::Space::discrete(sizes.at(0))
                             : kind == "multi_discrete" ? rl::Space::multi_discrete(sizes)
                             : kind == "bytes" ? rl::Space::bytes(sizes, static_cast<int>(high.at(0)))
                             : low.empty()     ? rl::detail::unbounded_box(sizes)
                                               : rl::Space::box(low, high, sizes));
  }
  return parts.at(0).first.empty() ? parts[0].second : rl::Space::dict(parts);
}

/// A seed cut to 31 bits: NumPy's RandomState takes 32, and many simulators take a signed int.
uint64_t short_seed(uint64_t seed) { return seed >> 33; }

/// What both kinds of adapter do. `Base` is rl::Env or rl::VectorEnv.
template <class Base>
class Adapted : public Base, public rl::detail::ExternalEnv {
 public:
  explicit Adapted(nb::object adapter)
      : observations_(space_of(adapter.attr("observations"))),
        actions_(space_of(adapter.attr("actions"))),
        observation_(memory_of(adapter.attr("observation"))),
        action_(memory_of(adapter.attr("action"))),
        step_(adapter.type().attr("step")),
        adapter_(std::move(adapter)) {}
  ~Adapted() override {
    const nb::gil_scoped_acquire lock;
    step_.reset();
    adapter_.reset();
  }
  Adapted(const Adapted&) = delete;
  Adapted& operator=(const Adapted&) = delete;

  rl::Space observation_space() const override { return observations_; }
  rl::Space action_space() const override { return actions_; }
  bool compute_reward(std::span<const float> achieved, std::span<const float> desired,
                      std::span<float> rewards) const override {
    return ask_of_goals("compute_reward", achieved, desired, rewards);
  }
  bool compute_terminated(std::span<const float> achieved, std::span<const float> desired,
                          std::span<float> terminated) const override {
    return ask_of_goals("compute_terminated", achieved, desired, terminated);
  }

  experiment::Metadata labels() const override { return call<experiment::Metadata>("labels"); }
  std::string changed_name() const override { return call<std::string>("changed_name"); }
  bool use_masks() override { return call<bool>("use_masks"); }
  bool prepare_replay(const std::string& state) override { return call<bool>("prepare_replay", state); }
  void start_evaluation() override { call("start_evaluation"); }

 protected:
  using Episode = std::optional<std::pair<double, double>>;

  static std::optional<rl::detail::EpisodeTotals> totals_of(const Episode& episode) {
    if (!episode) return std::nullopt;
    return rl::detail::EpisodeTotals{episode->first, episode->second};
  }

  nb::handle adapter() const { return adapter_; }

  template <class Result = void, class... Arguments>
  Result call(const char* method, const Arguments&... arguments) const {
    return in_python([&] {
      [[maybe_unused]] const nb::object result = adapter_.attr(method)(arguments...);
      if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
    });
  }

  template <class Result>
  Result call_step(std::span<const float> action) {
    std::ranges::copy(action, action_.begin());
    return in_python([&] { return nb::cast<Result>(step_(adapter_)); });
  }

  bool read_info(int64_t env, std::string_view name, std::span<float> values) const {
    const auto found = call<std::optional<std::vector<float>>>("info", env, std::string(name), values.size());
    if (found) std::ranges::copy(*found, values.begin());
    return found.has_value();
  }

  void copy_observation(std::span<float> observation, const char* method) const {
    if (const int64_t bad = rl::detail::first_non_finite(observation_); bad >= 0) {
      detail::refuse("env.{}() returned an observation with {} at position {}", method,
                     std::isnan(observation_[bad]) ? "NaN" : "infinity", bad % observations_.size());
    }
    std::ranges::copy(observation_, observation.begin());
  }

 private:
  bool ask_of_goals(const char* name, std::span<const float> achieved, std::span<const float> desired,
                    std::span<float> answers) const {
    return in_python([&] {
      const auto bytes = [](std::span<const float> goals) {
        return nb::bytes(goals.data(), goals.size_bytes());
      };
      const nb::object found =
          adapter_.attr("goals").attr("ask")(name, bytes(achieved), bytes(desired), answers.size());
      if (!found.is_none()) std::ranges::copy(memory_of(found), answers.begin());
      return !found.is_none();
    });
  }

  rl::Space observations_;
  rl::Space actions_;
  std::span<float> observation_;
  std::span<float> action_;
  /// The unbound step() of the adapter's class. A bound method would be a second reference to the adapter,
  /// which Python's garbage collector would not see.
  nb::object step_;
  nb::object adapter_;
};

/// An EnvAdapter.
class PythonEnv final : public Adapted<rl::Env> {
 public:
  using Adapted::adapter;

  explicit PythonEnv(nb::object object)
      : Adapted(std::move(object)), replays_(nb::cast<bool>(adapter().attr("needs_replay"))) {}

  std::optional<rl::detail::EpisodeTotals> finished_episode(int64_t /*env*/) const override {
    return totals_of(finished_);
  }
  bool replays_on_resume() const override { return replays_; }
  std::string save_state() const override { return call<std::string>("save_state"); }
  bool load_state(const std::string& state) override { return call<bool>("load_state", state); }

  void reset(uint64_t seed, std::span<float> observation) override {
    call("reset", short_seed(seed));
    copy_observation(observation, "reset");
  }

  rl::Outcome step(std::span<const float> action, std::span<float> observation) override {
    rl::Outcome outcome;
    std::tie(outcome.reward, outcome.terminated, outcome.truncated, finished_) =
        call_step<std::tuple<double, bool, bool, Episode>>(action);
    copy_observation(observation, "step");
    return outcome;
  }

  bool info(std::string_view name, std::span<float> values) const override {
    return read_info(0, name, values);
  }

  bool action_masks(std::span<float> mask) const override {
    return in_python([&] {
      const nb::object found = adapter().attr("action_masks")();
      if (!found.is_none()) std::ranges::copy(memory_of(found), mask.begin());
      return !found.is_none();
    });
  }

 private:
  bool replays_;
  Episode finished_;
};

/// A BatchAdapter. Its whole state goes with the first environment.
class PythonVectorEnv final : public Adapted<rl::VectorEnv> {
 public:
  explicit PythonVectorEnv(nb::object object)
      : Adapted(std::move(object)),
        rewards_(memory_of<double>(adapter().attr("rewards"))),
        terminated_(memory_of<bool>(adapter().attr("terminated"))),
        truncated_(memory_of<bool>(adapter().attr("truncated"))),
        waiting_(memory_of<bool>(adapter().attr("waiting"))),
        has_mask_(memory_of<bool>(adapter().attr("has_mask"))),
        masks_(memory_of(adapter().attr("masks"))) {}

  int64_t size() const override { return std::ssize(rewards_); }
  std::optional<rl::detail::EpisodeTotals> finished_episode(int64_t env) const override {
    return totals_of(finished_.at(env));
  }
  std::string save_state(int64_t env) const override {
    return env == 0 ? call<std::string>("save_state") : std::string();
  }
  bool load_state(int64_t env, const std::string& state) override {
    return env > 0 || call<bool>("load_state", state);
  }

  void reset(std::span<const uint8_t> which, std::span<const uint64_t> seeds,
             const rl::EnvArrays& arrays) override {
    std::vector<int64_t> indices;
    for (int64_t i = 0; i < size(); ++i) {
      if (which[i] != 0) indices.push_back(i);
    }
    std::ranges::copy(arrays.waiting, waiting_.begin());
    call("reset", indices, short_seed(seeds[indices.at(0)]));
    std::ranges::copy(waiting_, arrays.waiting.begin());
    copy_observation(arrays.observations, "reset");
  }

  void step(std::span<const float> actions, const rl::EnvArrays& arrays) override {
    std::ranges::copy(arrays.waiting, waiting_.begin());
    finished_ = call_step<std::vector<Episode>>(actions);
    std::ranges::copy(rewards_, arrays.rewards.begin());
    std::ranges::copy(terminated_, arrays.terminated.begin());
    std::ranges::copy(truncated_, arrays.truncated.begin());
    std::ranges::copy(waiting_, arrays.waiting.begin());
    copy_observation(arrays.observations, "step");
  }

  bool info(int64_t env, std::string_view name, std::span<float> values) const override {
    return read_info(env, name, values);
  }

  bool action_masks(int64_t env, std::span<float> mask) const override {
    std::ranges::copy(masks_.subspan(env * mask.size(), mask.size()), mask.begin());
    return has_mask_[env];
  }

 private:
  std::span<double> rewards_;
  std::span<bool> terminated_;
  std::span<bool> truncated_;
  std::span<bool> waiting_;
  std::span<bool> has_mask_;
  std::span<float> masks_;
  std::vector<Episode> finished_;
};

template <class... Arguments>
std::unique_ptr<rl::Env> env_from(const char* module, const char* function, const Arguments&... arguments) {
  return in_python(
      [&] { return std::make_unique<PythonEnv>(nb::module_::import_(module).attr(function)(arguments...)); });
}

}  // namespace

std::unique_ptr<rl::VectorEnv> env_from_adapter(nb::object adapter) {
  if (nb::hasattr(adapter, "waiting")) return std::make_unique<PythonVectorEnv>(std::move(adapter));
  return std::make_unique<rl::detail::SingleEnv>(std::make_unique<PythonEnv>(std::move(adapter)));
}

nb::object adapter_of(const rl::Env& env) {
  const auto* hosted = dynamic_cast<const PythonEnv*>(&env);
  return hosted != nullptr ? nb::borrow(hosted->adapter()) : nb::none();
}

void register_gymnasium() {
  rl::detail::external_env_factory() = {
      [](const std::string& id) { return env_from("tachy._envs", "adapter_for_id", id); },
      [](const std::string& id, const Path& video) {
        return env_from("tachy._video", "recorder_for_id", id, video);
      }};
}

}  // namespace tachy::python
