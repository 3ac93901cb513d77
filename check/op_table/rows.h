#pragma once

#include <cmath>
#include <numeric>

#include <tachy/check/op_table.h>
#include <tachy/core/ops.h>

// What the rows of the op table are written with. Each file in this folder has one family of ops, each with a
// naive reference. To test a new op on every device, add a row to its family.
namespace tachy::check {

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

inline std::function<Array(const Arrays&)> each(double (*function)(const Values&)) {
  return [function](const Arrays& arrays) {
    return build(common_shape(arrays), [&](const Index& index) {
      Values values;
      for (const Array& array : arrays) values.push_back(array.at(index));
      return function(values);
    });
  };
}

inline double total(const Values& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
inline double average(const Values& x) { return total(x) / std::ssize(x); }
inline double squares(const Values& x) { return std::inner_product(x.begin(), x.end(), x.begin(), 0.0); }
inline double sample_variance(const Values& x) {
  return (squares(x) - total(x) * average(x)) / (std::ssize(x) - 1);
}
/// `value` less the mean of `all`, divided by their standard deviation.
inline double standardised(double value, const Values& all, double epsilon) {
  return (value - average(all)) /
         std::sqrt(squares(all) / std::ssize(all) - std::pow(average(all), 2) + epsilon);
}
inline double log_sum_exp(const Values& x) {
  return std::log(
      std::accumulate(x.begin(), x.end(), 0.0, [](double sum, double y) { return sum + std::exp(y); }));
}
inline int64_t whole(double x) { return static_cast<int64_t>(x); }

inline void append(Cases& cases, const Cases& more) { cases.insert(cases.end(), more.begin(), more.end()); }

Cases function_cases();
Cases arithmetic_cases();
Cases reduction_cases();
Cases sorting_cases();
Cases product_cases();
Cases view_and_index_cases();
Cases image_cases();
Cases sequence_cases();

}  // namespace tachy::check
