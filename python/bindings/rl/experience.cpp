// Batches of experience, compiled functions of rollouts, and replay buffers that are written in Python.

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/run/state.h>
#include <tachy/rl/envs/streams.h>
#include <tachy/rl/rollout_agent.h>

#include "arrays.h"
#include "casters.h"
#include "rl/parts.h"

namespace tachy::python {
namespace {

using namespace nb::literals;
using detail::refuse;
using rl::Rollout;
using rl::Transitions;

/// An update cannot call Python, so prepare() takes the sample and writes it into tensors that the update
/// reads. The update leaves its TD errors in a tensor, and the buffer gets them before its next call.
class PythonReplay final : public rl::Replay {
 public:
  PythonReplay(Reference buffer, const rl::ReplaySpec& spec, uint64_t seed)
      : buffer_(std::move(buffer)),
        spec_(spec),
        takes_priorities_(has("set_priorities")),
        hears_of_ends_(has("end_episode")),
        rng_(seed) {}

  int64_t size() const override { return size_; }

  void add(const rl::Transition& transition) override {
    const nb::gil_scoped_acquire lock;
    const auto row = [](std::span<const float> values) { return to_array(Tensor::from(values)); };
    nb::dict columns;
    if (!spec_.columns.empty()) {
      const Tensor floats = unsqueeze(Tensor::from(transition.columns), 0);
      for (const auto& [name, column] : split_columns(floats, spec_.columns))
        columns[name.c_str()] = to_array(column[0]);
    }
    call("add", nb::module_::import_("tachy.rl")
                    .attr("Transition")(transition.env, row(transition.obs), row(transition.action),
                                        transition.reward, row(transition.next_obs), transition.terminated,
                                        columns));
    size_ = static_cast<int64_t>(nb::len(buffer_.object()));
  }

  void end_episode(int64_t env) override {
    if (hears_of_ends_) with_gil([&] { call("end_episode", env); });
  }

  void prepare(int64_t batch_size, double progress) override {
    const nb::gil_scoped_acquire lock;
    if (has("prepare")) call("prepare", batch_size, progress);
    const nb::object result = call("sample", batch_size, Rng(rng_));
    if (!nb::isinstance<Transitions>(result))
      refuse_type("a tachy.rl.Transitions from the buffer's sample()", result);
    const auto& given = nb::cast<const Transitions&>(result);
    if (!batch_.obs.defined()) allocate(batch_size, given.weight.defined());
    if (given.weight.defined() != has_weights_)
      refuse("the buffer's sample() must give weights always or never");
    write("obs", batch_.obs, given.obs);
    write("action", batch_.action, given.action);
    write("reward", batch_.reward, given.reward);
    write("next_obs", batch_.next_obs, given.next_obs);
    write("terminated", batch_.terminated, given.terminated);
    if (has_weights_) write("weight", batch_.weight, given.weight);
    for (const auto& [name, column] : batch_.columns) {
      if (!given.columns.contains(name)) refuse("the buffer's sample() gave no column '{}'", name);
      write(name, column, given.columns.at(name));
    }
    if (takes_priorities_) errors_.assign(full({batch_size}, -1));
    awaits_errors_ = takes_priorities_;
  }

  Transitions sample(int64_t batch_size, const Rng& /*rng*/) const override {
    const int64_t first = detail::current_shard().first;
    Transitions own = batch_;
    for (Tensor* part : {&own.obs, &own.action, &own.reward, &own.next_obs, &own.terminated, &own.weight}) {
      if (part->defined()) *part = slice(*part, 0, first, first + batch_size);
    }
    for (auto& [name, column] : own.columns) column = slice(column, 0, first, first + batch_size);
    return own;
  }

  void set_priorities(const Tensor& errors) override {
    if (!takes_priorities_) return;
    const int64_t before = detail::current_shard().first;
    errors_.assign(sum_over_ranks(pad(errors, {{before, errors_.numel() - before - errors.numel()}})));
  }

  NamedTensors state() const override {
    const nb::gil_scoped_acquire lock;
    NamedTensors all =
        has("state") ? with_prefix("own.", Convert<NamedTensors>::from(call("state"))) : NamedTensors();
    all["rng"] = rng_.state();
    return all;
  }

  void check_state(const NamedTensors& state) const override { experiment::detail::tensor_in(state, "rng"); }

