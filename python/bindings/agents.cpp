#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/experiment/run/destination.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/summary.h>
#include <tachy/rl/envs/space_values.h>
#include <tachy/rl/export_c.h>
#include <tachy/rl/off_policy.h>
#include <tachy/rl/onnx.h>
#include <tachy/rl/policies/backbone.h>
#include <tachy/rl/policies/model_file.h>
#include <tachy/rl/train/training.h>

#include "arrays.h"
#include "rl/parts.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using detail::refuse;
using experiment::Role;
using experiment::Settings;
using rl::detail::Training;

/// The state in a file of Agent::save(): all that was learned, without the experience or the loop's position.
const std::set<Role> kLearnedRoles{Role::weights, Role::statistics, Role::auxiliary, Role::optimizer};

bool is_checkpoint_of_run(const Path& path) {
  try {
    return path.filename() == experiment::detail::kCheckpointFile &&
           detail::map_safetensors(path).metadata.contains("summary");
  } catch (const InputError&) {
    return false;
  }
}

/// The name, kind and sizes of each leaf, as in Leaf of tachy/_spaces.py.
std::vector<std::tuple<std::string, std::string, std::vector<int64_t>>> leaves_of(const rl::Space& space) {
  std::vector<std::tuple<std::string, std::string, std::vector<int64_t>>> all;
  for (const auto& [name, offset, leaf] : space.leaves()) {
    if (leaf.mask_size() > 0)
      all.emplace_back(name, leaf.is_discrete() ? "discrete" : "multi_discrete", leaf.counts());
    if (leaf.mask_size() == 0)
      all.emplace_back(name, leaf.kind() == rl::Space::Kind::bytes ? "bytes" : "box", leaf.shape());
  }
  return all;
}

/// A recurrent state as [tensors, layers, width], where an LSTM has two tensors; there are none without
/// memory.
std::tuple<int64_t, int64_t, int64_t> state_shape_of(const rl::Policy& policy) {
  const auto* built_in = dynamic_cast<const rl::NetworkPolicy*>(&policy);
  if (policy.state_size() == 0 || built_in == nullptr)
    return {policy.state_size() > 0, 1, policy.state_size()};
  const rl::BackboneOptions& options = built_in->body().backbone().options;
  return {options.recurrent == "lstm" ? 2 : 1, options.n_lstm_layers, options.lstm_hidden_size};
}

/// The state to continue training from, read once from a run's folder, a checkpoint or a file of
/// Agent::save().
struct SavedAgent {
  /// If it `resumes` a folder whose overwrite was interrupted, it reads the new run and not the old one.
  SavedAgent(const Path& given, bool resumes) : path(detail::expand_home(given)) {
    const bool is_folder = std::filesystem::is_directory(path);
    if (is_folder && resumes) path = experiment::detail::folder_to_resume(path);
    const Path source = is_folder ? path / experiment::detail::kCheckpointFile : path;
    const bool is_checkpoint = experiment::detail::is_checkpoint(detail::map_safetensors(source));
    file = !is_checkpoint ? experiment::detail::read_model(source)
           : resumes      ? experiment::detail::read_checkpoint(source)
                          : experiment::detail::read_checkpoint_alone(source);
    if (file.metadata.contains("config")) return;
    if (is_checkpoint) refuse("{} does not say what options it was trained with", path.string());
    refuse("{} holds only a policy; to continue training, give the folder of its run, or a file from save()",
           source.string());
  }

  Settings settings() const { return experiment::parse_config(file.metadata.at("config"), path.string()); }

  /// The state of the first environment, which only a checkpoint has.
  nb::bytes env_state() const {
    const auto state = file.tensors.find("envs.0.state");
    const auto bytes =
        state == file.tensors.end() ? std::vector<uint8_t>() : state->second.to_vector<uint8_t>();
    return nb::bytes(bytes.data(), bytes.size());
  }

  experiment::Scores evaluation() const {
    const auto summary = file.metadata.find("summary");
    return summary == file.metadata.end() ? experiment::Scores()
                                          : experiment::detail::parse_summary(summary->second).eval;
  }

  Path path;
  TensorFile file;
};

