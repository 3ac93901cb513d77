// Makes one op of neighbouring instructions that work row by row, such as those of a hand-written softmax.

#include <algorithm>
#include <bit>
#include <numeric>

#include <tachy/core/ops/softmax.h>
#include <tachy/kernels/cpu/passes/passes.h>
#include <tachy/kernels/cpu/row_program.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {

using namespace detail;

namespace {

/// Smaller values stay in the cache from op to op anyway.
constexpr int64_t kLeastFusedElements = 1 << 16;
/// The elements of a block's largest value: the aim, and the most that long rows may force.
constexpr int64_t kBlockElements = 1 << 13;
constexpr int64_t kMostBlockElements = 1 << 16;
/// This keeps the pass linear.
constexpr size_t kMostRowSteps = 48;

/// The elements from the start of the first row to its end.
int64_t row_extent(Layout x) {
  x.shape[0] = 1;
  return static_cast<int64_t>(x.extent_bytes() / size_of(x.dtype));
}

/// `x` with its first `axes` merged into axis 0, and its rank kept. Nothing if the rows would interleave.
std::optional<Layout> as_rows(const Layout& x, int axes) {
  Shape shape = x.shape;
  for (int axis = 1; axis < axes; ++axis) shape[0] *= std::exchange(shape[axis], 1);
  std::optional<Layout> rows = reshaped(x, shape);
  return rows && (rows->strides[0] == 0 || row_extent(*rows) <= rows->strides[0]) ? rows : std::nullopt;
}

/// How many leading axes the op keeps apart.
int independent_axes(const Instruction& op) {
  const Shape& shape = op.outputs.front().layout.shape;
  if (op.has(kElementwise)) return shape.rank();
  if (op.has(kReduction))
    return static_cast<int>(std::ranges::mismatch(shape, op.inputs.front().layout.shape).in1 - shape.begin());
  if (op.is(ops::norm) && !is_batch_norm(op, ops::norm)) return shape.rank() - 1;
  const bool is_softmax = op.is(ops::softmax) || op.is(ops::softmax_grad) || op.is(ops::log_softmax) ||
                          op.is(ops::log_softmax_grad);
  return is_softmax ? axis_of(op.attrs) : 0;
}

std::optional<RowStep> across_rows(const Instruction& op) {
  if (!has_stages(*op.op)) return std::nullopt;
  const SplitReduction split(op.call());
  const Layout& x = op.inputs.front().layout;
  const int64_t columns = op.outputs.front().layout.numel();
  if (split.stage.first > 0 || split.rest == nullptr) return std::nullopt;
  const std::optional<Layout> matrix = reshaped(x, {x.numel() / columns, columns});
  if (!matrix || !as_rows(*matrix, 1)) return std::nullopt;
  RowStep step{op, matrix->shape[0], 0, split};
  step.op.inputs.front().layout = *matrix;
  return step;
}

/// The instruction with as many rows as its layouts allow, if it can run by rows.
std::optional<RowStep> as_row_step(const Instruction& op) {
  if (op.inputs.empty() || op.inputs.front().layout.numel() == 0) return std::nullopt;
  for (int axes = independent_axes(op); axes > 0; --axes) {
    RowStep step{op, 1, op.is(ops::norm) ? size_t{2} : 0};
    bool merges = true;
    const auto merge = [&](Value& x) {
      const std::optional<Layout> rows = as_rows(x.layout, axes);
      merges &= rows.has_value();
      x.layout = rows.value_or(x.layout);
    };
    std::for_each(step.op.inputs.begin(), step.op.inputs.end() - static_cast<int>(step.whole_inputs), merge);
    std::ranges::for_each(step.op.outputs, merge);
    step.rows = step.op.outputs.front().layout.shape[0];
    if (merges && step.rows > 1) return step;
  }
  return across_rows(op);
}

int64_t largest_of(const std::vector<Value>& values) {
  int64_t most = 0;
  for (const Value& value : values) most = std::max(most, value.layout.numel());
  return most;
}

int64_t largest_operand(const Instruction& op) {
  return std::max(largest_of(op.inputs), largest_of(op.outputs));
}

bool reads_buffer(const Instruction& op, int buffer) {
  return std::ranges::count(op.inputs, buffer, &Value::buffer) > 0;
}

/// A stretch of a program, sorted into the steps of one RowProgram and small instructions that run before or
/// after it. None of them updates a buffer in place, so each need only follow the writers of its inputs.
class RowGroup {
 public:
  /// Returns false if the instruction ends the group.
  bool add(const Instruction& op) {
    if (op.in_place || !op.op->is_pure() || joined_.size() + after_.size() == kMostRowSteps) return false;
    if (joined_.empty()) return largest_operand(op) >= kLeastFusedElements && join(op);
    const auto feeds = [&](const Instruction* earlier) {
      return std::ranges::any_of(earlier->outputs,
                                 [&](const Value& x) { return reads_buffer(op, x.buffer); });
    };
    const bool is_late = std::ranges::any_of(after_, feeds);
    const bool follows = std::ranges::any_of(joined_, feeds);
    if (!is_late && (follows || shares_input(op)) && join(op)) return true;
    if (largest_of(op.outputs) * 8 > largest_) return false;
    (is_late || follows ? after_ : before_).push_back(&op);
    return true;
  }

