// compile() for C++ functions.

#include <utility>

#include <tachy/core/compile.h>
#include <tachy/core/compiler/compiled_function.h>
#include <tachy/core/detail/fail.h>

namespace tachy {

using namespace detail;

void forbid_in_compile(std::string_view what) {
  if (Recorder::current() != nullptr) refuse("inside compile(), which replays only tensor ops, {}", what);
}

bool Switch::on() const {
  if (Recorder* recorder = Recorder::current()) recorder->note_switch(value_);
  return *value_;
}

void Switch::set(bool on) const {
  if (Recorder* recorder = Recorder::current()) recorder->note_switch(value_);
  *value_ = on;
}

struct CompiledCore::State final : CompiledFunction {
  State(Function given_function, CompileOptions options)
      : CompiledFunction(std::move(options)), function(std::move(given_function)) {}

  Recording record(Recorder& recorder, std::vector<Tensor> tracers, const CallArguments& given,
                   const Recording* /*earlier*/) override {
    std::vector<Tensor> outputs = function(tracers, given.lengths);
    tracers.clear();
    return recorder.finish(std::move(outputs));
  }

  std::string remedy(Change change) const override {
    if (change == Change::value)
      return "A replay cannot see a captured number or branch change, so make it a tensor or a Switch";
    return "A replay cannot see a captured handle move, so pass the tensor as an argument, or change it with "
           "assign()";
  }

  void warn_of_rechecks() override {
    warn_once(
        "a compiled function captures a number, a branch or a handle that changes, so every call records it "
        "again, which is slow; make that a tensor or a Switch (TACHY_COMPILE=check shows which it is)");
  }

  Function function;
  std::vector<Tensor> results;
};

CompiledCore::CompiledCore(Function function, CompileOptions options)
    : state_(std::make_unique<State>(std::move(function), std::move(options))) {}

CompiledCore::CompiledCore(CompiledCore&&) noexcept = default;
CompiledCore& CompiledCore::operator=(CompiledCore&&) noexcept = default;
CompiledCore::~CompiledCore() = default;

std::span<Tensor> CompiledCore::call() {
  State& state = *state_;
  state.results.clear();
  if (state.runs_directly()) {
    state.results = state.function(std::exchange(arguments, {}), std::exchange(lengths, {}));
    State::finish_direct_run(state.results);
    return state.results;
  }

  const auto consume = [](CompiledCore* core) {
    core->arguments.clear();
    core->lengths.clear();
  };
  const std::unique_ptr<CompiledCore, decltype(consume)> on_exit(this, consume);
  state.variant_for({arguments, lengths}).run(arguments, state.results);
  return state.results;
}

std::string CompiledCore::listing() const { return state_->listing(); }

std::vector<OpProfile> CompiledCore::profile() const { return state_->profile(); }

}  // namespace tachy
