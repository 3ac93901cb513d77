// Any function of a batch or group norm's result is computed from the norm's input, where it is needed. The
// result itself is then usually dead.

#include <algorithm>
#include <span>

#include <tachy/core/ops/group_norm.h>
#include <tachy/kernels/cpu/images/activated_norm.h>
#include <tachy/kernels/cpu/passes/passes.h>

namespace tachy::detail {

const OpDef ops::activated_norm{"norm"};
const OpDef ops::activated_norm_grad{"norm_grad"};
const OpDef ops::activated_group_norm{"group_norm"};
const OpDef ops::activated_group_norm_grad{"group_norm_grad"};

std::string ActivatedNormAttrs::label(std::string_view op) const {
  return (groups == 0 ? norm.label(op) : GroupNormAttrs{groups, norm.epsilon}.label(op)) + "+" +
         formula.label(op);
}

}  // namespace tachy::detail

namespace tachy::cpu {

using namespace detail;

namespace {

/// The attributes of any norm or norm's gradient that the pass meets. A plain one has an empty formula.
ActivatedNormAttrs activated_attrs(const Instruction& op) {
  if (op.is(ops::norm) || op.is(ops::norm_grad)) return {op.attrs.as<NormAttrs>(), {}};
  if (!op.is(ops::group_norm) && !op.is(ops::group_norm_grad)) return op.attrs.as<ActivatedNormAttrs>();
  const auto [groups, epsilon] = op.attrs.as<GroupNormAttrs>();
  return {{.epsilon = epsilon}, {}, groups};
}

/// The number of inputs up to the norm's last vector.
std::ptrdiff_t norm_input_count(const Instruction& op) {
  return activated_attrs(op).groups == 0 ? kNormVariance + 1 : kNormBias + 1;
}

bool is_plain_norm(const Instruction& op) { return is_batch_norm(op, ops::norm) || op.is(ops::group_norm); }

bool is_float_nhwc(const Layout& x) { return same_places(x, channels_last(x.shape, DType::float32)); }

/// An elementwise op as a formula of one norm's result and of other inputs.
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
    const Instruction& norm = *found->norm;
    op.inputs.assign(norm.inputs.begin(), norm.inputs.begin() + norm_input_count(norm));
    op.outputs[0].layout = norm.outputs[0].layout;
    activate(op, activated_attrs(norm), *found, ops::activated_norm, ops::activated_group_norm);
  }

  void fuse_backward(size_t at) {
    Instruction& op = graph_.code[at];
    const ActivatedNormAttrs attrs = activated_attrs(op);
    const auto place = op.inputs.begin() + norm_input_count(op);
    const Value incoming = *place;
    if (attrs.norm.relu || !usage_.is_fixed(incoming.buffer) || usage_.readers(incoming.buffer).size() != 1 ||
        incoming.layout.offset != 0 || !is_float_nhwc(incoming.layout))
      return;
    const size_t gate_at = usage_.writers(incoming.buffer).front();
    const std::optional<NormFormula> found = as_norm_formula(graph_.code[gate_at], at);
    if (!found || !usage_.can_sink(gate_at, at) || !is_same_norm(*found->norm, op)) return;
    op.inputs.erase(place);
    activate(op, attrs, *found, ops::activated_norm_grad, ops::activated_group_norm_grad);
  }

 private:
  static void activate(Instruction& op, ActivatedNormAttrs attrs, const NormFormula& found,
                       const OpDef& of_batch, const OpDef& of_groups) {
    op.inputs.insert(op.inputs.end(), found.others.begin(), found.others.end());
    op.op = attrs.groups == 0 ? &of_batch : &of_groups;
    attrs.formula = found.formula;
    op.attrs = std::move(attrs);
  }

  static bool is_same_norm(const Instruction& a, const Instruction& b) {
    const ActivatedNormAttrs first = activated_attrs(a);
    const ActivatedNormAttrs second = activated_attrs(b);
    return first.groups == second.groups && first.norm.epsilon == second.norm.epsilon &&
           std::equal(a.inputs.begin(), a.inputs.begin() + norm_input_count(a), b.inputs.begin());
  }

  /// The plain or activated norm whose whole result is `x`, if it could run again at `at`.
  const Instruction* norm_behind(const Value& x, size_t at) const {
    if (!usage_.is_fixed(x.buffer) || x.layout.is_scalar() || !x.layout.is_dense()) return nullptr;
    const size_t writer = usage_.writers(x.buffer).front();
    const Instruction& op = graph_.code[writer];
    if (!op.is(ops::activated_norm) && !op.is(ops::activated_group_norm) && !is_plain_norm(op))
      return nullptr;
    const NormAttrs attrs = activated_attrs(op).norm;
    const bool fits = !attrs.relu && !attrs.addend && is_float_nhwc(op.inputs[0].layout) &&
                      is_float_nhwc(op.outputs[0].layout) && op.outputs[0].layout.numel() == x.layout.numel();
    // The last position counts too, since the op there may overwrite one of the norm's inputs.
    return fits && usage_.can_sink(writer, at + 1) ? &op : nullptr;
  }

  /// Nothing unless `op` reads a norm, and walks its operands in the order of their memory.
  std::optional<NormFormula> as_norm_formula(const Instruction& op, size_t at) const {
    const auto is_float = [](const Value& x) { return x.layout.dtype == DType::float32; };
    const auto has_gaps = [](const Value& x) { return !x.layout.is_dense() && !x.layout.is_scalar(); };
    if (!op.has(kElementwise) || op.in_place || op.is(Fn::copy) || op.outputs.size() != 1 ||
        !is_float(op.outputs[0]) || has_gaps(op.outputs[0]) || !std::ranges::all_of(op.inputs, is_float) ||
        std::ranges::count_if(op.inputs, has_gaps) > 1)
      return std::nullopt;
    NormFormula found;
    std::vector<const Instruction*> norms;
    for (const Value& x : op.inputs) {
      const Instruction* norm = norm_behind(x, at);
      if (found.norm == nullptr) found.norm = norm;
      if (norm != nullptr && !is_same_norm(*found.norm, *norm)) norm = nullptr;
      norms.push_back(norm);
      if (norm == nullptr) found.others.push_back(x);
      if (norm != nullptr)
        found.others.insert(found.others.end(), norm->inputs.begin() + norm_input_count(*norm),
                            norm->inputs.end());
    }
    if (found.norm == nullptr) return std::nullopt;
    const auto sliced = std::ranges::find_if(op.inputs, has_gaps);
    if (sliced != op.inputs.end() && !pixel_pitch(sliced->layout, found.norm->inputs[kNormX].layout.shape[1]))
      return std::nullopt;

    found.formula.input_count = 1 + found.others.size();
    int next_other = 1;
    std::vector<int> places;
    for (const Instruction* norm : norms) {
      if (norm == nullptr || is_plain_norm(*norm)) {
        places.push_back(norm == nullptr ? next_other++ : 0);
        continue;
      }
      std::vector own{0};
      for (auto i = norm_input_count(*norm); i < std::ssize(norm->inputs); ++i) own.push_back(next_other++);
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
  if (std::ranges::none_of(graph.code, is_plain_norm)) return;
  ActivationFuser fuser(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    if (graph.code[i].has(kElementwise)) fuser.fuse_forward(i);
    if (is_batch_norm(graph.code[i], ops::norm_grad) || graph.code[i].is(ops::group_norm_grad))
      fuser.fuse_backward(i);
  }
  drop_dead(graph);
}

}  // namespace tachy::cpu
