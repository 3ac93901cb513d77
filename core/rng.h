#pragma once

#include <cstdint>
#include <optional>

#include <tachy/core/tensor.h>

namespace tachy {

/// Random tensors from the counter-based generator Philox. Each number depends only on the seed, the count of
/// earlier draws and its position in the result, so eager, compiled and resumed code draw the same.
/// Like a Tensor it is a handle: copies share one stream.
class Rng {
 public:
  explicit Rng(uint64_t seed, Device device = {});

  /// Uniform on [0, 1).
  Tensor uniform(const Shape& shape, DType dtype = DType::float32) const;
  /// Uniform on [low, high), also after rounding to `dtype`. Equal bounds give that value.
  Tensor uniform(const Shape& shape, double low, double high, DType dtype = DType::float32) const;
  /// Standard normal: mean 0, standard deviation 1.
  Tensor normal(const Shape& shape, DType dtype = DType::float32) const;
  /// int64, uniform on 0 .. count - 1. Pass a count that changes between compiled calls as an int64 tensor.
  Tensor integers(const Shape& shape, const Operand& count) const;
  /// bool, true with the given probability.
  Tensor bernoulli(const Shape& shape, const Operand& probability) const;

  /// A new generator with an independent stream and the same batch axis. It counts as one draw of this one.
  Rng split() const;

  /// The same stream, for draws whose batch axis is `axis`. Without it, that is the axis of the Shard.
  ///
  /// It matters only inside a Shard on several ranks. There a draw is this rank's part of what one process
  /// would draw for the whole batch, and it throws if its batch axis does not have the Shard's count().
  Rng with_batch_axis(int axis) const;
  /// The same stream, for draws that have no batch axis: all ranks get the same numbers inside a Shard too.
  Rng replicated() const;

  /// The Philox key and the count of draws, as two int64. Save it, and assign() to it to restore.
  const Tensor& state() const { return state_; }

 private:
  Tensor state_;
  /// Empty for the Shard's axis.
  std::optional<int> batch_axis_;
  bool is_replicated_ = false;
};

}  // namespace tachy
