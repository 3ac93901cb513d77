#pragma once

#include <cstdint>

namespace tachy::cuda {

/// An invalid index or value that a kernel skipped. It is in mapped host memory, and the next wait throws it.
struct Fault {
  enum class Op : int32_t {
    none,
    gather,
    take,
    scatter_add,
    one_hot,
    cross_entropy,
    crop_and_flip,
    put,
    integers,
    whole_exponent
  };

  /// Whether `value` is from 0 to `limit` - 1. If not, it is recorded, unless an earlier fault is.
  constexpr bool admits(Op where, int64_t value, int64_t limit) {
    if (value >= 0 && value < limit) return true;
    if (op == Op::none) *this = {value, limit, where};
    return false;
  }

  int64_t index;
  int64_t size;
  Op op;
};

}  // namespace tachy::cuda
