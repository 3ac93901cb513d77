#include <chrono>

#include <tachy/cli/command_line.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/nvidia_libraries.h>
#include <tachy/experiment/detail/hosted_run.h>
#include <tachy/experiment/detail/run_folder.h>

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

Turn::Turn(Holder& holder) : holder_(holder) {
  std::thread::id inside;
  is_outermost_ = holder.compare_exchange_strong(inside, std::this_thread::get_id());
  if (!is_outermost_ && inside != std::this_thread::get_id())
    detail::refuse("another thread is using this object; wait for it, or use the object from a callback");
}

Turn::~Turn() {
  if (is_outermost_) holder_ = std::thread::id();
}

void Turn::require_outermost(std::string_view call) const {
  if (!is_outermost_) detail::refuse("{} cannot be called while the same object trains", call);
}

experiment::Scores drive(experiment::Job job, const Session& session) {
  using Clock = std::chrono::steady_clock;
  experiment::Trainer& trainer = job.trainer;
  auto is_stopped = [&, ticked = Clock::now()]() mutable {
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
      return evaluate(std::ref(is_stopped));
    };
  const nb::gil_scoped_release unlock;
  if (session.folder)
    return experiment::detail::run_in_host(job, {*session.folder, 0, true, session.overwrite},
                                           session.goes_on)
        .eval;
  experiment::prepare(job.options);
  const int64_t every = job.options.log_every;
  for (int64_t row = trainer.steps() / every; trainer.steps() < job.options.steps;) {
    if (std::exchange(row, trainer.steps() / every) < trainer.steps() / every) trainer.metrics().take();
    trainer.step();
    if (!job.after_step()) break;
  }
  trainer.metrics().settle();
  return {};
}

namespace {

int run_command_line(std::vector<std::string> words) {
  std::vector<char*> pointers(words.size());
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  const nb::gil_scoped_release unlock;
  return command_line(static_cast<int>(pointers.size()), pointers.data());
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's
NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // an environment may refer to its agent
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
      .def(nb::init<nb::callable, std::optional<nb::callable>, std::optional<Path>, bool, bool>(), "tick"_a,
           "callback"_a.none(), "folder"_a.none(), "overwrite"_a, "goes_on"_a);
  module.def(
      "command_line",
      [](const std::vector<nb::bytes>& words) {
        std::vector<std::string> texts(words.size());
        std::ranges::transform(words, texts.begin(),
                               [](const nb::bytes& word) { return std::string(word.c_str(), word.size()); });
        return run_command_line(std::move(texts));
      },
      "words"_a);
  module.def(
      "model_metadata",
      [](const Path& path) { return detail::map_safetensors(experiment::detail::model_path(path)).metadata; },
      "path"_a, nb::call_guard<nb::gil_scoped_release>());
  bind_agents(module);
  bind_classifiers(module);
  host_gymnasium();
}

}  // namespace tachy::python
