#pragma once

#include <string>
#include <vector>

#include <tachy/core/detail/op.h>
#include <tachy/core/ops/formula.h>

namespace tachy::detail {

/// A formula with several results. Its terms run in order, so one may overwrite an input that only earlier
/// terms read.
struct JoinedFormula {
  static constexpr size_t kMaxTerms = 64;
  static constexpr size_t kMaxInputs = 32;

  bool operator==(const JoinedFormula&) const = default;
  /// Such as "t2 = exp(#0), t3 = mul(t2, #1) -> t2, t3".
  std::string label(std::string_view op) const;

  Formula formula;
  /// For each output, the term that gives it, numbered as in a term's arguments. They are all different.
  std::vector<int> results;
};

namespace ops {

/// An elementwise op with several outputs, which only the CPU's passes make. Its attributes are a
/// JoinedFormula.
extern const OpDef joined_elementwise;

}  // namespace ops
}  // namespace tachy::detail