  /// Whether it saves a pass over a large value that fusing the formulas alone would not.
  bool pays() const {
    const auto is_large = [&](const Instruction* op) { return largest_operand(*op) * 2 >= largest_; };
    const auto is_formula = [](const Instruction* op) { return op->has(kElementwise); };
    return std::ranges::count_if(joined_, is_large) > 1 && !std::ranges::all_of(joined_, is_formula);
  }

  std::vector<Instruction> code(const Graph& graph, const Usage& usage) const {
    const auto is_joined = [&](size_t position) {
      return std::ranges::count(joined_, &graph.code[position]) > 0;
    };
    Instruction fused{&ops::by_rows, {}, {}, {}};
    for (const Instruction* member : joined_) {
      for (const Value& input : member->inputs) {
        if (writer_of(input.buffer).second == nullptr && std::ranges::count(fused.inputs, input) == 0)
          fused.inputs.push_back(input);
      }
      for (const Value& output : member->outputs) {
        const std::span<const size_t> readers = usage.readers(output.buffer);
        if (!usage.is_fixed(output.buffer) || readers.empty() || !std::ranges::all_of(readers, is_joined))
          fused.outputs.push_back(output);
      }
    }
    RowProgram program{steps_, fused.inputs, rows_, rows_per_block_};
    program.operands.insert(program.operands.end(), fused.outputs.begin(), fused.outputs.end());
    fused.attrs = std::move(program);

    std::vector<Instruction> all = map_to_vector(before_, [](const Instruction* op) { return *op; });
    all.push_back(std::move(fused));
    for (const Instruction* op : after_) all.push_back(*op);
    return all;
  }

 private:
  bool shares_input(const Instruction& op) const {
    return std::ranges::any_of(op.inputs, [&](const Value& x) {
      return x.layout.numel() * 2 >= largest_ && !x.layout.is_broadcast() &&
             std::ranges::any_of(joined_,
                                 [&](const Instruction* other) { return reads_buffer(*other, x.buffer); });
    });
  }

  std::pair<const RowStep*, const Value*> writer_of(int buffer) const {
    for (const RowStep& step : steps_) {
      const auto output = std::ranges::find(step.op.outputs, buffer, &Value::buffer);
      if (output != step.op.outputs.end()) return {&step, &*output};
    }
    return {};
  }

  /// Whether each row of the step reads only what the same row of the group has written.
  bool stays_in_rows(const RowStep& step) const {
    for (size_t i = 0; i < step.op.inputs.size(); ++i) {
      const auto& [buffer, x] = step.op.inputs[i];
      const auto [writer, written] = writer_of(buffer);
      if (writer == nullptr) continue;
      if (writer->across || i + step.whole_inputs >= step.op.inputs.size() ||
          x.strides[0] * step.rows != written->layout.strides[0] * writer->rows ||
          x.offset + row_extent(x) > x.strides[0])
        return false;
    }
    return true;
  }

  bool join(const Instruction& op) {
    std::optional<RowStep> step = as_row_step(op);
    if (!step || !stays_in_rows(*step)) return false;
    steps_.push_back(std::move(*step));
    const int64_t rows = std::gcd(rows_, steps_.back().rows);
    const int64_t largest = std::max(largest_, largest_operand(op));
    const int64_t width = divide_up(largest, rows);
    // A block holds whole chunks of each reduction across the rows.
    int64_t unit = 1;
    for (const RowStep& each : steps_) {
      const int64_t chunk = each.across ? each.across->stage.chunk : 1;
      unit = std::lcm(unit, chunk / std::gcd(chunk, each.rows / rows));
    }
    const auto wanted = static_cast<int64_t>(std::bit_floor<uint64_t>(divide_up(kBlockElements, width)));
    const int64_t per_block = round_up(wanted, unit);
    if (per_block * width > kMostBlockElements || per_block * 2 > rows) {
      steps_.pop_back();
      return false;
    }
    joined_.push_back(&op);
    std::tie(rows_, largest_, rows_per_block_) = std::tuple(rows, largest, per_block);
    return true;
  }

  std::vector<const Instruction*> before_;
  std::vector<const Instruction*> joined_;
  std::vector<const Instruction*> after_;
  /// One for each of `joined_`.
  std::vector<RowStep> steps_;
  int64_t rows_ = 0;
  int64_t rows_per_block_ = 0;
  /// The elements of the largest operand.
  int64_t largest_ = 0;
};

}  // namespace

void fuse_rows(Graph& graph) {
  const Usage usage(graph);
  for (size_t begin = 0, end = 0; begin < graph.code.size(); begin = std::max(end, begin + 1)) {
    RowGroup group;
    for (end = begin; end < graph.code.size() && group.add(graph.code[end]);) ++end;
    if (!group.pays()) continue;
    std::vector<Instruction> code = group.code(graph, usage);
    code.resize(end - begin);
    std::ranges::move(code, graph.code.begin() + static_cast<std::ptrdiff_t>(begin));
  }
}

}  // namespace tachy::cpu
