#include <tachy/core/detail/fail.h>
#include <tachy/experiment/detail/formats.h>
#include <tachy/experiment/detail/run_folder.h>
#include <tachy/rl/detail/players.h>
#include <tachy/rl/detail/training.h>
#include <tachy/rl/onnx.h>

#include "common.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using detail::refuse;
using experiment::Settings;
using rl::detail::Training;

/// Before the names of what a saved agent holds beyond its model.
constexpr const char* kTrainingPrefix = "training.";

/// Whether a part of an agent's state tells where it was in its environments, and not what it has learned.
bool is_position(const std::string& name) {
  return rl::detail::Players::owns(name) || name.starts_with("buffer.") || name.starts_with("rollout.") ||
         name.ends_with("rng") || name == "pending" || name == "metrics" || name == "updates" ||
         name == "returns" || name == "noise" || name == "shuffles";
}

Path checkpoint_path(const Path& path) {
  return std::filesystem::is_directory(path) ? path / experiment::detail::kCheckpointFile : path;
}

/// What an agent needs to learn on: from a run's folder, a checkpoint, or a file of Agent::save().
TensorFile training_in(const Path& path) {
  const Path file = checkpoint_path(path);
  if (load_safetensors(file).metadata["tachy"] == "checkpoint")
    return experiment::detail::read_checkpoint(file);
  TensorFile model = experiment::detail::read_model(file);
  model.tensors = under_prefix(kTrainingPrefix, model.tensors);
  if (model.tensors.empty())
    refuse("{} holds only a policy; to learn on, give the folder of its run, or a file from save()",
           file.string());
  return model;
}

Settings stored_settings(const Path& path) {
  const TensorFile file = training_in(path);
  if (!file.metadata.contains("config"))
    refuse("{} does not say what options it was trained with", path.string());
  return experiment::parse_config(file.metadata.at("config"), path.string());
}

/// A policy that was loaded, or a Training with its own.
class Agent {
 public:
  Agent(const Path& path, uint64_t seed, const std::string& device)
      : loaded_(rl::load_policy(path, seed, device == "auto" ? Device() : parse_device(device))),
        file_(experiment::detail::read_model(experiment::detail::model_path(path))) {}

  Agent(const Settings& settings, bool is_new, const std::optional<nb::callable>& make,
        int64_t observation_size, const std::optional<nb::object>& evaluation) {
    std::optional<Training::OwnEnvs> own;
    if (make) {
      const auto next = [&] {
        const nb::gil_scoped_acquire lock;
        return hosted_env((*make)());
      };
      own = {next, observation_size, evaluation ? hosted_env(*evaluation) : nullptr};
    }
    const nb::gil_scoped_release unlock;
    training_.emplace(settings, is_new, own);
  }

  Floats predict(const Given<float>& rows, bool greedy) {
    const Turn turn(holder_);
    Tensor actions;
    {
      const nb::gil_scoped_release unlock;
      if (rows.shape(0) != 1) {
        actions = policy().act(to_tensor(rows), greedy);
      } else {
        std::vector<float> action(policy().action_space().size());
        policy().predict({rows.data(), rows.size()}, action, greedy);
        actions = Tensor::from(action, {1, std::ssize(action)});
      }
    }
    return to_numpy(actions);
  }

  experiment::Scores learn(int64_t budget, const Session& session) {
    const Turn turn(holder_);
    turn.require_outermost("learn()");
    training().set_budget(budget);
    return drive(training().job(), session);
  }

  void save(const Path& path) {
    const Turn turn(holder_);
    TensorFile file = training_ ? agent().model() : file_;
    if (training_) {
      NamedTensors state = agent().state();
      std::erase_if(state, [](const auto& entry) { return is_position(entry.first); });
      file.tensors.merge(with_prefix(kTrainingPrefix, state));
      file.metadata["config"] = training().plan().set.toml();
    }
    if (const std::string name = experiment::detail::first_not_finite(file.tensors); !name.empty())
      detail::fail("'{}' holds NaN or infinity, so it is not saved", name);
    experiment::detail::write_model(path, std::move(file));
  }

  void save_checkpoint(const Path& path) {
    const Turn turn(holder_);
    Settings metadata{{"config", training().plan().set.toml()}};
    for (const auto& [name, value] : labels()) {
      if (name.ends_with("_parts")) metadata[name] = value;
    }
    agent().save_checkpoint(path, metadata);
  }

