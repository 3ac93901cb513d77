#pragma once

#include <span>
#include <vector>

#include <tachy/core/tensor.h>
#include <tachy/experiment/append_log.h>

namespace tachy::rl::detail {

/// The latest `capacity` rows of floats, where number i is at the place i % capacity. If all of them fit in
/// half of the free memory they are one tensor, whose pages on a CPU are taken as they are written. Otherwise
/// they are blocks on the CPU, each allocated when it is reached.
class RowRing {
 public:
  RowRing(int64_t capacity, int64_t width, Device device);

  int64_t capacity() const { return capacity_; }
  Device device() const { return device_; }
  void write(int64_t number, std::span<const float> row);
  /// The row at a place that has been written, on the CPU.
  const float* at(int64_t place) const;
  /// The rows at these places, on their device. It can be compiled.
  Tensor take(const Tensor& places) const;

  /// Views of the rows that are kept after `added` were written.
  experiment::AppendLog log(int64_t added) const;
  /// Throws unless `log` could be log(added).
  void check(const experiment::AppendLog& log, int64_t added) const;
  void load(const experiment::AppendLog& log);

 private:
  /// Allocates the blocks of the first `count` places.
  void reach(int64_t count);

  int64_t capacity_;
  int64_t width_;
  Device device_;
  int64_t block_rows_;
  std::vector<Tensor> blocks_;
};

}  // namespace tachy::rl::detail
