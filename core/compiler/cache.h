#pragma once

#include <functional>
#include <list>
#include <span>
#include <unordered_map>
#include <vector>

#include <tachy/core/compiler/program.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/precision.h>

namespace tachy::detail {

/// The tensors of a call, and how they are grouped: in C++, the length of each std::vector among its
/// arguments.
struct CallArguments {
  std::span<const Tensor> tensors;
  std::span<const size_t> lengths;
};

/// A function's program for one signature.
struct Variant {
  /// Whether a call with these arguments, under the current settings, has this signature.
  bool has_signature(const CallArguments& arguments) const;
  /// Whether it has, and the host values that the function read are unchanged.
  bool serves(const CallArguments& arguments) const {
    return has_signature(arguments) && (!recording.host || recording.host->holds());
  }
  /// Replays the program. `results` must be empty.
  void run(std::span<const Tensor> arguments, std::vector<Tensor>& results);
  std::vector<OpProfile> profile() const;

  /// The recording before optimisation, which rechecks compare against.
  Recording recording;
  Program program;
  std::vector<size_t> lengths;
  Precision precision = current_precision();
  bool deterministic = is_deterministic();
  Rows shard = current_shard();
  /// The number of calls so far, and the latest call on which the function was recorded.
  int64_t calls = 1;
  int64_t last_recorded_call = 1;
  /// The hash of the arguments' shapes, and the bytes charged to each of the cache's two budgets.
  size_t hash = 0;
  size_t bytes = 0;
  size_t reused_bytes = 0;
};

/// An LRU cache of one function's programs. They share an arena and packed weights, and their other memory
/// has a budget.
class ProgramCache {
 public:
  /// The most variants that may share a signature, and differ only in host values.
  static constexpr int kMostPerSignature = 64;

  /// The variant for these arguments, or null.
  Variant* find(const CallArguments& arguments);
  /// Optimises and stores a recording made with these arguments, and evicts old variants to make room.
  Variant& add(Recording recording, const CallArguments& arguments, const CompileOptions& options);
  void drop_latest() { drop(variants_.begin()); }
  /// Drops the variants that meet the condition, which sees the most recently used first.
  void drop_if(const std::function<bool(const Variant&)>& condition);

  /// The variants, most recently used first.
  const std::list<Variant>& variants() const { return variants_; }

 private:
  /// A memory limit of `floor` bytes, or four times the largest entry if that is more.
  struct Budget {
    bool admits(size_t bytes);

    size_t floor;
    size_t used = 0;
    size_t largest = 0;
  };

  void drop(std::list<Variant>::iterator variant);
  /// Evicts the variants that captured a tensor whose memory has since been replaced, as by Module::to().
  void drop_outdated();

  Arena arena_;
  PackedWeightsCache packed_;
  std::list<Variant> variants_;
  std::unordered_multimap<size_t, std::list<Variant>::iterator> by_hash_;
  Budget programs_{size_t{256} << 20};
  Budget reused_results_{size_t{32} << 20};
  uint64_t moves_seen_ = 0;
};

}  // namespace tachy::detail
