// compile() for C++ functions.

#include <algorithm>
#include <utility>

#include <tachy/core/compile.h>
#include <tachy/core/compiler/compiled_function.h>
#include <tachy/core/compiler/host_code.h>
#include <tachy/core/detail/fail.h>

namespace tachy {

using namespace detail;

namespace {

/// What the code of other languages read while a C++ function was recorded.
struct AllHostStates final : HostState {
  bool holds() const override {
    return std::ranges::all_of(states, [](const auto& state) { return state->holds(); });
  }
  bool has_results_of(const HostState& /*other*/) const override { return true; }

  HostStates states;
};

/// The recording of a C++ function that this thread is making.
struct NativeRecording {
  NativeRecording(const Recorder& own, bool repeats) : recorder(own), is_recheck(repeats) { current = this; }
  ~NativeRecording() { current = outer; }
  NativeRecording(const NativeRecording&) = delete;
  NativeRecording& operator=(const NativeRecording&) = delete;

  static thread_local NativeRecording* current;

  const Recorder& recorder;
  bool is_recheck;
  NativeRecording* outer = current;
  /// Null until code of another language has run.
  std::unique_ptr<AllHostStates> host;
};

thread_local NativeRecording* NativeRecording::current = nullptr;

}  // namespace

HostStates* detail::enter_host_code() {
  NativeRecording* const native = NativeRecording::current;
  if (native == nullptr || &native->recorder != Recorder::current()) return nullptr;
  if (!native->host) native->host = std::make_unique<AllHostStates>();
  return native->is_recheck ? nullptr : &native->host->states;
}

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
                   const Recording* earlier) override {
    NativeRecording native(recorder, earlier != nullptr);
    if (earlier != nullptr && earlier->host)
      native.host = std::make_unique<AllHostStates>(static_cast<const AllHostStates&>(*earlier->host));
    std::vector<Tensor> outputs = function(tracers, given.lengths);
    tracers.clear();
    Recording recording =
        recorder.finish(std::move(outputs),
                        native.host ? Recorder::Escapes::refused_on_use : Recorder::Escapes::refused_at_once);
    recording.host = std::move(native.host);
    return recording;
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
