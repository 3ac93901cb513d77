// Gymnasium's environments, through the adapters of tachy/_adapters.py. Values cross in two arrays of the
// adapter's.

#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/rl/envs/hosted_env.h>

#include "common.h"

namespace tachy::python {
namespace {

using Row = nb::ndarray<float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class Call>
auto in_python(const Call& call) {
  const nb::gil_scoped_acquire lock;
  try {
    return call();
  } catch (nb::python_error& error) {
    rethrow(error);
  }
}

std::span<float> memory_of(nb::handle array) {
  const auto row = nb::cast<Row>(array, false);
  return {row.data(), row.size()};
}

rl::Space space_of(nb::handle codec) {
  if (const auto count = nb::cast<int64_t>(codec.attr("choices")); count > 0)
    return rl::Space::discrete(count);
  const auto bound = [&](const char* name) {
    return nb::cast<std::vector<float>>(codec.attr(name).attr("tolist")());
  };
  return rl::Space::box(bound("low"), bound("high"));
}

class PythonEnv final : public rl::detail::HostedEnv {
 public:
  explicit PythonEnv(nb::object adapter)
      : observations_(space_of(adapter.attr("observations"))),
        actions_(space_of(adapter.attr("actions"))),
        observation_(memory_of(adapter.attr("observation"))),
        action_(memory_of(adapter.attr("action"))),
        is_member_(nb::cast<bool>(adapter.attr("is_member"))),
        replays_(nb::cast<bool>(adapter.attr("replays"))),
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
  experiment::Settings labels() const override { return ask<experiment::Settings>("labels"); }
  bool is_member() const override { return is_member_; }
  void announce(std::span<const float> action) override { std::ranges::copy(action, action_.begin()); }
  bool was_idle() const override { return was_idle_; }
  std::optional<rl::detail::EpisodeTotals> finished_episode() const override { return finished_; }
  bool replays_on_resume() const override { return replays_; }

  std::string changed_name() const override { return ask<std::string>("changed_name"); }
  std::string save_state() const override { return ask<std::string>("save_state"); }
  bool load_state(const std::string& state) override { return ask<bool>("load_state", state); }
  bool rewind(const std::string& state) override { return ask<bool>("rewind", state); }
  void start_evaluation() override {
    in_python([&] { adapter_.attr("start_evaluation")(); });
  }

  void reset(uint64_t seed, std::span<float> observation) override {
    // NumPy's older generators take 32 bits, and many a simulator a signed int.
    in_python([&] { adapter_.attr("reset")(seed >> 33); });
    take(observation, "reset");
  }

  rl::Outcome step(std::span<const float> action, std::span<float> observation) override {
    announce(action);
    using Result = std::tuple<double, bool, bool, bool, std::optional<std::pair<double, double>>>;
    const auto [reward, terminated, truncated, idle, episode] =
        in_python([&] { return nb::cast<Result>(step_(adapter_)); });
    was_idle_ = idle;
    finished_.reset();
    if (episode) finished_ = {episode->first, episode->second};
    take(observation, "step");
    return {reward, terminated, truncated};
  }

 private:
  template <class Result, class... Arguments>
  Result ask(const char* method, const Arguments&... arguments) const {
    return in_python([&] { return nb::cast<Result>(adapter_.attr(method)(arguments...)); });
  }

  void take(std::span<float> observation, const char* call) const {
    const auto bad = std::ranges::find_if(observation_, [](float x) { return !std::isfinite(x); });
    if (bad != observation_.end()) {
      detail::refuse("env.{}() returned an observation with {} at position {}", call,
                     std::isnan(*bad) ? "NaN" : "infinity", bad - observation_.begin());
    }
    std::ranges::copy(observation_, observation.begin());
  }
  rl::Space observations_;
  rl::Space actions_;
  std::span<float> observation_;
  std::span<float> action_;
  bool is_member_;
  bool replays_;
  bool was_idle_ = false;
  std::optional<rl::detail::EpisodeTotals> finished_;
  /// The function of the adapter's class. A bound method would be a second reference to the adapter, which
  /// Python's garbage collector would not see.
  nb::object step_;
  nb::object adapter_;
};

}  // namespace

std::unique_ptr<rl::Env> hosted_env(nb::object adapter) {
  return std::make_unique<PythonEnv>(std::move(adapter));
}

void host_gymnasium() {
  rl::detail::env_host() = {
      [](const std::string& id) {
        return in_python(
            [&] { return hosted_env(nb::module_::import_("tachy._envs").attr("adapter_for_id")(id)); });
      },
      [](const std::string& id, const Path& video) {
        return in_python(
            [&] { return hosted_env(nb::module_::import_("tachy._video").attr("filmed")(id, video)); });
      }};
}

}  // namespace tachy::python
