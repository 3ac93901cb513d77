#pragma once

#include <utility>

#include <tachy/core/ops/schema.h>

// The op argsort. sort() and topk() are a gather by its result, and are differentiated through that.
namespace tachy::detail {

/// argsort gives the first indices of the sorted order along `axis`, as many as its output has room for.
/// Equal values keep their order in either direction, -0 equals 0, and NaN counts as the greatest value.
struct SortAttrs {
  bool operator==(const SortAttrs&) const = default;
  std::string label(std::string_view op) const;

  int axis;
  bool descending = false;
};

/// Computes argsort on the host, for dense int64, float or double values. A line is the elements along the
/// axis at one position of the other axes.
class LineSorter {
 public:
  /// An element's key, whose order as an integer is the wanted order, and its index.
  using Entry = std::pair<uint64_t, int64_t>;

  explicit LineSorter(const OpCall& call);

  int64_t lines() const { return input_.outer * input_.inner; }
  int64_t length() const { return input_.size; }
  /// Sorts the lines from `begin` up to `end`, without allocating. `scratch` has room for length() entries.
  template <class T>
  void sort(const T* values, int64_t* indices, int64_t begin, int64_t end, Entry* scratch) const;

 private:
  AroundAxis input_;
  int64_t count_;
  bool descending_;
};

}  // namespace tachy::detail
