// The table of ops, each with a naive reference. To test a new op on every device, add a row here.

#include <cmath>
#include <numeric>

#include <tachy/check/op_table.h>
#include <tachy/core/custom_op.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/ops.h>

namespace tachy::check {
namespace {

using Arrays = std::vector<Array>;
using Values = std::vector<double>;
using Cases = std::vector<OpCase>;

// In a row, `x` holds the inputs: tensors in OP, the numbers at one position in EACH, and arrays in AT, where
// `i` is the index of the result's element.
#define OP(expression) [](const Tensors& x) -> Tensor { return expression; }
#define EACH(expression) each([](const Values& x) -> double { return expression; })
#define AT(shape, expression) \
  [](const Arrays& x) { return build(Index shape, [&](Index i) -> double { return expression; }); }
#define LIST(...) \
  { __VA_ARGS__ }

std::function<Array(const Arrays&)> each(double (*function)(const Values&)) {
  return [function](const Arrays& arrays) {
    return build(common_shape(arrays), [&](const Index& index) {
      Values values;
      for (const Array& array : arrays) values.push_back(array.at(index));
      return function(values);
    });
  };
}

double total(const Values& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double average(const Values& x) { return total(x) / std::ssize(x); }
double squares(const Values& x) { return std::inner_product(x.begin(), x.end(), x.begin(), 0.0); }
double sample_variance(const Values& x) { return (squares(x) - total(x) * average(x)) / (std::ssize(x) - 1); }
/// `value` less the mean of `all`, divided by their standard deviation.
double standardised(double value, const Values& all, double epsilon) {
  return (value - average(all)) /
         std::sqrt(squares(all) / std::ssize(all) - std::pow(average(all), 2) + epsilon);
}
double log_sum_exp(const Values& x) {
  return std::log(
      std::accumulate(x.begin(), x.end(), 0.0, [](double sum, double y) { return sum + std::exp(y); }));
}
int64_t whole(double x) { return static_cast<int64_t>(x); }

void append(Cases& cases, const Cases& more) { cases.insert(cases.end(), more.begin(), more.end()); }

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
    const std::vector<Input> three{{left}, {right}, {left}};
    append(cases, {
                      {"add", two, OP(x[0] + x[1]), EACH(x[0] + x[1])},
                      {"sub", two, OP(x[0] - x[1]), EACH(x[0] - x[1])},
                      {"mul", two, OP(x[0] * x[1]), EACH(x[0] * x[1])},
                      {"div", positive, OP(x[0] / x[1]), EACH(x[0] / x[1])},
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
  return cases;
}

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

/// Element `i` of the product, whose last two entries are its row and column.
double product_at(const Array& a, const Array& b, const Index& i) {
  double sum = 0;
  Index left = i;
  Index right = i;
  for (int64_t k = 0; k < a.shape.back(); ++k) {
    left.back() = right[i.size() - 2] = k;
    sum += a.at(left) * b.at(right);
  }
  return sum;
}

Cases product_cases() {
  Cases cases;
  // The sizes reach each CPU path: whole and partial tiles, dot products, transposed tiles, and an inner size
  // above one packed panel.
  for (const Index& mkn : std::vector<Index>{{1, 1, 1},
                                             {7, 5, 64},
                                             {13, 9, 70},
                                             {35, 20, 3},
                                             {1, 33, 21},
                                             {70, 6, 2},
                                             {5, 300, 17},
                                             {3, 0, 4}}) {
    const Index shape{mkn[0], mkn[2]};
    const std::vector<Input> factors{{{mkn[0], mkn[1]}, -1, 1}, {{mkn[1], mkn[2]}, -1, 1}};
    const std::vector<Input> layer{factors[0], factors[1], {{mkn[2]}}, {shape}};
    const auto naive = [shape](double (*finish)(double product, const Arrays& x, const Index& i)) {
      return [=](const Arrays& x) {
        return build(shape, [&](const Index& i) { return finish(product_at(x[0], x[1], i), x, i); });
      };
    };
    append(
        cases,
        {
            {"matmul", factors, OP(matmul(x[0], x[1])),
             naive([](double p, const Arrays&, const Index&) { return p; })},
            {"matmul, bias, relu", layer, OP(relu(matmul(x[0], x[1]) + x[2])),
             naive([](double p, const Arrays& x, const Index& i) { return std::max(p + x[2].at(i), 0.0); })},
            {"matmul, bias, add, tanh", layer, OP(tanh(matmul(x[0], x[1]) + x[2] + x[3])),
             naive([](double p, const Arrays& x, const Index& i) {
               return std::tanh(p + x[2].at(i) + x[3].at(i));
             })},
        });
  }
  append(cases, {
                    {"batched matmul",
                     {{{2, 1, 3, 4}}, {{3, 4, 5}}},
                     OP(matmul(x[0], x[1])),
                     AT(LIST(2, 3, 3, 5), product_at(x[0], x[1], i))},
                    {"batch by matrix",
                     {{{2, 3, 4}}, {{4, 5}}},
                     OP(matmul(x[0], x[1])),
                     AT(LIST(2, 3, 5), product_at(x[0], x[1], i))},
                    {"vector by matrix",
                     {{{4}}, {{4, 5}}},
                     OP(matmul(x[0], x[1])),
                     AT(LIST(5), product_at(x[0], x[1], {0, i[0]}))},
                    {"matrix by vector",
                     {{{5, 4}}, {{4}}},
                     OP(matmul(x[0], x[1])),
                     AT(LIST(5), product_at(x[0], {{4, 1}, x[1].values}, {i[0], 0}))},
                });
  return cases;
}

double scattered(const Arrays& x, const Index& i) {
  double sum = x[0].at(i);
  for (int64_t k = 0; k < x[1].shape[1]; ++k)
    sum += whole(x[1].at({i[0], k})) == i[1] ? x[2].at({i[0], k}) : 0;
  return sum;
}

Tensor host_cube(const Tensor& x) {
  const CustomOp cube{"cube",
                      [](const Tensors& in) {
                        return host_kernel(
                            "cube", {in[0].to(DType::float64)}, {{in[0].shape(), DType::float64}},
                            [](std::span<const HostArray> from, std::span<HostArray> to) {
                              std::ranges::transform(from[0].values<double>(), to[0].values<double>().begin(),
                                                     [](double y) { return y * y * y; });
                            });
                      },
                      [](const Tensors& in, const Tensors&, const Tensors& g) -> Tensors {
                        return {3 * square(in[0]) * g[0]};
                      }};
  return cube({x})[0].to(x.dtype());
}

Cases view_and_index_cases() {
  const Input box{{2, 3, 4}};
  const Input matrix{{3, 5}};
  const Input indices{.shape = {3, 7}, .choices = 5};
  return {
      {"reshape", {box}, OP(reshape(x[0], {-1, 6})), AT(LIST(4, 6), x[0].values[i[0] * 6 + i[1]])},
      {"flatten", {box}, OP(flatten(x[0], 1)), AT(LIST(2, 12), x[0].values[i[0] * 12 + i[1]])},
      {"transpose", {box}, OP(transpose(x[0], 0, 2)), AT(LIST(4, 3, 2), x[0].at({i[2], i[1], i[0]}))},
      {"permute", {box}, OP(permute(x[0], {1, 2, 0})), AT(LIST(3, 4, 2), x[0].at({i[2], i[0], i[1]}))},
      {"squeeze", {{{3, 1}}}, OP(unsqueeze(squeeze(x[0], 1), 0)), AT(LIST(1, 3), x[0].values[i[1]])},
      {"broadcast_to", {{{3, 1}}}, OP(broadcast_to(x[0], {2, 3, 4})), AT(LIST(2, 3, 4), x[0].at(i))},
      {"slice", {matrix}, OP(slice(x[0], 1, -4, 5, 2)), AT(LIST(3, 2), x[0].at({i[0], 1 + 2 * i[1]}))},
      {"index", {box}, OP(x[0][-1][1]), AT(LIST(4), x[0].at({1, 1, i[0]}))},
      {"split", {matrix}, OP(split(x[0], {1, 3, 1}, 1)[1]), AT(LIST(3, 3), x[0].at({i[0], i[1] + 1}))},
      {"concatenate",
       {matrix, {{3, 2}}},
       OP(concatenate({x[0], x[1]}, 1)),
       AT(LIST(3, 7), i[1] < 5 ? x[0].at(i) : x[1].at({i[0], i[1] - 5}))},
      {"stack", {matrix, matrix}, OP(stack({x[0], x[1]}, 1)), AT(LIST(3, 2, 5), x[i[1]].at({i[0], i[2]}))},
      {"gather",
       {matrix, indices},
       OP(gather(x[0], 1, x[1])),
       AT(LIST(3, 7), x[0].at({i[0], whole(x[1].at(i))}))},
      {"scatter_add",
       {matrix, indices, {{3, 7}}},
       OP(scatter_add(x[0], 1, x[1], x[2])),
       AT(LIST(3, 5), scattered(x, i))},
      {"take rows",
       {{{5, 2}}, indices},
       OP(take(x[0], x[1])),
       AT(LIST(3, 7, 2), x[0].at({whole(x[1].at({i[0], i[1]})), i[2]}))},
      {"take columns",
       {matrix, indices},
       OP(take(x[0], x[1], 1)),
       AT(LIST(3, 3, 7), x[0].at({i[0], whole(x[1].at(i))}))},
      {"flip", {matrix}, OP(flip(x[0], -2)), AT(LIST(3, 5), x[0].at({2 - i[0], i[1]}))},
      {"one_hot", {indices}, OP(one_hot(x[0], 5)), AT(LIST(3, 7, 5), whole(x[0].at({i[0], i[1]})) == i[2])},
      {"new tensors",
       {{{3, 3}}},
       OP(x[0] * eye(3) + arange(3) + linspace(1, 2, 3) + full({3, 1}, 4) + ones_like(x[0])),
       AT(LIST(3, 3), (i[0] == i[1] ? x[0].at(i) : 0) + 1.5 * i[1] + 6)},
      {"a custom op", {matrix}, OP(host_cube(x[0])), EACH(std::pow(x[0], 3))},
  };
}

/// The elements of a channel in a window of 3x2 with stride 2 and padding 1.
Values window(const Array& x, const Index& i, int64_t channel, double padding) {
  return build({3, 2},
               [&](const Index& tap) {
                 const int64_t row = 2 * i[2] + tap[0] - 1;
                 const int64_t column = 2 * i[3] + tap[1] - 1;
                 return row >= 0 && row < x.shape[2] && column >= 0 && column < x.shape[3]
                            ? x.at({i[0], channel, row, column})
                            : padding;
               })
      .values;
}

double convolved(const Arrays& x, const Index& i) {
  double sum = 0;
  for (int64_t channel = 0; channel < x[0].shape[1]; ++channel) {
    const Values patch = window(x[0], i, channel, 0);
    sum = std::inner_product(patch.begin(), patch.end(), along(x[1], {2, 3}, {i[1], channel, 0, 0}).begin(),
                             sum);
  }
  return sum;
}

double normalised(const Arrays& x, const Index& axes, const Index& i) {
  return standardised(x[0].at(i), along(x[0], axes, i), 1e-5) * x[1].values[i[1]] + x[2].values[i[1]];
}

/// A group norm with two channels in each group.
double group_normalised(const Arrays& x, const Index& i) {
  Values group = along(x[0], {2}, {i[0], i[1] / 2 * 2, 0});
  for (const double value : along(x[0], {2}, {i[0], i[1] / 2 * 2 + 1, 0})) group.push_back(value);
  return standardised(x[0].at(i), group, 0.01) * x[1].values[i[1]] + x[2].values[i[1]];
}

Tensor norm_of(const Tensors& x, bool training) {
  return batch_norm(x[0], x[1], x[2], full({3}, 0.5, x[0].dtype()), full({3}, 4, x[0].dtype()),
                    {.training = training});
}

Cases image_cases() {
  const Input images{{2, 3, 5, 4}, -1, 1};
  const Input channels{{3}};
  return {
      {"conv2d",
       {images, {{2, 3, 3, 2}}},
       OP(conv2d(x[0], x[1], {.stride = 2, .padding = 1})),
       AT(LIST(2, 2, 3, 3), convolved(x, i))},
      {"max_pool2d",
       {images},
       OP(max_pool2d(x[0], {3, 2}, {2, 1})),
       AT(LIST(2, 3, 3, 3), std::ranges::max(window(x[0], i, i[1], -9)))},
      {"avg_pool2d",
       {images},
       OP(avg_pool2d(x[0], {3, 2}, {2, 1})),
       AT(LIST(2, 3, 3, 3), average(window(x[0], i, i[1], 0)))},
      {"global_avg_pool2d",
       {images},
       OP(global_avg_pool2d(x[0])),
       AT(LIST(2, 3), average(along(x[0], {2, 3}, {i[0], i[1], 0, 0})))},
      {"group_norm",
       {{{2, 6, 5}}, {{6}}, {{6}}},
       OP(group_norm(x[0], 3, x[1], x[2], 0.01)),
       AT(LIST(2, 6, 5), group_normalised(x, i))},
      {"batch_norm",
       {images, channels, channels},
       OP(norm_of(x, true)),
       AT(LIST(2, 3, 5, 4), normalised(x, {0, 2, 3}, i))},
      {"batch_norm, relu",
       {images, channels, channels},
       OP(relu(norm_of(x, true))),
       AT(LIST(2, 3, 5, 4), std::max(normalised(x, {0, 2, 3}, i), 0.0))},
      {"batch_norm of rows",
       {{{9, 3}}, channels, channels},
       OP(norm_of(x, true)),
       AT(LIST(9, 3), normalised(x, {0}, i))},
      {"batch_norm in eval",
       {{{2, 3, 4}}, channels, channels},
       OP(norm_of(x, false)),
       AT(LIST(2, 3, 4), (x[0].at(i) - 0.5) / std::sqrt(4 + 1e-5) * x[1].values[i[1]] + x[2].values[i[1]])},
  };
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> kCases = [] {
    std::vector<OpCase> cases;
    for (const auto family : {function_cases, arithmetic_cases, reduction_cases, product_cases,
                              view_and_index_cases, image_cases})
      append(cases, family());
    return cases;
  }();
  return kCases;
}

}  // namespace tachy::check
