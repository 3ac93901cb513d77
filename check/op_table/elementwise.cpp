// The rows of the elementwise functions and operators.

#include <tachy/check/op_table/rows.h>

namespace tachy::check {

Cases function_cases() {
  const Input any{{3, 7}, -4, 4};
  const Input positive{{3, 7}, 0.1, 4};
  const Input unit{{3, 7}, -0.9, 0.9};
  return {
      {"neg", {any}, OP(-x[0]), EACH(-x[0])},
      {"abs", {any}, OP(abs(x[0])), EACH(std::abs(x[0]))},
      {"sign", {any}, OP(sign(x[0])), EACH(std::copysign(1, x[0]))},
      {"floor", {any}, OP(floor(x[0])), EACH(std::floor(x[0]))},
      {"ceil", {any}, OP(ceil(x[0])), EACH(std::ceil(x[0]))},
      {"round", {any}, OP(round(x[0])), EACH(std::round(x[0]))},
      {"square", {any}, OP(square(x[0])), EACH(x[0] * x[0])},
      {"sqrt", {positive}, OP(sqrt(x[0])), EACH(std::sqrt(x[0]))},
      {"rsqrt", {positive}, OP(rsqrt(x[0])), EACH(1 / std::sqrt(x[0]))},
      {"exp", {any}, OP(exp(x[0])), EACH(std::exp(x[0]))},
      {"expm1", {any}, OP(expm1(x[0])), EACH(std::exp(x[0]) - 1)},
      {"log", {positive}, OP(log(x[0])), EACH(std::log(x[0]))},
      {"log1p", {unit}, OP(log1p(x[0])), EACH(std::log(1 + x[0]))},
      {"sin", {any}, OP(sin(x[0])), EACH(std::sin(x[0]))},
      {"cos", {any}, OP(cos(x[0])), EACH(std::cos(x[0]))},
      {"tanh", {any}, OP(tanh(x[0])), EACH(std::tanh(x[0]))},
      {"atanh", {unit}, OP(atanh(x[0])), EACH(std::atanh(x[0]))},
      {"erf", {any}, OP(erf(x[0])), EACH(std::erf(x[0]))},
      {"sigmoid", {any}, OP(sigmoid(x[0])), EACH(0.5 + 0.5 * std::tanh(x[0] / 2))},
      {"softplus", {any}, OP(softplus(x[0])), EACH(std::log(1 + std::exp(x[0])))},
      {"relu", {any}, OP(relu(x[0])), EACH(std::max(x[0], 0.0))},
      {"leaky_relu", {any}, OP(leaky_relu(x[0], 0.2)), EACH(std::max(x[0], 0.2 * x[0]))},
      {"elu", {any}, OP(elu(x[0])), EACH(x[0] > 0 ? x[0] : std::exp(x[0]) - 1)},
      {"silu", {any}, OP(silu(x[0])), EACH(x[0] / (1 + std::exp(-x[0])))},
      {"gelu", {any}, OP(gelu(x[0])), EACH(0.5 * x[0] * std::erfc(-x[0] / std::sqrt(2)))},
      {"clone", {any}, OP(clone(x[0])), EACH(x[0])},
      {"to int64", {any}, OP(x[0].to(DType::int64)), EACH(std::trunc(x[0]))},
      {"pow by a number",
       {positive},
       OP(pow(x[0], 3) + pow(x[0], 0.5) + pow(x[0], -1) + pow(x[0], 1.7)),
       EACH(std::pow(x[0], 3) + std::sqrt(x[0]) + 1 / x[0] + std::pow(x[0], 1.7))},
      {"isfinite, isnan", {any}, OP(isfinite(log(x[0])) + 2 * isnan(log(x[0]))), EACH(x[0] > 0 ? 1 : 2)},
  };
}

Cases arithmetic_cases() {
  Cases cases;
  const std::vector<std::pair<Index, Index>> pairs{
      {{19}, {19}}, {{3, 6}, {6}}, {{2, 1, 3}, {4, 1}}, {{}, {5}}, {{0, 3}, {3}}};
  for (const auto& [left, right] : pairs) {
    const std::vector<Input> two{{left}, {right}};
    const std::vector<Input> positive{{left, 0.3, 3}, {right, 0.3, 3}};
    const std::vector<Input> divisors{{left, -4, 4}, {right, -2, -0.3}};
    const std::vector<Input> three{{left}, {right}, {left}};
    append(cases, {
                      {"add", two, OP(x[0] + x[1]), EACH(x[0] + x[1])},
                      {"sub", two, OP(x[0] - x[1]), EACH(x[0] - x[1])},
                      {"mul", two, OP(x[0] * x[1]), EACH(x[0] * x[1])},
                      {"div", positive, OP(x[0] / x[1]), EACH(x[0] / x[1])},
                      {"floor_divide", divisors, OP(floor_divide(x[0], x[1])), EACH(std::floor(x[0] / x[1]))},
                      {"remainder", divisors, OP(remainder(x[0], x[1])),
                       EACH(x[0] - x[1] * std::floor(x[0] / x[1]))},
                      {"pow", positive, OP(pow(x[0], x[1])), EACH(std::pow(x[0], x[1]))},
                      {"minimum", two, OP(minimum(x[0], x[1])), EACH(std::min(x[0], x[1]))},
                      {"maximum", two, OP(maximum(x[0], x[1])), EACH(std::max(x[0], x[1]))},
                      {"==", two, OP(floor(x[0]) == floor(x[1])), EACH(std::floor(x[0]) == std::floor(x[1]))},
                      {"!=", two, OP(floor(x[0]) != floor(x[1])), EACH(std::floor(x[0]) != std::floor(x[1]))},
                      {"<", two, OP(floor(x[0]) < floor(x[1])), EACH(std::floor(x[0]) < std::floor(x[1]))},
                      {"<=", two, OP(floor(x[0]) <= floor(x[1])), EACH(std::floor(x[0]) <= std::floor(x[1]))},
                      {"logic", two, OP((x[0] > 0 && x[1] >= 0) || !(x[0] > -1)),
                       EACH((x[0] > 0 && x[1] >= 0) || x[0] <= -1)},
                      {"where", three, OP(where(x[0] > 0, x[1], x[2])), EACH(x[0] > 0 ? x[1] : x[2])},
                      {"lerp", three, OP(lerp(x[0], x[1], x[2])), EACH((1 - x[2]) * x[0] + x[2] * x[1])},
                      {"clamp",
                       {{left}, {right, -1, 0}, {left, 0, 1}},
                       OP(clamp(x[0], x[1], x[2])),
                       EACH(std::clamp(x[0], x[1], x[2]))},
                  });
  }
  // The divisors include -1 and 0, for which both results are 0.
  const std::vector<Input> integers{{.shape = {40}, .choices = 21}, {.shape = {40}, .choices = 7}};
  static constexpr auto kQuotient = [](double a, double b) { return b == 0 ? 0 : std::floor(a / b); };
  append(cases, {
                    {"floor_divide of integers", integers, OP(floor_divide(x[0] - 10, x[1] - 3)),
                     EACH(kQuotient(x[0] - 10, x[1] - 3))},
                    {"remainder of integers", integers, OP(remainder(x[0] - 10, x[1] - 3)),
                     EACH(x[1] == 3 ? 0 : x[0] - 10 - (x[1] - 3) * kQuotient(x[0] - 10, x[1] - 3))},
                });
  return cases;
}

}  // namespace tachy::check