/// The C++ side of a Python agent: either a Training, or a loaded policy that only predicts.
class Agent {
 public:
  Agent(const Path& path, const experiment::OptionValue& given_seed, const std::string& device,
        nb::object parts)
      : parts_(std::move(parts)) {
    const auto seed = given_seed.as<int64_t>("seed", experiment::Range::at_least(0));
    Path source;
    {
      const EngineCall call;
      source = experiment::detail::model_path(path);
      file_ = experiment::detail::read_model(source);
    }
    file_.metadata = nb::cast<experiment::Metadata>(parts_.attr("fit_to_model")(file_.metadata, source));
    const rl::detail::OwnParts own = own_parts(parts_);
    const EngineCall call;
    loaded_ =
        rl::detail::policy_of_model(file_, source, seed, device == "auto" ? Device() : parse_device(device),
                                    own.makers.actor, own.makers.encoder, own.policy);
  }

  Agent(const Settings& settings, bool is_new, const std::optional<nb::callable>& make,
        int64_t observation_size, const std::optional<nb::object>& evaluation, nb::object parts)
      : parts_(std::move(parts)) {
    const auto host = [this](const nb::object& adapter) {
      adapters_.push_back(adapter);
      return env_from_adapter(adapter);
    };
    std::optional<Training::OwnEnvs> own;
    if (make) {
      const auto next = [&](int64_t /*count*/) {
        const nb::gil_scoped_acquire lock;
        return host((*make)());
      };
      has_evaluation_adapter_ = evaluation.has_value();
      own = {next, observation_size, evaluation ? host(*evaluation) : nullptr};
    }
    const rl::detail::OwnParts makers = own_parts(parts_);
    const EngineCall call;
    training_ = std::make_unique<Training>(settings, is_new, own, makers);
  }

