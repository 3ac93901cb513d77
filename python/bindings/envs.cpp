// Wraps the adapters of tachy/_adapters.py as rl::Env. Observations and actions pass through two arrays that
// the adapter owns.

#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/rl/envs/external_env.h>
#include <tachy/rl/envs/space_values.h>

#include "common.h"

namespace tachy::python {
namespace {

using Row = nb::ndarray<float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

std::span<float> memory_of(nb::handle array) {
  const auto row = nb::cast<Row>(array, false);
  return {row.data(), row.size()};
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

class PythonEnv final : public rl::detail::ExternalEnv {
 public:
  explicit PythonEnv(nb::object adapter)
      : observations_(space_of(adapter.attr("observations"))),
        actions_(space_of(adapter.attr("actions"))),
        observation_(memory_of(adapter.attr("observation"))),
        action_(memory_of(adapter.attr("action"))),
        is_sub_env_(nb::cast<bool>(adapter.attr("is_sub_env"))),
        replays_(nb::cast<bool>(adapter.attr("needs_replay"))),
        step_(adapter.type().attr("step")),
        adapter_(std::move(adapter)) {}
  ~PythonEnv() override {
    const nb::gil_scoped_acquire lock;
    step_.reset();
    adapter_.reset();
  }
  PythonEnv(const PythonEnv&) = delete;
  PythonEnv& operator=(const PythonEnv&) = delete;

  rl::Space observation_space() const override { return observations_; }
  rl::Space action_space() const override { return actions_; }
  experiment::Metadata labels() const override { return call<experiment::Metadata>("labels"); }
  bool is_sub_env() const override { return is_sub_env_; }
  void set_action(std::span<const float> action) override { std::ranges::copy(action, action_.begin()); }
  bool was_autoreset() const override { return was_autoreset_; }
  std::optional<rl::detail::EpisodeTotals> finished_episode() const override { return finished_; }
  bool replays_on_resume() const override { return replays_; }

  std::string changed_name() const override { return call<std::string>("changed_name"); }
  std::string save_state() const override { return call<std::string>("save_state"); }
  bool load_state(const std::string& state) override { return call<bool>("load_state", state); }
  bool prepare_replay(const std::string& state) override { return call<bool>("prepare_replay", state); }
  void start_evaluation() override { call("start_evaluation"); }

  void reset(uint64_t seed, std::span<float> observation) override {
    // The seed is cut to 31 bits: NumPy's RandomState takes 32, and many simulators take a signed int.
    call("reset", seed >> 33);
    copy_observation(observation, "reset");
  }

  rl::Outcome step(std::span<const float> action, std::span<float> observation) override {
    set_action(action);
    using Result = std::tuple<double, bool, bool, bool, std::optional<std::pair<double, double>>>;
    const auto [reward, terminated, truncated, autoreset, episode] =
        in_python([&] { return nb::cast<Result>(step_(adapter_)); });
    was_autoreset_ = autoreset;
    finished_.reset();
    if (episode) finished_ = {episode->first, episode->second};
    copy_observation(observation, "step");
    return {reward, terminated, truncated};
  }

  bool info(std::string_view name, std::span<float> values) const override {
    const auto found = call<std::optional<std::vector<float>>>("info", std::string(name), values.size());
    if (found) std::ranges::copy(*found, values.begin());
    return found.has_value();
  }

  bool action_masks(std::span<float> mask) const override {
    return in_python([&] {
      const nb::object found = adapter_.attr("action_masks")();
      if (!found.is_none()) std::ranges::copy(memory_of(found), mask.begin());
      return !found.is_none();
    });
  }

  bool compute_reward(std::span<const float> achieved, std::span<const float> desired,
                      std::span<float> rewards) const override {
    return ask_of_goals("compute_reward", achieved, desired, rewards);
  }
  bool compute_terminated(std::span<const float> achieved, std::span<const float> desired,
                          std::span<float> terminated) const override {
    return ask_of_goals("compute_terminated", achieved, desired, terminated);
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

  template <class Result = void, class... Arguments>
  Result call(const char* method, const Arguments&... arguments) const {
    return in_python([&] {
      [[maybe_unused]] const nb::object result = adapter_.attr(method)(arguments...);
      if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
    });
  }

  void copy_observation(std::span<float> observation, const char* method) const {
    if (const int64_t bad = rl::detail::first_non_finite(observation_); bad >= 0) {
      detail::refuse("env.{}() returned an observation with {} at position {}", method,
                     std::isnan(observation_[bad]) ? "NaN" : "infinity", bad);
    }
    std::ranges::copy(observation_, observation.begin());
  }

  rl::Space observations_;
  rl::Space actions_;
  std::span<float> observation_;
  std::span<float> action_;
  bool is_sub_env_;
  bool replays_;
  bool was_autoreset_ = false;
  std::optional<rl::detail::EpisodeTotals> finished_;
  /// The unbound step() of the adapter's class. A bound method would be a second reference to the adapter,
  /// which Python's garbage collector would not see.
  nb::object step_;
  nb::object adapter_;
};

}  // namespace

std::unique_ptr<rl::Env> env_from_adapter(nb::object adapter) {
  return std::make_unique<PythonEnv>(std::move(adapter));
}

void register_gymnasium() {
  rl::detail::external_env_factory() = {
      [](const std::string& id) {
        return in_python(
            [&] { return env_from_adapter(nb::module_::import_("tachy._envs").attr("adapter_for_id")(id)); });
      },
      [](const std::string& id, const Path& video) {
        return in_python([&] {
          return env_from_adapter(nb::module_::import_("tachy._video").attr("recorder_for_id")(id, video));
        });
      }};
}

}  // namespace tachy::python
