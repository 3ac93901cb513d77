#include <fmt/ranges.h>

#include <tachy/core/ops/schema.h>

namespace tachy::detail {

std::string Formula::label(std::string_view /*op*/) const {
  if (terms.size() == 1) return std::string(info(terms[0].fn).name);
  std::vector<int> uses(input_count + terms.size());
  for (const Term& term : terms) {
    for (int i = 0; i < info(term.fn).arity; ++i) ++uses[term.args[i]];
  }
  std::string shared;
  std::vector<std::string> texts;
  texts.reserve(input_count);
  for (size_t i = 0; i < input_count; ++i) texts.push_back(fmt::format("#{}", i));
  for (const Term& term : terms) {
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

std::string AxisAttrs::label(std::string_view op) const { return fmt::format("{} {}", op, axis); }

std::string FillAttrs::label(std::string_view op) const {
  return integer ? fmt::format("{} {}", op, *integer) : fmt::format("{} {}", op, real.value);
}

std::string RangeAttrs::label(std::string_view op) const {
  return fmt::format("{} {} {}", op, first.value, step.value);
}

std::string ReduceAttrs::label(std::string_view op) const {
  return fmt::format("{} {}", op, fmt::join(axes, " "));
}

std::string SliceAttrs::label(std::string_view op) const {
  return fmt::format("{} {} {}:{}:{}", op, axis, start, stop, step);
}

std::string AdamAttrs::label(std::string_view op) const {
  return fmt::format("{} betas={},{} epsilon={} weight_decay={}", op, beta1, beta2, epsilon, weight_decay);
}

std::string Epilogue::label(std::string_view op) const {
  return fmt::format("{}{}{}{}", op, bias ? "+bias" : "", addend ? "+add" : "",
                     activation == Fn::copy ? "" : fmt::format("+{}", info(activation).name));
}

}  // namespace tachy::detail