  ~Agent() {
    // Closing an environment runs Python, which may end this thread in the middle of a destructor.
    if (must_exit()) std::ignore = training_.release();
  }
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  /// Shows Python's garbage collector the adapters and the user's parts, which may refer back to the agent.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    for (const nb::handle adapter : nb::inst_ptr<Agent>(self)->adapters_) Py_VISIT(adapter.ptr());
    Py_VISIT(nb::inst_ptr<Agent>(self)->parts_.ptr());
    return 0;
  }

  /// The actions for rows of observations, and the recurrent state after them.
  std::pair<nb::object, nb::object> predict(const InputArray<float>& rows,
                                            const std::optional<InputArray<float>>& masks,
                                            const std::optional<InputArray<float>>& state, bool greedy) {
    rl::Policy::Decision result;
    {
      const EngineCall call;
      result = rows.shape(0) == 1 ? predict_one(rows, masks, state, greedy)
                                  : predict_batch(rows, masks, state, greedy);
    }
    return {to_array(result.action.to(DType::float32)), state ? to_array(result.state) : nb::none()};
  }

  /// Trains up to step `end` of a run whose schedules span `budget` steps.
  void learn(int64_t end, int64_t budget, bool evaluates, nb::handle session) {
    const ExclusiveUse use(holder);
    use.require_outermost("learn()");
    training().set_budget(budget);
    experiment::Job job = training().job();
    job.options.steps = end;
    if (!evaluates) job.evaluate = nullptr;
    run_session(job, session);
  }

  /// Writes the model, and unless `only_policy` the critics, optimisers and options that more training needs.
  void save(const Path& path, bool only_policy) {
    TensorFile file = training_ ? agent().model() : file_;
    if (only_policy) {
      file.tensors = policy().model().tensors;
      file.metadata.erase("config");
    } else if (training_) {
      file.tensors.merge(agent().state_of(kLearnedRoles));
      file.metadata["config"] = training().plan().set.toml();
      if (const std::string text = wrapper_statistics(); !text.empty())
        file.metadata["wrapper_statistics"] = text;
    }
    experiment::detail::write_model(path, std::move(file));
  }

  /// The state of the generator that predict() samples actions from.
  std::vector<int64_t> sampler_state() {
    return dynamic_cast<const rl::NetworkPolicy&>(policy()).rng().state().to_vector<int64_t>();
  }

  void set_sampler_state(const std::vector<int64_t>& state) { loaded_->rng().state().copy_from(state); }

  void save_checkpoint(const Path& path) {
    if (is_checkpoint_of_run(detail::expand_home(path))) {
      refuse("{} is a run's own checkpoint, which learn() keeps up to date; give another name",
             path.string());
    }
    agent().save_checkpoint(path, {{"config", training().plan().set.toml()}});
  }

  /// Restores the whole state of a checkpoint.
  void restore(const SavedAgent& saved) {
    if (!experiment::detail::is_checkpoint(saved.file))
      refuse("{} is a model and not a checkpoint; to train from its weights, use load(path, env)",
             saved.path.string());
    with_path_in_errors(saved, [&] { agent().restore(saved.file); });
  }

  /// Loads the weights, statistics and optimisers, and stays at step 0.
  void start_from(const SavedAgent& saved) {
    with_path_in_errors(saved, [&] { agent().load_state_of(kLearnedRoles, saved.file.tensors); });
    if (auto* off_policy = dynamic_cast<rl::OffPolicyAgent*>(&agent())) off_policy->skip_random_actions();
  }

  int64_t steps() { return agent().steps(); }
  int64_t updates() { return agent().updates(); }
  std::map<std::string, double> metrics() { return agent().latest_metrics(); }
  void declare(const std::string& name) { agent().metrics().declare(name); }
  void record(const std::string& name, double value) { agent().metrics().add(name, value); }
  void export_c(const Path& path) { rl::export_c(policy(), path, labels()); }
  void export_onnx(const Path& path) { rl::export_onnx(policy(), path, labels()); }

  /// The adapters of the training environments; none if the agent was given an id.
  std::vector<nb::handle> training_adapters() const {
    return {adapters_.begin() + (has_evaluation_adapter_ ? 1 : 0), adapters_.end()};
  }

  const rl::Policy& policy() { return training_ ? agent().policy() : *loaded_; }
  experiment::Metadata labels() { return training_ ? agent().model_metadata() : file_.metadata; }

  Training& training() {
    if (!training_)
      refuse(
          "this agent was copied, or loaded without an environment, so it only predicts; use load(path, "
          "env)");
    return *training_;
  }

  ExclusiveUse::Holder holder;

 private:
  rl::Agent& agent() { return training().agent(); }

  using OptionalRows = std::optional<InputArray<float>>;

  rl::Policy::Decision predict_one(const InputArray<float>& row, const OptionalRows& mask,
                                   const OptionalRows& state, bool greedy) {
    const auto floats = [](const OptionalRows& given) {
      return given ? std::span(given->data(), given->size()) : std::span<const float>();
    };
    std::vector<float> action(policy().action_space().size());
    std::vector<float> memory(floats(state).begin(), floats(state).end());
    policy().predict({row.data(), row.size()}, action, {greedy, floats(mask), memory});
    return {Tensor::from(action, {1, action.size()}),
            state ? Tensor::from(memory, {1, memory.size()}) : Tensor()};
  }

  rl::Policy::Decision predict_batch(const InputArray<float>& rows, const OptionalRows& masks,
                                     const OptionalRows& state, bool greedy) {
    const rl::Space& actions = policy().action_space();
    for (size_t i = 0, size = actions.mask_size(); masks && i < masks->shape(0); ++i) {
      if (rl::detail::first_without_choice({masks->data() + i * size, size}, actions) >= 0)
        refuse("predict: the action mask of observation {} allows no choice", i);
    }
    const NoGrad no_history;
    const auto tensor = [](const OptionalRows& given) { return given ? to_tensor(*given) : Tensor(); };
    rl::Policy::Decision result = policy().decide(to_tensor(rows), tensor(masks), tensor(state), greedy);
    if (!experiment::detail::first_not_finite({{"actions", result.action}}).empty())
      detail::fail("predict: an action is not finite; an observation or the weights are too large");
    return result;
  }

  std::string wrapper_statistics() const {
    if (training_adapters().empty()) return "";
    return in_python([&] { return nb::cast<std::string>(training_adapters()[0].attr("statistics_text")()); });
  }

  static void with_path_in_errors(const SavedAgent& saved, const std::function<void()>& load) {
    try {
      load();
    } catch (const InputError& error) {
      refuse("{} does not fit this environment and these options: {}", saved.path.string(), error.what());
    }
  }

  /// The Parts of tachy/_parts.py.
  nb::object parts_;
  /// Borrowed references: each adapter is kept alive by its environment in `training_`.
  std::vector<nb::handle> adapters_;
  /// Whether the first of `adapters_` is the evaluation environment's.
  bool has_evaluation_adapter_ = false;
  std::unique_ptr<Training> training_;
  std::unique_ptr<rl::NetworkPolicy> loaded_;
  TensorFile file_;
};

}  // namespace