  void restore(const Path& path) {
    agent().restore(experiment::detail::read_checkpoint(checkpoint_path(path)));
  }

  void start_from(const Path& path) {
    NamedTensors state = training_in(path).tensors;
    std::erase_if(state, [](const auto& entry) { return is_position(entry.first); });
    for (const auto& [name, tensor] : snapshot(agent().state())) {
      if (is_position(name)) state[name] = tensor;
    }
    try {
      agent().load_state(state);
    } catch (const InputError& error) {
      refuse("{} does not fit this environment and these options: {}", path.string(), error.what());
    }
  }

  /// Runs `use` on the agent, unless another thread has it.
  template <class Use>
  auto with(const Use& use) {
    const Turn turn(holder_);
    return use(agent());
  }

  void export_onnx(const Path& path) {
    const Turn turn(holder_);
    rl::export_onnx(policy(), path, labels());
  }

  const rl::Policy& policy() { return training_ ? agent().policy() : *loaded_; }
  Settings labels() { return training_ ? agent().model().metadata : file_.metadata; }

  Training& training() {
    if (!training_)
      refuse("this agent was loaded without an environment, so it only predicts; use load(path, env)");
    return *training_;
  }

 private:
  rl::Agent& agent() { return training().agent(); }

  std::optional<Training> training_;
  std::unique_ptr<rl::Policy> loaded_;
  TensorFile file_;
  Turn::Holder holder_;
};

std::vector<std::tuple<std::string, std::string, std::string, std::string>> options_of(
    const std::string& algo) {
  std::vector<std::tuple<std::string, std::string, std::string, std::string>> rows;
  for (const auto& [name, help, form, value] : rl::detail::Plan(algo).set.help())
    rows.emplace_back(name, form, value, help);
  return rows;
}

}  // namespace

void bind_agents(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  module.def("native_ids", rl::env_ids);
  module.def("agent_options", options_of, "algo"_a, "The name, form, default and help of each.");
  module.def("stored_settings", stored_settings, "path"_a, Unlocked());
  nb::class_<Agent>(module, "Agent")
      .def(nb::init<const Path&, uint64_t, const std::string&>(), "path"_a, "seed"_a, "device"_a)
      .def(nb::init<const Settings&, bool, const std::optional<nb::callable>&, int64_t,
                    const std::optional<nb::object>&>(),
           "settings"_a, "is_new"_a, "make"_a.none(), "observation_size"_a, "evaluation"_a.none())
      .def("predict", &Agent::predict, "rows"_a, "greedy"_a)
      .def("learn", &Agent::learn, "budget"_a, "session"_a)
      .def("save", &Agent::save, "path"_a, Unlocked())
      .def("save_checkpoint", &Agent::save_checkpoint, "path"_a, Unlocked())
      .def("restore", &Agent::restore, "path"_a, Unlocked())
      .def("start_from", &Agent::start_from, "path"_a, Unlocked())
      .def("export_onnx", &Agent::export_onnx, "path"_a, Unlocked())
      .def("evaluates", [](Agent& self) { return static_cast<bool>(self.training().job().evaluate); })
      .def("labels", &Agent::labels)
      .def("sizes",
           [](Agent& self) {
             const rl::Policy& policy = self.policy();
             return std::tuple(policy.observation_size(), policy.action_space().size(),
                               policy.action_space().count());
           })
      .def("settings", [](Agent& self) { return self.training().plan().set.settings(); })
      .def("steps", [](Agent& self) { return self.with([](rl::Agent& agent) { return agent.steps(); }); })
      .def("updates", [](Agent& self) { return self.with([](rl::Agent& agent) { return agent.updates(); }); })
      .def("metrics",
           [](Agent& self) { return self.with([](rl::Agent& agent) { return agent.latest_metrics(); }); })
      .def(
          "declare",
          [](Agent& self, const std::string& name) {
            self.with([&](rl::Agent& agent) { agent.metrics().declare(name); });
          },
          "name"_a)
      .def(
          "record",
          [](Agent& self, const std::string& name, double value) {
            self.with([&](rl::Agent& agent) { agent.metrics().add(name, value); });
          },
          "name"_a, "value"_a);
}

}  // namespace tachy::python
