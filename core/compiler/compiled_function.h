#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/compile.h>
#include <tachy/core/compiler/cache.h>

namespace tachy::detail {

/// Decides when a compiled function records and when it replays. Each language derives from it to run the
/// user's function.
class CompiledFunction {
 public:
  explicit CompiledFunction(CompileOptions options);
  virtual ~CompiledFunction();
  CompiledFunction(const CompiledFunction&) = delete;
  CompiledFunction& operator=(const CompiledFunction&) = delete;

  /// Whether a call must simply run the function: with TACHY_COMPILE=off, or inside another recording, which
  /// its ops then join.
  bool runs_directly() const { return mode_ == Mode::off || Recorder::current() != nullptr; }
  /// Makes the results of a direct run like those of a replay, unless they belong to another recording.
  static void finish_direct_run(std::span<Tensor> results);

  /// The program for this call. The function is recorded if there is none, or if a recheck is due.
  Variant& variant_for(const CallArguments& given);

  std::string listing() const;
  std::vector<OpProfile> profile() const;
  /// Drops all programs. With TACHY_COMPILE=profile it first prints their tables.
  void clear();

 protected:
  /// What a recheck found to have changed: a number or a branch, or which tensor the function uses.
  enum class Change : uint8_t { value, tensor };

  /// Runs the function on the tracers, and finishes the recording. `earlier` is null unless this is a
  /// recheck.
  virtual Recording record(Recorder& recorder, std::vector<Tensor> tracers, const CallArguments& given,
                           const Recording* earlier) = 0;
  /// The advice at the end of a recheck's error.
  virtual std::string remedy(Change change) const = 0;
  /// The user's file and line that is running, for profiles, if the language knows it.
  virtual std::string current_location() const { return {}; }
  /// Called once, when rechecks have had to record 100 calls.
  virtual void warn_of_rechecks() = 0;

  ProgramCache cache_;

 private:
  enum class Mode : uint8_t { on, off, check, profile };
  struct Difference;

  static Mode mode_from_environment();
  static std::optional<Difference> first_difference(const Recording& earlier, const Recording& later);
  const Variant& latest_variant() const;
  Recording record_call(const CallArguments& given, const Recording* earlier);
  Recording record_on(Device device, const CallArguments& given, const Recording* earlier);
  void refuse_if_stale(const Variant& variant, const Difference& difference) const;

  CompileOptions options_;
  Mode mode_ = mode_from_environment();
  /// Set when a recheck finds a difference. From then on every call is rechecked.
  bool has_changed_ = false;
  int64_t calls_since_change_ = 0;
};

}  // namespace tachy::detail
