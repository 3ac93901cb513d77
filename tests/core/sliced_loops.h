#pragma once

#include <functional>
#include <map>
#include <string>

#include "support/tensors.h"

namespace tachy::testing {

/// Reads the part of `x`, of shape [steps, 4, 6], that step `t` of a loop uses.
using ReadPart = std::function<Tensor(const Tensor& x, int64_t t)>;

inline Tensor filled_index(const Shape& shape, int64_t value, const Tensor& x) {
  return full(shape, value, DType::int64, x.device());
}

inline const std::map<std::string, ReadPart> kReadParts{
    {"row", [](const Tensor& x, int64_t t) { return x[t]; }},
    {"row of a row", [](const Tensor& x, int64_t t) { return x[t][t % 4]; }},
    {"overlapping windows", [](const Tensor& x, int64_t t) { return slice(x, 0, t, t + 3); }},
    {"strided windows", [](const Tensor& x, int64_t t) { return slice(x, 0, t, t + 5, 2); }},
    {"empty slices", [](const Tensor& x, int64_t t) { return slice(x, 0, t, t + t % 2); }},
    {"last axis",
     [](const Tensor& x, int64_t t) {
       return slice(permute(x, {1, 2, 0}), 2, t, t + 1);
     }},
    {"transpose of a reshape",
     [](const Tensor& x, int64_t t) {
       return transpose(reshape(x, {24, -1}))[t];
     }},
    {"reshape of a row", [](const Tensor& x, int64_t t) { return slice(flatten(x[t]), 0, 3, 17, 3); }},
    {"split",
     [](const Tensor& x, int64_t t) {
       return split(x, {t, 1, x.size(0) - t - 1}, 0)[1];
     }},
    {"broadcast row",
     [](const Tensor& x, int64_t t) {
       return broadcast_to(x[t], {2, 4, 6});
     }},
    {"rows and the whole", [](const Tensor& x, int64_t t) { return t == 2 ? x : x[t]; }},
    {"rows and a transpose", [](const Tensor& x, int64_t t) { return t == 2 ? transpose(x) : x[t]; }},
    {"take", [](const Tensor& x, int64_t t) { return take(x, filled_index({2}, t / 2, x)); }},
    {"take from a view",
     [](const Tensor& x, int64_t t) { return take(transpose(x, 0, 1), filled_index({}, t, x), 1); }},
    {"take from a row", [](const Tensor& x, int64_t t) { return take(x[t], filled_index({2}, t % 4, x)); }},
    {"gather",
     [](const Tensor& x, int64_t t) {
       return gather(x, 0, filled_index({2, 4, 6}, t, x));
     }},
    {"takes and rows",
     [](const Tensor& x, int64_t t) { return t % 2 == 0 ? x[t] : take(x, filled_index({}, t - 1, x)); }},
};

/// A recurrence over the parts of `x`, in which each step has another weight in the result.
inline Tensor loop_loss(const ReadPart& read, const Tensor& x) {
  Tensor state = zeros({}, x.dtype(), x.device());
  for (int64_t t = 0; t < x.size(0); ++t) state = 0.9 * state + sum(tanh(read(x, t) + 0.01 * state));
  return state;
}

/// The first and second gradients of loop_loss().
inline std::vector<Tensor> loop_gradients(const ReadPart& read, const Tensor& x) {
  const Tensor first = grad(loop_loss(read, x), x);
  return {first, grad(sum(square(first)), x)};
}

}  // namespace tachy::testing
