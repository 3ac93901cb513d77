// The rows of the ops along axes: reductions, softmax and the norms of rows.

#include <tachy/check/op_table/rows.h>

namespace tachy::check {
namespace {

void add_reduction(std::vector<OpCase>& cases, const std::string& name,
                   const std::function<Tensor(const Tensor&, const Axes&, bool)>& op,
                   double (*fold)(const Values&)) {
  const std::vector<std::pair<Index, Index>> choices{
      {{37}, {0}},      {{5, 3}, {1}},       {{9, 19}, {0}},         {{3, 18}, {1}},
      {{2, 3, 4}, {1}}, {{2, 3, 4}, {0, 2}}, {{2, 1, 4}, {0, 1, 2}}, {{300, 2}, {0}}};
  for (const auto& choice : choices) {
    const Index axes = choice.second;
    Index kept = choice.first;
    for (const int64_t axis : axes) kept[axis] = 1;
    cases.push_back({name,
                     {{choice.first}},
                     [=](const Tensors& x) { return op(x[0], Shape(axes), true); },
                     [=](const Arrays& x) {
                       return build(kept, [&](const Index& i) { return fold(along(x[0], axes, i)); });
                     }});
  }
}

}  // namespace

Cases reduction_cases() {
  Cases cases;
  add_reduction(cases, "sum", sum, total);
  add_reduction(cases, "mean", mean, average);
  add_reduction(cases, "max", max, [](const Values& x) { return std::ranges::max(x); });
  add_reduction(cases, "min", min, [](const Values& x) { return std::ranges::min(x); });
  add_reduction(cases, "norm", norm, [](const Values& x) { return std::sqrt(squares(x)); });
  add_reduction(cases, "logsumexp", logsumexp, log_sum_exp);
  add_reduction(
      cases, "variance", [](const Tensor& x, const Axes& axes, bool keep) { return variance(x, axes, keep); },
      sample_variance);
  add_reduction(
      cases, "stddev", [](const Tensor& x, const Axes& axes, bool keep) { return stddev(x, axes, keep); },
      [](const Values& x) { return std::sqrt(sample_variance(x)); });
  add_reduction(
      cases, "any", [](const Tensor& x, const Axes& axes, bool keep) { return any(x > 1.5, axes, keep); },
      [](const Values& x) -> double { return std::ranges::max(x) > 1.5; });
  add_reduction(
      cases, "all", [](const Tensor& x, const Axes& axes, bool keep) { return all(x < 1.5, axes, keep); },
      [](const Values& x) -> double { return std::ranges::max(x) < 1.5; });

  static constexpr auto kRow = [](const Array& x, int64_t row) { return along(x, {1}, {row, 0}); };
  static constexpr auto kColumn = [](const Array& x, int64_t column) { return along(x, {0}, {0, column}); };
  static constexpr auto kGreatest = [](const Values& x) { return std::ranges::max_element(x) - x.begin(); };
  static constexpr auto kLeast = [](const Values& x) { return std::ranges::min_element(x) - x.begin(); };
  static constexpr auto kFirst = [](const Values& x, int64_t count) {
    return Values(x.begin(), x.begin() + count);
  };
  const Input matrix{{3, 17}};
  append(
      cases,
      {
          {"sum of nothing", {{{0, 3}}}, OP(sum(x[0], 0)), AT(LIST(3), total(kColumn(x[0], i[0])))},
          {"argmax", {matrix}, OP(argmax(x[0])), AT(LIST(3), kGreatest(kRow(x[0], i[0])))},
          {"argmin", {matrix}, OP(argmin(x[0], 0)), AT(LIST(17), kLeast(kColumn(x[0], i[0])))},
          {"cumsum", {matrix}, OP(cumsum(x[0])), AT(LIST(3, 17), total(kFirst(kRow(x[0], i[0]), i[1] + 1)))},
          {"cumsum down",
           {matrix},
           OP(cumsum(x[0], 0)),
           AT(LIST(3, 17), total(kFirst(kColumn(x[0], i[1]), i[0] + 1)))},
          {"softmax",
           {matrix},
           OP(softmax(x[0])),
           AT(LIST(3, 17), std::exp(x[0].at(i) - log_sum_exp(kRow(x[0], i[0]))))},
          {"log_softmax",
           {matrix},
           OP(log_softmax(x[0], 0)),
           AT(LIST(3, 17), x[0].at(i) - log_sum_exp(kColumn(x[0], i[1])))},
          {"layer_norm",
           {matrix, {{17}}, {{17}}},
           OP(layer_norm(x[0], x[1], x[2], 0.01)),
           AT(LIST(3, 17), standardised(x[0].at(i), kRow(x[0], i[0]), 0.01) * x[1].at(i) + x[2].at(i))},
          {"rms_norm",
           {matrix, {{17}}},
           OP(rms_norm(x[0], x[1], 0.01)),
           AT(LIST(3, 17), x[0].at(i) / std::sqrt(squares(kRow(x[0], i[0])) / 17 + 0.01) * x[1].at(i))},
      });
  return cases;
}

}  // namespace tachy::check
