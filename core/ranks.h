#pragma once

#include <vector>

#include <tachy/core/tensor.h>

// Data parallelism over the processes that mpirun starts. All ranks must call the collective functions, in
// the same order, from one thread. In a single process they leave their arguments unchanged.
namespace tachy {

/// Starts MPI if a launcher started several ranks, and gives this rank its share of the host's CPUs. From
/// then on agents, trainers and runs are data-parallel. Call it first in main(); further calls do nothing. It
/// throws if the launcher's environment variables announce ranks that MPI does not provide.
void join_ranks();

/// This process's rank, from 0.
int this_rank();
/// The number of ranks (the world size). It is 1 until join_ranks().
int rank_count();

/// This rank's samples of a batch that all ranks hold. Each rank has a contiguous range, the lower ranks one
/// more sample if they do not divide. With fewer samples than ranks, each rank has the whole batch.
///
/// While a Shard lives, this thread computes as if on the whole batch: mean_over_ranks() weighs each rank by
/// its samples, and a random draw is this rank's part of the whole batch's draw (see Rng::with_batch_axis).
/// A compiled function records a program for each Shard that it meets.
class Shard {
 public:
  /// `axis` is the batch axis of the tensors to cut and of random draws, unless they name another. It is 1
  /// for [length, batch, ...].
  explicit Shard(int64_t total, int axis = 0);
  ~Shard();
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  int64_t total() const { return total_; }
  int64_t first() const { return first_; }
  int64_t count() const { return count_; }
  int axis() const { return axis_; }
  /// Whether this Shard has cut a tensor along an axis other than axis(). A draw in which two axes could be
  /// the batch axis must then name it.
  bool has_mixed_axes() const { return has_mixed_axes_; }
  /// The most axes of any tensor that it has cut along a later axis than 0. The same holds for a draw with
  /// fewer axes, since indexing such as x[t] moves the batch axis.
  int most_axes() const { return most_axes_; }

  /// A view of this rank's samples of `whole`.
  Tensor operator()(const Tensor& whole) const { return (*this)(whole, axis_); }
  Tensor operator()(const Tensor& whole, int axis) const;

 private:
  int64_t total_;
  int64_t first_;
  int64_t count_;
  int axis_;
  mutable bool has_mixed_axes_ = false;
  mutable int most_axes_ = 0;
  const Shard* outer_;
};

/// An all-reduce that gives every rank the same bits. It can be compiled and differentiated: averaging the
/// ranks' gradients with mean_over_ranks() gives the gradient of the mean of their losses.
Tensor mean_over_ranks(const Tensor& x);
/// The mean of each tensor, all-reduced in a few flat buckets.
std::vector<Tensor> mean_over_ranks(const std::vector<Tensor>& tensors);
/// An all-reduce for counts and totals. It is not differentiable.
Tensor sum_over_ranks(const Tensor& x);

/// A broadcast: overwrites each tensor with rank 0's tensor of the same name.
void copy_from_first_rank(const NamedTensors& tensors);

}  // namespace tachy
