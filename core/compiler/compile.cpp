// A compiled function: when it records, and when it replays.

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/compiler/cache.h>
#include <tachy/core/cuda.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>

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

namespace {

enum class Mode : uint8_t { on, off, check, profile };

Mode mode_from_environment() {
  const char* name = std::getenv("TACHY_COMPILE");
  if (name == nullptr || *name == 0) return Mode::on;
  return static_cast<Mode>(index_of_name("TACHY_COMPILE mode", name, {"on", "off", "check", "profile"}));
}

/// Whether the nth call of a program is a recheck, which records the function again to detect changes. A
/// recording costs as much as about five replays of a small network's training step.
bool is_checked(int64_t call) {
  constexpr int64_t kLongestGap = 4096;
  return std::has_single_bit(static_cast<uint64_t>(call)) || call % kLongestGap == 0;
}

/// Constants are compared by content; in a recording they are on the CPU.
bool same_buffer(const Buffer& a, const Buffer& b) {
  if (a.kind != b.kind) return false;
  if (a.kind != Buffer::Kind::constant) return a.storage == b.storage;
  return a.bytes == b.bytes && std::memcmp(a.storage->data, b.storage->data, a.bytes) == 0;
}

bool same_op(const Instruction& a, const Instruction& b) {
  return a.op == b.op && a.attrs == b.attrs && a.inputs == b.inputs && a.outputs == b.outputs;
}

/// Describes the first difference between two recordings of one function, with a remedy, if there is one.
std::optional<std::string> first_difference(const Graph& first, const Graph& again) {
  constexpr const char* kNumberRemedy =
      "A replay cannot see a captured number or branch change, so make it a tensor or a Switch";
  for (size_t i = 0; i < std::max(first.code.size(), again.code.size()); ++i) {
    const auto shown = [i](const Graph& graph) {
      return i < graph.code.size() ? "`" + describe(graph, graph.code[i]) + "`" : "nothing";
    };
    if (i >= std::min(first.code.size(), again.code.size()) || !same_op(first.code[i], again.code[i])) {
      return fmt::format("op {} was {} and {}. {}", i + 1, shown(first),
                         shown(first) == shown(again) ? "now has other options" : "is now " + shown(again),
                         kNumberRemedy);
    }
    for (const auto* values : {&again.code[i].inputs, &again.code[i].outputs}) {
      for (const Value& value : *values) {
        if (same_buffer(first.buffers[value.buffer], again.buffers[value.buffer])) continue;
        if (again.buffers[value.buffer].kind == Buffer::Kind::constant)
          return fmt::format("op {}, {}, now gets other numbers from Tensor::from(). {}", i + 1, shown(again),
                             kNumberRemedy);
        return fmt::format(
            "op {}, {}, now uses another tensor. A replay cannot see a captured handle move, so pass the "
            "tensor as an argument, or change it with assign()",
            i + 1, shown(again));
      }
    }
  }
  if (first.results != again.results) return fmt::format("its results are other tensors. {}", kNumberRemedy);
  return std::nullopt;
}

/// The device is not known before the first call, so a name may be that of a pass of any device here.
void check_pass_names(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    std::vector<std::string> known = compiler_passes();
    if (std::ranges::count(known, name) == 0 && !cuda_status().devices.empty())
      known = compiler_passes({Device::Kind::cuda});
    index_of_name("pass", name, known);
  }
}

}  // namespace

struct CompiledCore::State {
  State(Function given_function, CompileOptions given_options)
      : function(std::move(given_function)), options(std::move(given_options)) {}

  // An op that was recorded before the function met its GPU may have a kernel only on the CPU. A second
  // recording, which knows the GPU from the start, decomposes it.
  Recording record(const CallArguments& given) const {
    Recording recording = record_on({}, given);
    const Device device = recording.graph.device;
    const auto runs_there = [&](const Instruction& op) { return has_kernel(op.call(), device); };
    if (!is_gpu(device) || std::ranges::all_of(recording.graph.code, runs_there)) return recording;
    return record_on(device, given);
  }

  Recording record_on(Device device, const CallArguments& given) const {
    for (const Tensor& argument : given.tensors) address_of(argument);
    Recorder recorder(device);
    std::vector tracers = map_to_vector(given.tensors, [&](const Tensor& x) { return recorder.argument(x); });
    std::vector<Tensor> outputs = function(tracers, given.lengths);
    tracers.clear();
    return recorder.finish(std::move(outputs));
  }