  void load_state(const NamedTensors& state) override {
    const nb::gil_scoped_acquire lock;
    rng_.state().assign(state.at("rng"));
    if (has("load_state")) {
      nb::dict arrays;
      for (const auto& [name, tensor] : under_prefix("own.", state))
        arrays[name.c_str()] = to_array(clone(tensor));
      call("load_state", arrays);
    } else {
      detail::warn_once(
          "the replay buffer has no state() and load_state(), so the run continues with an empty one");
    }
    size_ = static_cast<int64_t>(nb::len(buffer_.object()));
  }

 private:
  bool has(const char* name) const { return nb::hasattr(buffer_.object(), name); }

  template <class... Arguments>
  nb::object call(const char* name, const Arguments&... arguments) const {
    note_python_ran();
    // The first error is still negative if the update failed.
    if (std::exchange(awaits_errors_, false) && errors_[0].item<float>() >= 0)
      buffer_.object().attr("set_priorities")(to_array(clone(errors_.to(Device()))));
    return buffer_.object().attr(name)(arguments...);
  }

  void allocate(int64_t rows, bool has_weights) {
    const auto make = [&](Shape shape, DType dtype = DType::float32) {
      shape.insert(0, rows);
      return ones(shape, dtype, spec_.device);
    };
    batch_ = {make({spec_.obs_size()}), make({spec_.action_size}), make({}), make({spec_.obs_size()}),
              make({})};
    has_weights_ = has_weights;
    // Only a batch with weights is asked for its errors.
    if (has_weights || takes_priorities_) batch_.weight = make({});
    for (const rl::Column& column : spec_.columns)
      batch_.columns[column.name] = make(column.shape, column.dtype);
    errors_ = make({});
  }

  static void write(std::string_view name, const Tensor& target, const Tensor& given) {
    if (given.shape() != target.shape())
      refuse("the buffer's sample() gave {} of shape {}, and not {}", name, to_string(given.shape()),
             to_string(target.shape()));
    target.assign(detach(given).to(target.dtype()).to(target.device()));
  }

  Reference buffer_;
  rl::ReplaySpec spec_;
  bool takes_priorities_;
  bool hears_of_ends_;
  Rng rng_;
  int64_t size_ = 0;
  Transitions batch_;
  bool has_weights_ = false;
  Tensor errors_;
  mutable bool awaits_errors_ = false;
};

/// The Python class rl.RolloutFunction.
class RolloutFunctionObject {
 public:
  explicit RolloutFunctionObject(const Reference& function)
      : compiled_([this, function](const Rollout& rollout, const std::vector<Tensor>& more) {
          const nb::gil_scoped_acquire lock;
          nb::list arguments;
          arguments.append(nb::cast(rollout, nb::rv_policy::copy));
          for (const Tensor& tensor : more) arguments.append(tensor);
          const nb::object result = function.call(nb::tuple(arguments));
          gives_metrics_ = tensor_in(result) != nullptr;
          if (gives_metrics_) return std::vector{mean_over_ranks(*tensor_in(result))};
          return result.is_none() ? std::vector<Tensor>() : Convert<std::vector<Tensor>>::from(result);
        }) {}

  nb::object operator()(const Rollout& rollout, const nb::args& more) {
    const ExclusiveUse use(holder_);
    use.require_outermost("a RolloutFunction");
    const auto tensors = Convert<std::vector<Tensor>>::from(more);
    std::vector<Tensor> results;
    {
      const EngineCall call;
      results = compiled_(rollout, tensors);
    }
    return gives_metrics_ ? nb::cast(results.front()) : nb::cast(results);
  }

