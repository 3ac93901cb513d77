#include <fmt/core.h>

#include <tachy/core/ops/image_schema.h>
#include <tachy/core/ops/schema.h>

namespace tachy::detail {
namespace {

/// Nested calls; a term that is used twice is written out once, as "t2 = ...", before them.
std::string spelled_out(const Formula& formula, size_t input_count) {
  std::vector<int> uses(input_count + formula.terms.size());
  for (const Term& term : formula.terms) {
    for (int i = 0; i < info(term.fn).arity; ++i) ++uses[term.args[i]];
  }
  std::string shared;
  std::vector<std::string> texts;
  texts.reserve(input_count);
  for (size_t i = 0; i < input_count; ++i) texts.push_back(fmt::format("#{}", i));
  for (const Term& term : formula.terms) {
    std::string text = fmt::format("{}({}", info(term.fn).name, texts[term.args[0]]);
    for (int i = 1; i < info(term.fn).arity; ++i) text += ", " + texts[term.args[i]];
    text += ')';
    if (uses[texts.size()] > 1) {
      shared += fmt::format("t{} = {}; ", texts.size(), text);
      text = fmt::format("t{}", texts.size());
    }
    texts.push_back(text);
  }
  return shared + texts.back();
}

}  // namespace

Formula Formula::from(const Attrs& attrs) {
  Formula formula;
  const auto at = [&](size_t i) { return static_cast<int>(attrs.ints[i]); };
  for (size_t i = 0; i < attrs.ints.size(); i += 4) {
    formula.terms.push_back({static_cast<Fn>(at(i)), {at(i + 1), at(i + 2), at(i + 3)}});
  }
  return formula;
}

Attrs Formula::attrs() const {
  Attrs attrs;
  for (const auto& [fn, args] : terms) {
    attrs.ints.insert(attrs.ints.end(), {static_cast<int64_t>(fn), args[0], args[1], args[2]});
  }
  return attrs;
}

Epilogue Epilogue::from(const Attrs& attrs) {
  return {attrs.ints[0] != 0, attrs.ints[1] != 0, static_cast<Fn>(attrs.ints[2])};
}

Attrs Epilogue::attrs() const { return {{bias, addend, static_cast<int64_t>(activation)}}; }

AdamAttrs AdamAttrs::from(const Attrs& attrs) {
  return {attrs.reals[0], attrs.reals[1], attrs.reals[2], attrs.reals[3], attrs.ints[0] != 0};
}

Attrs AdamAttrs::attrs() const { return {{decoupled}, {beta1, beta2, epsilon, weight_decay}}; }

std::string label(const OpDef& op, const Attrs& attrs, size_t input_count) {
  if (op.elementwise) {
    const Formula formula = Formula::from(attrs);
    return formula.terms.size() == 1 ? std::string(op.name) : spelled_out(formula, input_count);
  }
  if (op.name == "host_kernel") return static_cast<const HostKernel*>(attrs.payload.get())->name;
  std::string text(op.name);
  if (op.name == "matmul") {
    const Epilogue epilogue = Epilogue::from(attrs);
    if (epilogue.bias) text += "+bias";
    if (epilogue.addend) text += "+add";
    if (epilogue.activation != Fn::copy) text += fmt::format("+{}", info(epilogue.activation).name);
    return text;
  }
  if (op.name.starts_with("conv2d")) {
    const ConvAttrs conv = ConvAttrs::from(attrs);
    return (conv.normalises_x ? "batch_norm+relu+" : "") + text + (conv.addend ? "+add" : "") +
           (conv.normalises ? "+batch_norm" : "") + (conv.relu ? "+relu" : "");
  }
  if (op.name.starts_with("batch_norm") || op.name.starts_with("library_norm")) {
    const NormAttrs norm = NormAttrs::from(attrs);
    return text + (norm.addend ? "+add" : "") + (norm.relu ? "+relu" : "");
  }
  for (const int64_t value : attrs.ints) text += fmt::format(" {}", value);
  for (const double value : attrs.reals) text += fmt::format(" {}", value);
  return text;
}

}  // namespace tachy::detail
