#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/compiled_function.h>
#include <tachy/core/cuda.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/ops.h>

namespace tachy::detail {
namespace {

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

struct CompiledFunction::Difference {
  std::string text;
  Change change = Change::value;
};

CompiledFunction::Mode CompiledFunction::mode_from_environment() {
  const char* name = std::getenv("TACHY_COMPILE");
  if (name == nullptr || *name == 0) return Mode::on;
  return static_cast<Mode>(index_of_name("TACHY_COMPILE mode", name, {"on", "off", "check", "profile"}));
}

CompiledFunction::CompiledFunction(CompileOptions options) : options_(std::move(options)) {
  check_pass_names(options_.disabled_passes);
  options_.check |= mode_ == Mode::check;
  options_.profile |= mode_ == Mode::profile;
}

CompiledFunction::~CompiledFunction() { clear(); }

void CompiledFunction::clear() {
  for (const Variant& variant : cache_.variants()) {
    if (mode_ == Mode::profile) std::fputs(to_string(variant.profile()).c_str(), stderr);
  }
  cache_.drop_if([](const Variant& /*variant*/) { return true; });
}

void CompiledFunction::finish_direct_run(std::span<Tensor> results) {
  if (Recorder::current() != nullptr) return;
  for (Tensor& result : results) {
    result = detach(clone(result));
    impl_of(result).origin = Origin::compiled;
  }
}

// An op that was recorded before the function met its GPU may have a kernel only on the CPU. A second
// recording, which knows the GPU from the start, decomposes it.
Recording CompiledFunction::record_call(const CallArguments& given, const Recording* earlier) {
  Recording recording = record_on({}, given, earlier);
  const Device device = recording.graph.device;
  const auto runs_there = [&](const Instruction& op) { return has_kernel(op.call(), device); };
  if (!is_gpu(device) || std::ranges::all_of(recording.graph.code, runs_there)) return recording;
  if (recording.host && !recording.host->holds()) {
    refuse(
        "compile: the function changes a value that it reads, so it cannot be recorded a second time for {}; "
        "give it an argument that is already there",
        to_string(device));
  }
  return record_on(device, given, earlier);
}

Recording CompiledFunction::record_on(Device device, const CallArguments& given, const Recording* earlier) {
  for (const Tensor& argument : given.tensors) address_of(argument);
  Recorder recorder(device);
  if (options_.profile && earlier == nullptr) recorder.note_locations([this] { return current_location(); });
  std::vector tracers = map_to_vector(given.tensors, [&](const Tensor& x) { return recorder.argument(x); });
  return record(recorder, std::move(tracers), given, earlier);
}

// A program is replaced only if none of its calls can have used a stale value. Results therefore do not
// depend on which calls are rechecked, and those differ in a resumed run.
Variant& CompiledFunction::variant_for(const CallArguments& given) {
  Variant* variant = cache_.find(given);
  if (variant == nullptr) return cache_.add(record_call(given, nullptr), given, options_);
  const int64_t call = variant->calls + 1;
  if (options_.check || has_changed_ || (options_.recheck && is_checked(call))) {
    if (has_changed_ && ++calls_since_change_ == 100) warn_of_rechecks();
    Recording again = record_call(given, &variant->recording);
    if (const auto difference = first_difference(variant->recording, again)) {
      refuse_if_stale(*variant, *difference);
      has_changed_ = true;
      cache_.drop_latest();
      return cache_.add(std::move(again), given, options_);
    }
    variant->last_recorded_call = call;
  }
  variant->calls = call;
  return *variant;
}

std::optional<CompiledFunction::Difference> CompiledFunction::first_difference(const Recording& earlier,
                                                                               const Recording& later) {
  const Graph& first = earlier.graph;
  const Graph& again = later.graph;
  for (size_t i = 0; i < std::max(first.code.size(), again.code.size()); ++i) {
    const auto shown = [i](const Graph& graph) {
      return i < graph.code.size() ? "`" + describe(graph, graph.code[i]) + "`" : "nothing";
    };
    if (i >= std::min(first.code.size(), again.code.size()) || !same_op(first.code[i], again.code[i])) {
      return Difference{
          fmt::format("op {} was {} and {}", i + 1, shown(first),
                      shown(first) == shown(again) ? "now has other options" : "is now " + shown(again))};
    }
    for (const auto* values : {&again.code[i].inputs, &again.code[i].outputs}) {
      for (const Value& value : *values) {
        if (same_buffer(first.buffers[value.buffer], again.buffers[value.buffer])) continue;
        if (again.buffers[value.buffer].kind == Buffer::Kind::constant)
          return Difference{fmt::format("op {}, {}, now gets other constants", i + 1, shown(again))};
        return Difference{fmt::format("op {}, {}, now uses another tensor", i + 1, shown(again)),
                          Change::tensor};
      }
    }
  }
  if (first.results != again.results) return Difference{"its results are other tensors"};
  if (earlier.host && !earlier.host->has_results_of(*later.host))
    return Difference{"a result that is not a tensor differs"};
  return std::nullopt;
}

void CompiledFunction::refuse_if_stale(const Variant& variant, const Difference& difference) const {
  const int64_t unchecked = variant.calls - variant.last_recorded_call;
  if (unchecked == 0 && !options_.check) return;
  refuse("compile: the function has changed since it was recorded{}: {}. {}",
         unchecked == 0   ? ""
         : unchecked == 1 ? ", and its last call may have used the old value"
                          : fmt::format(", and its last {} calls may have used the old value", unchecked),
         difference.text, remedy(difference.change));
}

const Variant& CompiledFunction::latest_variant() const {
  if (cache_.variants().empty()) refuse("compile: there is no program until the function has been called");
  return cache_.variants().front();
}

std::string CompiledFunction::listing() const {
  const Graph& graph = latest_variant().program.graph();
  std::string text;
  for (const Instruction& op : graph.packing) text += describe(graph, op) + " when its inputs have changed\n";
  for (const OpProfile& op : profile()) text += op.description + '\n';
  return text;
}

std::vector<OpProfile> CompiledFunction::profile() const { return latest_variant().profile(); }

}  // namespace tachy::detail
