#include <algorithm>
#include <optional>

#include <tachy/core/compiler/passes/place_attention.h>
#include <tachy/core/ops/attention.h>

namespace tachy::detail {
namespace {

/// Where a copy puts each element of a buffer that it reads whole.
class Relocation {
 public:
  Relocation(const Layout& from, const Value& to) : buffer_(to.buffer), offset_(to.layout.offset) {
    std::vector<Digit> axes;
    for (int axis = 0; axis < from.rank(); ++axis) {
      if (from.shape[axis] > 1)
        axes.push_back({from.shape[axis], from.strides[axis], to.layout.strides[axis]});
    }
    std::ranges::sort(axes, {}, &Digit::from);
    for (const Digit& axis : axes) {
      is_bijection_ &= axis.from == elements_;
      elements_ *= axis.size;
      if (!digits_.empty() && axis.to == digits_.back().to * digits_.back().size) {
        digits_.back().size *= axis.size;
      } else {
        digits_.push_back(axis);
      }
    }
  }

  /// The same elements as `view` at their new places, if strides can express that.
  std::optional<Value> operator()(const Layout& view) const {
    if (!is_bijection_ || view.offset_bytes() + view.extent_bytes() > elements_ * size_of(view.dtype))
      return std::nullopt;
    Value moved{buffer_, view};
    moved.layout.offset = offset_;
    for (const Digit& digit : digits_) {
      int64_t last = view.offset / digit.from % digit.size;
      moved.layout.offset += last * digit.to;
      for (int axis = 0; axis < view.rank(); ++axis) {
        const int64_t stride = view.strides[axis];
        if (view.shape[axis] == 1 || stride < digit.from || stride >= digit.from * digit.size) continue;
        last += stride / digit.from * (view.shape[axis] - 1);
        if (stride % digit.from != 0 || last >= digit.size) return std::nullopt;
        moved.layout.strides[axis] = stride / digit.from * digit.to;
      }
    }
    return moved;
  }

 private:
  /// A digit of an element's position, with its strides in the source and in the target.
  struct Digit {
    int64_t size;
    int64_t from;
    int64_t to;
  };

  int buffer_;
  int64_t offset_;
  std::vector<Digit> digits_;
  int64_t elements_ = 1;
  bool is_bijection_ = true;
};

class AttentionPlacer {
 public:
  explicit AttentionPlacer(Graph& graph) : graph_(graph), usage_(graph), users_(graph.buffers.size()) {}

  void run() {
    for (size_t i = 0; i < graph_.code.size(); ++i) {
      const Instruction& op = graph_.code[i];
      if (op.is(Fn::copy) || op.is(ops::concatenate)) absorb(i);
      if (!is_attention(op)) continue;
      for (const Value& output : op.outputs) users_[output.buffer] = {i};
    }
  }

 private:
  static bool is_attention(const Instruction& op) {
    return op.is(ops::attention) || op.is(ops::attention_grad);
  }

  /// Removes the instruction at that position if one attention op can write all of its output.
  void absorb(size_t position) {
    const Instruction& copy = graph_.code[position];
    Value target = copy.outputs.front();
    if (copy.in_place || !usage_.is_fixed(target.buffer)) return;
    std::vector<size_t> users;
    std::vector<std::pair<Value*, Value>> changes;
    for (const Value& part : copy.inputs) {
      std::vector<size_t> own = users_[part.buffer];
      if (own.empty() || (!users.empty() && own.front() != users.front()) || !usage_.is_fixed(part.buffer) ||
          part.layout.dtype != target.layout.dtype ||
          std::ranges::count(copy.inputs, part.buffer, &Value::buffer) > 1)
        return;
      for (const size_t reader : usage_.readers(part.buffer)) {
        if (reader != position) own.push_back(reader);
      }
      const Relocation relocate(part.layout, target);
      for (const size_t user : own) {
        Instruction& op = graph_.code[user];
        if (!is_attention(op)) return;
        for (auto* values : {&op.inputs, &op.outputs}) {
          for (Value& value : *values) {
            if (value.buffer != part.buffer) continue;
            const std::optional<Value> moved = relocate(value.layout);
            if (!moved || moved->layout.strides[-1] != 1) return;
            changes.emplace_back(&value, *moved);
          }
        }
      }
      users.insert(users.end(), own.begin(), own.end());
      if (copy.is(ops::concatenate))
        target.layout.offset +=
            part.layout.shape[axis_of(copy.attrs)] * target.layout.strides[axis_of(copy.attrs)];
    }
    for (const auto& [value, moved] : changes) *value = moved;
    users_[target.buffer] = users;
    graph_.code[position] = {};
  }

  Graph& graph_;
  const Usage usage_;
  /// For a buffer that attention writes, that op's position, and then those of the readers that `usage_`
  /// misses.
  std::vector<std::vector<size_t>> users_;
};

}  // namespace

void place_attention(Graph& graph) { AttentionPlacer(graph).run(); }

}  // namespace tachy::detail
