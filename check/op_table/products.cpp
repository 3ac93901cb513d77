// The rows of matmul and einsum.

#include <tachy/check/op_table/rows.h>

namespace tachy::check {
namespace {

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

/// The sum of `term` at each index of `shape`.
double sum_over(const Index& shape, const std::function<double(Index)>& term) {
  return total(build(shape, term).values);
}

// In SUM, `k` is the index of the summed axes.
#define SUM(shape, expression) sum_over(Index shape, [&](Index k) -> double { return expression; })

Cases einsum_cases() {
  return {
      {"einsum of a batch of matrices",
       {{{2, 3, 4}}, {{5, 2, 4}}},
       OP(einsum("bij,kbj->kib", x[0], x[1])),
       AT(LIST(5, 3, 2), SUM(LIST(4), x[0].at({i[2], i[1], k[0]}) * x[1].at({i[0], i[2], k[0]})))},
      {"einsum of a bilinear form",
       {{{3, 2}, -1, 1}, {{3, 4}, -1, 1}, {{5, 2, 4}, -1, 1}},
       OP(einsum("bi,bj,oij->bo", x[0], x[1], x[2])),
       AT(LIST(3, 5),
          SUM(LIST(2, 4), x[0].at({i[0], k[0]}) * x[1].at({i[0], k[1]}) * x[2].at({i[1], k[0], k[1]})))},
      {"einsum of a diagonal",
       {{{3, 2, 3}}, {{3}}},
       OP(einsum("iji,i", x[0], x[1])),
       AT(LIST(2), SUM(LIST(3), x[0].at({k[0], i[0], k[0]}) * x[1].values[k[0]]))},
      {"einsum with an ellipsis",
       {{{2, 1, 4}}, {{3, 4}}},
       OP(einsum("...i,...i->...", x[0], x[1])),
       AT(LIST(2, 3), SUM(LIST(4), x[0].at({i[0], 0, k[0]}) * x[1].at({i[1], k[0]})))},
  };
}

}  // namespace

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
                    {"matmul of integers",
                     {{.shape = {3, 4}, .choices = 200}, {.shape = {4, 5}, .choices = 200}},
                     OP(matmul(-x[0], x[1])),
                     AT(LIST(3, 5), -product_at(x[0], x[1], i))},
                });
  append(cases, einsum_cases());
  return cases;
}

}  // namespace tachy::check
