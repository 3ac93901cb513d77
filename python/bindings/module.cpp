#include <chrono>

#include <tachy/cli/command_line.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/nvidia_libraries.h>
#include <tachy/experiment/run/hosted_run.h>
#include <tachy/experiment/run/run_folder.h>

#include "common.h"

namespace tachy::python {

using namespace nb::literals;

Floats to_numpy(const Tensor& values) {
  auto* kept = new std::vector<float>(values.to_vector<float>());
  const nb::capsule owner(kept, [](void* data) noexcept { delete static_cast<std::vector<float>*>(data); });
  const std::vector<size_t> shape(values.shape().begin(), values.shape().end());
  return {kept->data(), shape.size(), shape.data(), owner};
}

void rethrow(nb::python_error& error) {
  if (error.matches(nb::module_::import_("tachy._core").attr("InputError")))
    throw InputError(nb::str(error.value()).c_str());
  throw;
}

ExclusiveUse::ExclusiveUse(Holder& holder) : holder_(holder) {
  std::thread::id inside;
  is_outermost_ = holder.compare_exchange_strong(inside, std::this_thread::get_id());
  if (!is_outermost_ && inside != std::this_thread::get_id())
    detail::refuse("another thread is using this object; wait for it, or use the object from a callback");
}

ExclusiveUse::~ExclusiveUse() {
  if (is_outermost_) holder_ = std::thread::id();
}

void ExclusiveUse::require_outermost(std::string_view call) const {
  if (!is_outermost_) detail::refuse("{} cannot be called while the same object is training", call);
}

namespace {

experiment::Scores named_scores(const experiment::Job& job, const std::vector<double>& values) {
  experiment::Scores scores;
  for (size_t i = 0; i < values.size(); ++i) scores.emplace_back(job.score_names.at(i), values[i]);
  return scores;
}

/// Trains without writing files. Returns the scores of the final evaluation, or none if it stops early.
experiment::Scores run_without_folder(const experiment::Job& job) {
  experiment::Trainer& trainer = job.trainer;
  const experiment::RunOptions& options = job.options;
  experiment::prepare(options);
  const auto has_passed = [&](int64_t every, int64_t since) {
    return every > 0 && trainer.steps() / every > since / every;
  };
  experiment::Scores scores;
  bool keep_going = true;
  for (int64_t before = trainer.steps(); keep_going && trainer.steps() < options.steps;) {
    if (has_passed(options.log_every, before)) trainer.metrics().take();
    before = trainer.steps();
    trainer.step();
    keep_going = job.after_step();
    if (!job.evaluate) continue;
    if (trainer.steps() >= options.steps) {
      scores = named_scores(job, job.evaluate({}));
    } else if (has_passed(options.eval_every, before) && job.evaluate({}).empty()) {
      break;
    }
  }
  trainer.metrics().settle();
  return scores;
}

}  // namespace

experiment::Scores drive(experiment::Job job, const Session& session) {
  using Clock = std::chrono::steady_clock;
  experiment::Trainer& trainer = job.trainer;
  auto is_stopped = [&, ticked = Clock::now()]() mutable {
    if (must_exit()) return true;
    const Clock::time_point now = Clock::now();
    if (now - ticked < std::chrono::milliseconds(50)) return false;
    ticked = now;
    const nb::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return !nb::cast<bool>(session.tick(trainer.steps()));
  };
  job.after_step = [&] {
    if (session.callback) {
      const nb::gil_scoped_acquire lock;
      if (!nb::cast<bool>((*session.callback)())) return false;
    }
    return !is_stopped();
  };
  if (job.evaluate)
    job.evaluate = [&, evaluate = job.evaluate](const auto& /*by_signal*/) {
      std::vector<double> values = evaluate(std::ref(is_stopped));
      const nb::gil_scoped_acquire lock;
      if (!values.empty()) session.on_evaluation(named_scores(job, values));
      return values;
    };
  experiment::Scores scores;
  {
    const EngineCall call;
    scores = session.folder ? experiment::detail::run_in_host(
                                  job, {*session.folder, 0, true, session.overwrite}, session.goes_on)
                                  .eval
                            : run_without_folder(job);
  }
  raise_if_must_exit();
  return scores;
}

namespace {

int run_command_line(const std::vector<nb::bytes>& words) {
  std::vector<std::string> texts(words.size());
  std::vector<char*> argv(words.size());
  for (size_t i = 0; i < words.size(); ++i)
    argv[i] = texts[i].assign(words[i].c_str(), words[i].size()).data();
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
  for (const nb::handle kind : {nb::handle(error), nb::handle(input_error)})
    kind.attr("__module__") = "tachy";
  module.attr("version") = TACHY_VERSION;
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (Path folder; nb::try_cast(entry, folder)) tachy::detail::python_package_folders().push_back(folder);
  }

  nb::class_<Session>(module, "Session")
      .def(nb::init<nb::callable, std::optional<nb::callable>, nb::callable, std::optional<Path>, bool,
                    bool>(),
           "tick"_a, "callback"_a.none(), "on_evaluation"_a, "folder"_a.none(), "overwrite"_a, "goes_on"_a);
  module.def("command_line", run_command_line, "words"_a);
  module.def(
      "model_metadata",
      [](const Path& path) { return detail::map_safetensors(experiment::detail::model_path(path)).metadata; },
      "path"_a, nb::call_guard<EngineCall>());
  bind_agents(module);
  bind_classifiers(module);
  bind_exit(module);
  register_gymnasium();
}

}  // namespace tachy::python
