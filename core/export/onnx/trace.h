#pragma once

#include <cmath>
#include <set>
#include <string_view>
#include <vector>

#include <tachy/core/export/recording.h>

// A function as a dataflow graph. Unlike in a Graph, views are ops, nothing is overwritten, and sizes may
// depend on the batch size.
namespace tachy::detail {

/// The number (slope * count + offset) ^ power, where count is floor((batch + shift) / divisor).
struct SymNumber {
  SymNumber(double value = 0) : offset(value) {}
  SymNumber(double per_sample, double constant, double exponent = 1)
      : slope(per_sample), offset(constant), power(exponent) {}

  bool is_fixed() const { return slope == 0; }
  int64_t count_at(int64_t batch) const { return (batch + shift) / divisor; }
  double at(int64_t batch) const {
    return is_fixed() ? offset : std::pow(slope * static_cast<double>(count_at(batch)) + offset, power);
  }
  bool operator==(const SymNumber&) const = default;

  double slope = 0;
  double offset;
  double power = 1;
  int64_t shift = 0;
  int64_t divisor = 1;
};

/// Each size has a whole slope and offset, and a power of 1.
using SymShape = std::vector<SymNumber>;

SymShape fixed_shape(const Shape& shape);
Shape shape_at(const SymShape& shape, int64_t batch);

/// The ops that exist only in a trace.
namespace trace_ops {
extern const OpDef input;
extern const OpDef constant;
/// For each element of a strided view, its position in the storage.
extern const OpDef positions;
}  // namespace trace_ops

/// One op and its result. A put gives the updated tensor, whose old value is its first input.
struct TraceNode {
  bool is(const OpDef& other) const { return op == &other; }

  const OpDef* op;
  /// The positions of earlier nodes.
  std::vector<int> inputs;
  DType dtype;
  SymShape shape;
  Attrs attrs = {};
  /// The attributes that may depend on the batch size: a fill's value, unless it is an integer too large for
  /// a double; the start and the step of a range or a slice; the offset and the strides of `positions`.
  std::vector<SymNumber> numbers = {};
  /// The value of a constant.
  Tensor tensor = {};
};

struct Trace {
  /// The number that the node is filled with, or null if it is not a fill or a view of one.
  const SymNumber* number_in(int node) const;

  /// The function's inputs come first, in order. Every other node leads to an output.
  std::vector<TraceNode> nodes;
  std::vector<int> outputs;
  /// The function throws at a smaller batch size.
  int64_t least_batch = 0;
  /// The inputs whose batch axis the function broadcasts if it has size 1.
  std::set<size_t> broadcast_inputs;
};

/// The trace of a recording that keeps views.
Trace trace_of(const Graph& graph);

/// The trace for any batch size, if the function allows that, and else for the examples' sizes.
Trace trace_with_free_axis(const TensorFunction& function, const std::vector<Tensor>& examples,
                           const ExportTarget& target);

}  // namespace tachy::detail