 private:
  ExclusiveUse::Holder holder_;
  bool gives_metrics_ = false;
  rl::RolloutFunction<std::vector<Tensor>, std::vector<Tensor>> compiled_;
};

/// Binds `columns` as a dict that cannot be changed in place, since that would change only a copy.
template <class Batch>
void bind_columns(nb::class_<Batch>& type) {
  type.def_prop_rw(
      "columns", [](const Batch& self) { return nb::steal(PyDictProxy_New(nb::cast(self.columns).ptr())); },
      [](Batch& self, const NamedTensors& columns) { self.columns = columns; },
      "Those from add_column(), by name.");
  type.def("__copy__", [](const Batch& self) { return self; });
}

void bind_batches(nb::module_& module) {
  nb::class_<Transitions> transitions(module, "Transitions",
                                      "A batch of transitions, with a row or a number for each.");
  transitions
      .def(
          "__init__",
          [](Transitions* self, const Tensor& obs, const Tensor& action, const Tensor& reward,
             const Tensor& next_obs, const Tensor& terminated, const std::optional<Tensor>& weight,
             const std::optional<NamedTensors>& columns) {
            new (self) Transitions{obs,
                                   action,
                                   reward,
                                   next_obs,
                                   terminated,
                                   weight.value_or(Tensor()),
                                   columns.value_or(NamedTensors())};
          },
          "obs"_a, "action"_a, "reward"_a, "next_obs"_a, "terminated"_a, "weight"_a = nb::none(),
          "columns"_a = nb::none())
      .def_rw("obs", &Transitions::obs, "Rows as a Network takes them.")
      .def_rw("action", &Transitions::action, "In an off-policy agent, continuous ones run from -1 to 1.")
      .def_rw("reward", &Transitions::reward, "With n-step returns, their discounted sum.")
      .def_rw("next_obs", &Transitions::next_obs, "The observations that followed.")
      .def_rw("terminated", &Transitions::terminated, "1 where no value follows; 0 at a time limit.")
      .def_rw("weight", &Transitions::weight, "Importance weights; None if the rows were drawn uniformly.");
  bind_columns(transitions);
  nb::class_<Rollout> rollout(module, "Rollout",
                              "Steps that the current policy took. With memory, a row is a sequence.");
  rollout.def("__len__", &Rollout::size)
      .def_rw("obs", &Rollout::obs, "Rows as a Network takes them.")
      .def_rw("action", &Rollout::action, "As they were sampled, before they were clipped.")
      .def_rw("log_prob", &Rollout::log_prob, "The log-probability of each action when it was taken.")
      .def_rw("value", &Rollout::value, "The value of each observation then.")
      .def_rw("advantage", &Rollout::advantage, "Generalised advantage estimates.")
      .def_rw("returns", &Rollout::returns, "Lambda-returns.");
  bind_columns(rollout);
  nb::class_<rl::Outcome>(module, "Outcome", "The reward and the end-of-episode flags of one step.")
      .def_ro("reward", &rl::Outcome::reward, "It is not normalised.")
      .def_ro("terminated", &rl::Outcome::terminated, "The task reached a terminal state.")
      .def_ro("truncated", &rl::Outcome::truncated, "The episode was cut short, as by a time limit.");
}

}  // namespace

rl::ReplayMaker replay_maker(const Reference& parts) {
  return [parts](const rl::ReplaySpec& spec) {
    const nb::gil_scoped_acquire lock;
    const nb::object buffer = parts.object().attr("new_replay")(rl::ReplaySpec(spec));
    const auto seed = nb::cast<uint64_t>(parts.object().attr("settings")["seed"]);
    return std::make_unique<PythonReplay>(parts.keep(buffer), spec,
                                          rl::detail::seed_for(rl::detail::Stream::minibatches, seed));
  };
}

void bind_rl_experience(nb::module_& module) {
  using rl::ReplaySpec;
  bind_batches(module);
  nb::class_<ReplaySpec>(module, "ReplaySpec", "What a replay buffer is to hold.")
      .def_ro("observations", &ReplaySpec::observations, "The observations' space.")
      .def_prop_ro("obs_size", &ReplaySpec::obs_size,
                   "The floats of a stored observation, with its action mask.")
      .def_ro("action_size", &ReplaySpec::action_size, "The floats of an action.")
      .def_ro("capacity", &ReplaySpec::capacity, "The option buffer_size.")
      .def_ro("n_envs", &ReplaySpec::n_envs, "The environments that add to it.")
      .def_prop_ro(
          "columns",
          [](const ReplaySpec& self) {
            std::map<std::string, Shape> shapes;
            for (const rl::Column& column : self.columns) shapes[column.name] = column.shape;
            return shapes;
          },
          "The shape of one step's value of each column.");
  nb::class_<RolloutFunctionObject>(
      module, "RolloutFunction", nb::dynamic_attr(),
      "A compiled function of a Rollout and any more tensors, which each rank runs on its own Shard. A "
      "result\n"
      "that is one tensor is taken to be metrics, and is averaged over the ranks. Any other comes as a list.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<RolloutFunctionObject> self, const nb::callable& function) {
            const nb::object references = nb::module_::import_("tachy._core").attr("References")();
            new (self.p) RolloutFunctionObject(Reference(References::in(references), function));
            owned_by(nb::borrow(self.h), references);
          },
          "function"_a)
      .def("__call__", &RolloutFunctionObject::operator(), "rollout"_a, "more"_a, "Runs the function.");
}

}  // namespace tachy::python
