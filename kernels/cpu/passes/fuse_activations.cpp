// Any function of a batch norm's result is computed from the norm's input, where it is needed. The result
// itself is then usually dead.

#include <algorithm>
#include <span>

#include <tachy/kernels/cpu/images/activated_norm.h>
#include <tachy/kernels/cpu/passes/passes.h>

namespace tachy::detail {

const OpDef ops::activated_norm{"norm"};
const OpDef ops::activated_norm_grad{"norm_grad"};

std::string ActivatedNormAttrs::label(std::string_view op) const {
  return norm.label(op) + "+" + formula.label(info(formula.terms[0].fn).name);
}

}  // namespace tachy::detail

namespace tachy::cpu {

using namespace detail;

namespace {

constexpr size_t kNormVectorsEnd = kNormVariance + 1;

bool is_float_nhwc(const Layout& x) { return same_places(x, channels_last(x.shape, DType::float32)); }

/// An elementwise op as a formula of one batch norm's result and of other inputs.
struct NormFormula {
  const Instruction* norm = nullptr;
  Formula formula = {};
  std::vector<Value> others = {};
};

class ActivationFuser {
 public:
  explicit ActivationFuser(Graph& graph) : graph_(graph), usage_(graph) {}

  void fuse_forward(size_t at) {
    Instruction& op = graph_.code[at];
    const std::optional<NormFormula> found = as_norm_formula(op, at);
    if (!found || !std::ranges::all_of(found->others, &Layout::is_scalar, &Value::layout)) return;
    op.inputs.assign(found->norm->inputs.begin(), found->norm->inputs.begin() + kNormVectorsEnd);
    op.inputs.insert(op.inputs.end(), found->others.begin(), found->others.end());
    op.outputs[0].layout = found->norm->outputs[0].layout;
    op.attrs = ActivatedNormAttrs{attrs_of(*found->norm), found->formula};
    op.op = &ops::activated_norm;
  }

  void fuse_backward(size_t at) {
    Instruction& op = graph_.code[at];
    const NormAttrs attrs = op.attrs.as<NormAttrs>();
    const Value incoming = op.inputs[kNormVectorsEnd];
    if (attrs.relu || !usage_.is_fixed(incoming.buffer) || usage_.readers(incoming.buffer).size() != 1 ||
        incoming.layout.offset != 0 || !is_float_nhwc(incoming.layout))
      return;
    const size_t gate_at = usage_.writers(incoming.buffer).front();
    const std::optional<NormFormula> found = as_norm_formula(graph_.code[gate_at], at);
    if (!found || !usage_.can_sink(gate_at, at) || !is_same_norm(*found->norm, op, attrs)) return;
    op.inputs.erase(op.inputs.begin() + kNormVectorsEnd);
    op.inputs.insert(op.inputs.end(), found->others.begin(), found->others.end());
    op.attrs = ActivatedNormAttrs{attrs, found->formula};
    op.op = &ops::activated_norm_grad;
  }

 private:
  static const NormAttrs& attrs_of(const Instruction& norm) {
    return norm.is(ops::norm) ? norm.attrs.as<NormAttrs>() : norm.attrs.as<ActivatedNormAttrs>().norm;
  }

  static bool is_same_norm(const Instruction& a, const Instruction& b, const NormAttrs& b_attrs) {
    return attrs_of(a).epsilon == b_attrs.epsilon &&
           std::equal(a.inputs.begin(), a.inputs.begin() + kNormVectorsEnd, b.inputs.begin());
  }

  /// The plain or activated batch norm whose whole result is `x`, if it could run again at `at`.
  const Instruction* norm_behind(const Value& x, size_t at) const {
    if (!usage_.is_fixed(x.buffer) || x.layout.is_scalar()) return nullptr;
    const size_t writer = usage_.writers(x.buffer).front();
    const Instruction& op = graph_.code[writer];
    if (!op.is(ops::activated_norm) && !is_batch_norm(op, ops::norm)) return nullptr;
    const bool fits = !attrs_of(op).relu && !attrs_of(op).addend && is_float_nhwc(op.inputs[0].layout) &&
                      is_float_nhwc(op.outputs[0].layout) && op.outputs[0].layout.numel() == x.layout.numel();
    // The last position counts too, since the op there may overwrite one of the norm's inputs.
    return fits && usage_.can_sink(writer, at + 1) ? &op : nullptr;
  }

  /// Nothing unless `op` reads a batch norm, and walks its operands in the order of their memory.
  std::optional<NormFormula> as_norm_formula(const Instruction& op, size_t at) const {
    const auto is_flat = [](const Value& x) {
      return x.layout.dtype == DType::float32 && (x.layout.is_dense() || x.layout.is_scalar());
    };
    if (!op.has(kElementwise) || op.in_place || op.is(Fn::copy) || op.outputs.size() != 1 ||
        !is_flat(op.outputs[0]) || !std::ranges::all_of(op.inputs, is_flat))
      return std::nullopt;
    NormFormula found;
    std::vector<const Instruction*> norms;
    for (const Value& x : op.inputs) {
      const Instruction* norm = norm_behind(x, at);
      if (found.norm == nullptr) found.norm = norm;
      if (norm != nullptr && !is_same_norm(*found.norm, *norm, attrs_of(*norm))) norm = nullptr;
      norms.push_back(norm);
      if (norm == nullptr) found.others.push_back(x);
      if (norm != nullptr)
        found.others.insert(found.others.end(), norm->inputs.begin() + kNormVectorsEnd, norm->inputs.end());
    }
    if (found.norm == nullptr) return std::nullopt;

    found.formula.input_count = 1 + found.others.size();
    int next_other = 1;
    std::vector<int> places;
    for (const Instruction* norm : norms) {
      if (norm == nullptr || norm->is(ops::norm)) {
        places.push_back(norm == nullptr ? next_other++ : 0);
        continue;
      }
      std::vector own{0};
      for (size_t i = kNormVectorsEnd; i < norm->inputs.size(); ++i) own.push_back(next_other++);
      places.push_back(append(found.formula, norm->attrs.as<ActivatedNormAttrs>().formula, own));
    }
    append(found.formula, op.attrs.as<Formula>(), places);
    if (found.formula.input_count > Formula::kMaxInputs || found.formula.terms.size() > Formula::kMaxTerms)
      return std::nullopt;
    return found;
  }

  /// Appends the terms of `part`, with its input i as argument `places[i]`, and returns its value's number.
  static int append(Formula& formula, const Formula& part, std::vector<int> places) {
    for (Term term : part.terms) {
      for (int i = 0; i < info(term.fn).arity; ++i) term.args[i] = places[term.args[i]];
      places.push_back(static_cast<int>(formula.input_count + formula.terms.size()));
      formula.terms.push_back(term);
    }
    return places.back();
  }

  Graph& graph_;
  const Usage usage_;
};

}  // namespace

void fuse_activations(Graph& graph) {
  if (std::ranges::none_of(graph.code, [](const Instruction& op) { return is_batch_norm(op, ops::norm); }))
    return;
  ActivationFuser fuser(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    if (graph.code[i].has(kElementwise)) fuser.fuse_forward(i);
    if (is_batch_norm(graph.code[i], ops::norm_grad)) fuser.fuse_backward(i);
  }
  drop_dead(graph);
}

}  // namespace tachy::cpu
