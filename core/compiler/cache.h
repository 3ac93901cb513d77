#pragma once

#include <list>
#include <span>
#include <unordered_map>
#include <vector>

#include <tachy/core/compiler/program.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/precision.h>

namespace tachy::detail {

/// The tensors of a call, and the length of each std::vector among its arguments.
struct CallArguments {
  std::span<const Tensor> tensors;
  std::span<const size_t> lengths;
};

/// A function's program for one signature.
struct Variant {
  bool serves(const CallArguments& arguments) const;

  /// As it was before the passes, to compare with later ones.
  Recording recording;
  Program program;
  std::vector<size_t> lengths;
  Precision precision = current_precision();
  bool deterministic = is_deterministic();
  Rows shard = current_shard();
  /// Its calls so far, and the number of the last on which the function was recorded.
  int64_t calls = 1;
  int64_t last_recorded_call = 1;
  /// For the cache: the hash of its arguments' shapes, and what it counts for in each of the two limits.
  size_t hash = 0;
  size_t bytes = 0;
  size_t reused_bytes = 0;
};

/// The programs of one function. They share an arena, and the rest of their memory is limited.
class ProgramCache {
 public:
  /// The variant for these arguments, or null.
  Variant* find(const CallArguments& arguments);
  /// Optimises a recording that was made with these arguments. To make room, it drops the variants that have
  /// waited longest.
  Variant& add(Recording recording, const CallArguments& arguments, const CompileOptions& options);
  void drop_latest() { drop(variants_.begin()); }

  /// The latest that was found or added comes first.
  const std::list<Variant>& variants() const { return variants_; }

 private:
  /// A number of bytes that may reach `floor`, or a few times its largest part if that is more.
  struct Budget {
    bool admits(size_t bytes);

    size_t floor;
    size_t used = 0;
    size_t largest = 0;
  };

  void drop(std::list<Variant>::iterator variant);
  /// Drops those that captured a tensor which has moved since.
  void drop_outdated();

  Arena arena_;
  std::list<Variant> variants_;
  std::unordered_multimap<size_t, std::list<Variant>::iterator> by_hash_;
  Budget programs_{size_t{256} << 20};
  Budget reused_results_{size_t{32} << 20};
  uint64_t moves_seen_ = 0;
};

}  // namespace tachy::detail
