#include <chrono>

#include <tachy/cli/command_line.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/nvidia_libraries.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/run_store.h>

#include "common.h"
#include "rl/parts.h"
#include "topics.h"

namespace tachy::python {

using namespace nb::literals;

ExclusiveUse::ExclusiveUse(Holder& holder) : holder_(holder) {
  std::thread::id current;
  is_outermost_ = holder.compare_exchange_strong(current, std::this_thread::get_id());
  if (!is_outermost_ && current != std::this_thread::get_id())
    detail::refuse("another thread is using this object; wait for it, or use the object from a callback");
}

ExclusiveUse::~ExclusiveUse() {
  if (is_outermost_) holder_ = std::thread::id();
}

void ExclusiveUse::require_outermost(std::string_view call) const {
  if (!is_outermost_) detail::refuse("{} cannot be called while the same object is training", call);
}

experiment::Summary run_session(experiment::Job job, nb::handle session) {
  using Clock = std::chrono::steady_clock;
  experiment::Trainer& trainer = job.trainer;
  // At most every 50 ms, this runs Python's signal handlers and updates the progress bar.
  auto is_stopped = [&, ticked = Clock::now()]() mutable {
    if (must_exit()) return true;
    const Clock::time_point now = Clock::now();
    if (now - ticked < std::chrono::milliseconds(50)) return false;
    ticked = now;
    const nb::gil_scoped_acquire lock;
    note_python_ran();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return !nb::cast<bool>(session.attr("tick")(trainer.steps()));
  };
  const nb::object after_step = session.attr("after_step");
  job.after_step = [&, has_callbacks = !nb::list(session.attr("callbacks")).empty()] {
    if (has_callbacks) {
      const nb::gil_scoped_acquire lock;
      note_python_ran();
      if (!nb::cast<bool>(after_step())) return false;
    }
    return !is_stopped();
  };
  if (job.evaluate)
    job.evaluate = [&, evaluate = job.evaluate](const auto& /*by_signal*/) {
      std::vector<double> values = evaluate(std::ref(is_stopped));
      const nb::gil_scoped_acquire lock;
      std::vector<std::string> names = job.score_names;
      names.resize(values.size());
      if (!values.empty()) session.attr("on_evaluation")(names, values);
      return values;
    };
  const experiment::Launch launch{nb::cast<std::optional<Path>>(session.attr("folder")).value_or(Path()), 0,
                                  true, nb::cast<bool>(session.attr("overwrite"))};
  const bool resumes = nb::cast<bool>(session.attr("resumes"));
  experiment::Summary summary;
  {
    const EngineCall call;
    summary = experiment::detail::run_embedded(job, launch, resumes && !launch.folder.empty());
  }
  raise_if_must_exit();
  return summary;
}

namespace {

int run_command_line(const std::vector<nb::bytes>& words) {
  std::vector<std::string> texts(words.size());
  std::vector<char*> argv(words.size());
  for (size_t i = 0; i < words.size(); ++i)
    argv[i] = texts[i].assign(words[i].c_str(), words[i].size()).data();
  import_named_parts();
  const nb::gil_scoped_release unlock;
  return command_line(static_cast<int>(argv.size()), argv.data());
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter
NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // A daemon thread may still hold an agent at exit.
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<InputError> input_error(module, "InputError",
                                              nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  const nb::exception<IndexingError> indexing_error(
      module, "IndexingError", nb::make_tuple(input_error, nb::handle(PyExc_IndexError)));
  for (const nb::handle kind : {nb::handle(error), nb::handle(input_error), nb::handle(indexing_error)})
    kind.attr("__module__") = "tachy";
  error.attr("__doc__") = "Any failure that tachy reports. The message names the cause.";
  indexing_error.attr("__doc__") = "An index that does not fit the tensor. It is also an IndexError.";
  input_error.attr("__doc__") =
      "Invalid input: a wrong shape, an unknown name, a value out of range, a damaged file.";
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (Path folder; nb::try_cast(entry, folder)) tachy::detail::python_package_folders().push_back(folder);
  }

  bind_tensor(module);
  bind_operators(module);
  bind_indexing(module);
  bind_ops(module);
  bind_image_ops(module);
  bind_rng(module);
  bind_named_tensors(module);
  bind_settings(module);
  bind_profile(module);
  bind_compile(module);
  bind_host_kernel(module);
  bind_ranks(module);
  // The package imports the names so far. Those that follow are for its Python code.
  nb::list exported;
  for (const nb::handle name : nb::dict(module.attr("__dict__")).keys()) {
    if (nb::str(name).c_str()[0] != '_') exported.append(name);
  }
  module.attr("__all__") = exported;

  module.attr("version") = TACHY_VERSION;
  using experiment::OptionHelp;
  static constexpr std::array kTypeNames{"bool", "int", "float", "float | str", "Sequence[int]", "str"};
  nb::class_<OptionHelp>(module, "Option")
      .def_ro("name", &OptionHelp::name)
      .def_ro("help", &OptionHelp::help)
      .def_ro("value", &OptionHelp::value)
      .def_prop_ro("type",
                   [](const OptionHelp& self) { return kTypeNames.at(static_cast<size_t>(self.type)); });
  module.def("command_line", run_command_line, "words"_a);
  module.def(
      "model_metadata",
      [](const Path& path) { return detail::map_safetensors(experiment::detail::model_path(path)).metadata; },
      "path"_a, nb::call_guard<EngineCall>());
  bind_nn(module);
  bind_autodiff(module);
  bind_tensor_files(module);
  bind_compiled_base(module);
  bind_custom_op(module);
  bind_export(module);
  bind_guards(module);
  bind_line_trace(module);
  bind_rl_parts(module);
  bind_agents(module);
  bind_classifiers(module);
  bind_exit(module);
  register_gymnasium();
}

}  // namespace tachy::python
