#include <tachy/check/op_table/rows.h>

namespace tachy::check {

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> kCases = [] {
    std::vector<OpCase> cases;
    for (const auto family : {function_cases, arithmetic_cases, reduction_cases, sorting_cases, product_cases,
                              view_and_index_cases, image_cases, sequence_cases})
      append(cases, family());
    return cases;
  }();
  return kCases;
}

}  // namespace tachy::check
