// Makes one kernel of neighbouring elementwise ops whose results other ops read too.

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include <tachy/kernels/cpu/ops/formulas.h>
#include <tachy/kernels/cpu/passes/passes.h>

namespace tachy {

const detail::OpDef detail::ops::joined_elementwise{"joined_elementwise"};

std::string detail::JoinedFormula::label(std::string_view /*op*/) const {
  const auto name = [&](int value) {
    return fmt::format("{}{}", std::cmp_less(value, formula.input_count) ? '#' : 't', value);
  };
  std::vector<std::string> terms;
  for (const auto& [fn, args] : formula.terms) {
    const std::vector<int> used(args.begin(), args.begin() + info(fn).arity);
    terms.push_back(fmt::format("t{} = {}({})", formula.input_count + terms.size(), info(fn).name,
                                fmt::join(map_to_vector(used, name), ", ")));
  }
  return fmt::format("{{{} -> {}}}", fmt::join(terms, "; "), fmt::join(map_to_vector(results, name), ", "));
}

namespace cpu {

using namespace detail;

namespace {

/// Consecutive elementwise instructions that can run a tile at a time.
class ElementwiseRun {
 public:
  /// Adds the instruction, if it fits and, unless it is the first, has a buffer in common with the others.
  bool add(const Instruction& op) {
    if (!op.has(kElementwise) || !fits(op)) return false;
    for (const Value& input : op.inputs) {
      if (!contains(outputs_, input) && !contains(inputs_, input)) inputs_.push_back(input);
    }
    outputs_.push_back(op.outputs.front());
    term_count_ += op.attrs.as<Formula>().terms.size();
    ops_.push_back(&op);
    return true;
  }

  /// One instruction for all. It stores only the outputs that `is_needed` accepts.
  template <class IsNeeded>
  Instruction joined(const IsNeeded& is_needed) const {
    Instruction all{&ops::joined_elementwise, {}, inputs_, {}};
    JoinedFormula attrs{{inputs_.size()}, {}};
    std::vector<int> results;
    for (const Instruction* op : ops_) {
      std::vector<int> places = map_to_vector(op->inputs, [&](const Value& input) {
        const auto writer = std::ranges::find(outputs_, input) - outputs_.begin();
        if (writer < std::ssize(results)) return results[writer];
        return static_cast<int>(std::ranges::find(inputs_, input) - inputs_.begin());
      });
      for (Term term : op->attrs.as<Formula>().terms) {
        for (int i = 0; i < info(term.fn).arity; ++i) term.args[i] = places[term.args[i]];
        places.push_back(static_cast<int>(inputs_.size() + attrs.formula.terms.size()));
        attrs.formula.terms.push_back(term);
      }
      results.push_back(places.back());
      if (op != ops_.back() && !is_needed(op->outputs.front())) continue;
      attrs.results.push_back(places.back());
      all.outputs.push_back(op->outputs.front());
      all.in_place |= op->in_place;
    }
    all.attrs = std::move(attrs);
    return all;
  }

 private:
  static bool contains(const std::vector<Value>& values, const Value& value) {
    return std::ranges::find(values, value) != values.end();
  }

  bool fits(const Instruction& op) const {
    const Value& output = op.outputs.front();
    // A formula computes in one type, and a copy has a faster kernel.
    const auto is_float = [](const Value& x) { return x.layout.dtype == DType::float32; };
    const auto is_float_or_bool = [&](const Value& x) {
      return is_float(x) || x.layout.dtype == DType::boolean;
    };
    if (op.is(Fn::copy) || !is_float_or_bool(output) || !std::ranges::all_of(op.inputs, is_float_or_bool) ||
        std::ranges::none_of(op.inputs, is_float))
      return false;
    if (ops_.empty()) return true;
    if (output.layout.shape != outputs_.front().layout.shape ||
        inputs_.size() + op.inputs.size() > JoinedFormula::kMaxInputs ||
        term_count_ + op.attrs.as<Formula>().terms.size() > JoinedFormula::kMaxTerms)
      return false;
    // An element that is written may be read only at the same position, and is written once.
    bool is_related = false;
    for (const Value& written : outputs_) {
      if (overlap(written, output)) return false;
      for (const Value& input : op.inputs) {
        if (overlap(input, written) && input != written) return false;
        is_related |= input == written;
      }
    }
    for (const Value& read : inputs_) {
      if (overlap(read, output) && read != output) return false;
      is_related |=
          !read.layout.is_scalar() && std::ranges::count(op.inputs, read.buffer, &Value::buffer) > 0;
    }
    return is_related;
  }

  std::vector<const Instruction*> ops_;
  std::vector<Value> inputs_;
  /// One for each instruction.
  std::vector<Value> outputs_;
  size_t term_count_ = 0;
};

}  // namespace

void join_elementwise(Graph& graph) {
  const Usage usage(graph);
  for (size_t begin = 0, end = 0; begin < graph.code.size(); begin = std::max(end, begin + 1)) {
    ElementwiseRun run;
    for (end = begin; end < graph.code.size() && run.add(graph.code[end]);) ++end;
    if (end - begin < 2) continue;
    Instruction joined = run.joined([&](const Value& output) {
      const std::span<const size_t> readers = usage.readers(output.buffer);
      return !usage.is_fixed(output.buffer) || readers.empty() || readers.back() >= end;
    });
    for (size_t i = begin; i < end; ++i) graph.code[i] = {};
    graph.code[end - 1] = std::move(joined);
  }
}

}  // namespace cpu
}  // namespace tachy