  // A program is replaced only if none of its calls can have used a stale value. Results therefore do not
  // depend on which calls are rechecked, and those differ in a resumed run.
  Variant& variant_for(const CallArguments& given) {
    Variant* variant = cache.find(given);
    if (variant == nullptr) return cache.add(record(given), given, options);
    const int64_t call = variant->calls + 1;
    if (options.check || has_changed || (options.recheck && is_checked(call))) {
      if (has_changed) warn_if_slow();
      Recording again = record(given);
      if (const auto difference = first_difference(variant->recording.graph, again.graph)) {
        refuse_if_stale(*variant, *difference);
        has_changed = true;
        cache.drop_latest();
        return cache.add(std::move(again), given, options);
      }
      variant->last_recorded_call = call;
    }
    variant->calls = call;
    return *variant;
  }

  void refuse_if_stale(const Variant& variant, const std::string& difference) const {
    const int64_t unchecked = variant.calls - variant.last_recorded_call;
    if (unchecked == 0 && !options.check) return;
    refuse("compile: the function has changed since it was recorded{}: {}",
           unchecked == 0   ? ""
           : unchecked == 1 ? ", and its last call may have used the old value"
                            : fmt::format(", and its last {} calls may have used the old value", unchecked),
           difference);
  }

  void warn_if_slow() {
    if (++calls_since_change != 100) return;
    warn_once(
        "a compiled function captures a number, a branch or a handle that changes, so every call records it "
        "again, which is slow; make that a tensor or a Switch (TACHY_COMPILE=check shows which it is)");
  }

  Function function;
  CompileOptions options;
  Mode mode = mode_from_environment();
  ProgramCache cache;
  /// Set when a recheck finds a difference. From then on every call is rechecked.
  bool has_changed = false;
  int64_t calls_since_change = 0;
  std::vector<Tensor> results;
};

CompiledCore::CompiledCore(Function function, CompileOptions options)
    : state_(std::make_unique<State>(std::move(function), std::move(options))) {
  check_pass_names(state_->options.disabled_passes);
  state_->options.check |= state_->mode == Mode::check;
  state_->options.profile |= state_->mode == Mode::profile;
}

CompiledCore::CompiledCore(CompiledCore&&) noexcept = default;
CompiledCore& CompiledCore::operator=(CompiledCore&&) noexcept = default;

CompiledCore::~CompiledCore() {
  if (!state_ || state_->mode != Mode::profile) return;
  for (const Variant& variant : state_->cache.variants())
    std::fputs(to_string(variant.program.profile()).c_str(), stderr);
}

std::span<Tensor> CompiledCore::call() {
  State& state = *state_;
  state.results.clear();
  // Inside another recording the ops simply join it, and can be differentiated through.
  const bool nested = Recorder::current() != nullptr;
  if (nested || state.mode == Mode::off) {
    state.results = state.function(std::exchange(arguments, {}), std::exchange(lengths, {}));
    if (nested) return state.results;
    for (Tensor& result : state.results) {
      result = detach(clone(result));
      impl_of(result).origin = Origin::compiled;
    }
    return state.results;
  }

  const auto consume = [](CompiledCore* core) {
    core->arguments.clear();
    core->lengths.clear();
  };
  const std::unique_ptr<CompiledCore, decltype(consume)> on_exit(this, consume);
  Variant& variant = state.variant_for({arguments, lengths});
  GradientBoundary& boundary = variant.recording.boundary;
  boundary.check(arguments, variant.program.captured());
  variant.program.run(arguments, state.results);
  boundary.label(state.results, arguments, variant.program.captured());
  for (const SwitchUse& use : variant.recording.switches) {
    if (use.after != use.before) *use.value = use.after;
  }
  return state.results;
}

std::string CompiledCore::listing() const {
  std::string text;
  for (const OpProfile& op : profile()) text += op.description + '\n';
  return text;
}

std::vector<OpProfile> CompiledCore::profile() const {
  if (state_->cache.variants().empty())
    refuse("compile: there is no program until the function has been called");
  return state_->cache.variants().front().program.profile();
}

}  // namespace tachy
