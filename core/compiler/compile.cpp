// The cache of a compiled function: one program for each signature.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <list>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/compiler/check.h>
#include <tachy/core/compiler/passes.h>
#include <tachy/core/compiler/program.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/core/precision.h>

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

/// Beyond this many signatures, the program that has waited longest is dropped.
constexpr size_t kMostPrograms = 64;

enum class Mode : uint8_t { on, off, check, profile };

Mode mode_from_environment() {
  const char* name = std::getenv("TACHY_COMPILE");
  if (name == nullptr || *name == 0) return Mode::on;
  return static_cast<Mode>(index_of_name("TACHY_COMPILE mode", name, {"on", "off", "check", "profile"}));
}

struct Variant {
  bool serves(std::span<const Tensor> arguments, const std::vector<size_t>& wanted_lengths) const {
    return std::ranges::equal(lengths, wanted_lengths) && precision == current_precision() &&
           deterministic == is_deterministic() && shard == current_shard() && program.accepts(arguments) &&
           std::ranges::all_of(switches, [](const SwitchUse& use) { return *use.value == use.before; });
  }

  std::vector<size_t> lengths;
  std::vector<SwitchUse> switches;
  GradientBoundary boundary;
  std::vector<std::shared_ptr<Storage>> captured;
  /// As recorded; kept only for checking.
  Graph original;
  Program program;
  Precision precision = current_precision();
  bool deterministic = is_deterministic();
  Rows shard = current_shard();
};

}  // namespace

struct CompiledCore::State {
  Recording record(std::span<const Tensor> arguments, const std::vector<size_t>& lengths) const {
    for (const Tensor& argument : arguments) address_of(argument);
    Recorder recorder;
    std::vector<Tensor> stand_ins;
    for (const Tensor& argument : arguments) stand_ins.push_back(recorder.argument(argument));
    std::vector<Tensor> outputs = function(stand_ins, lengths);
    stand_ins.clear();
    return recorder.finish(std::move(outputs));
  }

  void add_variant(std::span<const Tensor> arguments, const std::vector<size_t>& lengths) {
    auto [graph, switches, boundary] = record(arguments, lengths);
    std::vector<std::shared_ptr<Storage>> captured;
    for (const Buffer& buffer : graph.buffers) {
      if (buffer.kind == Buffer::Kind::captured) captured.push_back(buffer.storage);
    }
    Graph original = options.check ? graph : Graph();
    optimise(graph, options.disabled_passes);
    std::shared_ptr<Storage> largest;
    for (const Variant& variant : variants) {
      if (!largest || variant.program.arena()->bytes > largest->bytes) largest = variant.program.arena();
    }
    variants.push_front({lengths, std::move(switches), std::move(boundary), std::move(captured),
                         std::move(original), Program(std::move(graph), options, largest)});
    if (variants.size() > kMostPrograms) variants.pop_back();
  }

  /// Leaves the variant for this call at the front.
  void choose_variant(std::span<const Tensor> arguments, const std::vector<size_t>& lengths) {
    if (const uint64_t moves = move_count(); moves != std::exchange(moves_seen, moves)) {
      variants.remove_if(
          [](const Variant& variant) { return std::ranges::any_of(variant.captured, &Storage::retired); });
    }
    const auto found = std::ranges::find_if(
        variants, [&](const Variant& variant) { return variant.serves(arguments, lengths); });
    if (found == variants.end()) return add_variant(arguments, lengths);
    variants.splice(variants.begin(), variants, found);
    if (options.check) require_same_recording(found->original, record(arguments, lengths).graph);
  }

  const Program& latest() const {
    if (variants.empty()) refuse("compile: there is no program until the function has been called");
    return variants.front().program;
  }

  Function function;
  CompileOptions options;
  Mode mode = mode_from_environment();
  /// The latest used comes first.
  std::list<Variant> variants = {};
  uint64_t moves_seen = 0;
  std::vector<Tensor> results = {};
};

CompiledCore::CompiledCore(Function function, CompileOptions options)
    : state_(std::make_unique<State>(State{std::move(function), std::move(options)})) {
  for (const std::string& name : state_->options.disabled_passes)
    index_of_name("pass", name, compiler_passes());
  state_->options.check |= state_->mode == Mode::check;
  state_->options.profile |= state_->mode == Mode::profile;
}

CompiledCore::CompiledCore(CompiledCore&&) noexcept = default;
CompiledCore& CompiledCore::operator=(CompiledCore&&) noexcept = default;

CompiledCore::~CompiledCore() {
  if (!state_ || state_->mode != Mode::profile) return;
  for (const Variant& variant : state_->variants)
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
  state.choose_variant(arguments, lengths);
  Variant& variant = state.variants.front();
  variant.boundary.check(arguments, variant.program.captured());
  variant.program.run(arguments, state.results);
  for (const Tensor& result : state.results)
    impl_of(result).sources = variant.boundary.sources(arguments, variant.program.captured());
  for (const SwitchUse& use : variant.switches) {
    if (use.after != use.before) *use.value = use.after;
  }
  return state.results;
}

std::string CompiledCore::listing() const { return state_->latest().listing(); }

std::vector<OpProfile> CompiledCore::profile() const { return state_->latest().profile(); }

}  // namespace tachy