void bind_agents(nb::module_& module) {
  using Unlocked = nb::call_guard<EngineCall>;
  module.def("native_ids", rl::env_ids);
  module.def(
      "agent_options",
      [](const std::string& algo, nb::handle parts) {
        return rl::detail::Plan(algo, parts.is_none() ? rl::detail::OwnParts() : own_parts(parts)).set.help();
      },
      "algo"_a, "parts"_a = nb::none());
  nb::class_<SavedAgent>(module, "SavedAgent")
      .def(nb::init<const Path&, bool>(), "path"_a, "resumes"_a, Unlocked())
      .def("settings", &SavedAgent::settings)
      .def("evaluation", &SavedAgent::evaluation)
      .def("env_state", &SavedAgent::env_state)
      .def("labels", [](const SavedAgent& self) { return self.file.metadata; });
  static const std::array<PyType_Slot, 2> kSlots{
      {{Py_tp_traverse, reinterpret_cast<void*>(&Agent::traverse)}, {}}};
  nb::class_<Agent>(module, "Agent", nb::type_slots(kSlots.data()))
      .def(nb::init<const Path&, const experiment::OptionValue&, const std::string&, nb::object>(), "path"_a,
           "seed"_a, "device"_a, "parts"_a)
      .def(nb::init<const Settings&, bool, const std::optional<nb::callable>&, int64_t,
                    const std::optional<nb::object>&, nb::object>(),
           "settings"_a, "is_new"_a, "make"_a.none(), "observation_size"_a, "evaluation"_a.none(), "parts"_a)
      .def("predict", exclusive(&Agent::predict), "rows"_a, "masks"_a.none(), "state"_a.none(), "greedy"_a)
      .def("learn", &Agent::learn, "end"_a, "budget"_a, "evaluates"_a, "session"_a)
      .def("save", exclusive(&Agent::save), "path"_a, "only_policy"_a, Unlocked())
      .def("sampler_state", exclusive(&Agent::sampler_state))
      .def("set_sampler_state", &Agent::set_sampler_state, "state"_a)
      .def("save_checkpoint", exclusive(&Agent::save_checkpoint), "path"_a, Unlocked())
      .def("restore", &Agent::restore, "saved"_a, Unlocked())
      .def("start_from", &Agent::start_from, "saved"_a, Unlocked())
      .def("export_c", exclusive(&Agent::export_c), "path"_a, Unlocked())
      .def("export_onnx", exclusive(&Agent::export_onnx), "path"_a, Unlocked())
      .def("evaluates", [](Agent& self) { return static_cast<bool>(self.training().job().evaluate); })
      .def("labels", &Agent::labels)
      .def("training_adapters", &Agent::training_adapters)
      .def("observation_leaves", [](Agent& self) { return leaves_of(self.policy().observation_space()); })
      .def("action_leaves", [](Agent& self) { return leaves_of(self.policy().action_space()); })
      .def("state_shape", [](Agent& self) { return state_shape_of(self.policy()); })
      .def("settings", [](Agent& self) { return self.training().plan().set.settings(); })
      .def("steps", exclusive(&Agent::steps))
      .def("updates", exclusive(&Agent::updates))
      .def("metrics", exclusive(&Agent::metrics))
      .def("declare", exclusive(&Agent::declare), "name"_a)
      .def("record", exclusive(&Agent::record), "name"_a, "value"_a);
}

}  // namespace tachy::python
