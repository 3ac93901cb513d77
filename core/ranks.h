#pragma once

#include <vector>

#include <tachy/core/tensor.h>

// Data parallelism over the processes that mpirun starts. A function that reaches across ranks must be called
// on all of them, in the same order, from one thread. In a lone process each leaves its arguments as they
// are.
namespace tachy {

/// Joins the other ranks if a launcher started several, and takes a share of the host's CPUs. From then on
/// agents, trainers and runs are data-parallel. Call it first in main(); further calls do nothing. It throws
/// if a launcher's variables promise ranks that MPI does not give.
void join_ranks();

/// From 0.
int this_rank();
/// 1 until join_ranks().
int rank_count();

/// This rank's rows of a batch that all ranks hold. Each has a run of them, the first ranks one more if they
/// do not divide; if there are fewer rows than ranks, each has all.
///
/// While it lives, this thread works as on the whole batch: mean_over_ranks() weighs each rank by its rows,
/// and a random tensor whose first axis has count() rows is those rows of the whole. Compiled functions
/// follow.
class Shard {
 public:
  explicit Shard(int64_t total);
  ~Shard();
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  int64_t total() const { return total_; }
  int64_t first() const { return first_; }
  int64_t count() const { return count_; }
  /// A view of its rows of `whole`.
  Tensor operator()(const Tensor& whole) const;

 private:
  int64_t total_;
  int64_t first_ = 0;
  int64_t count_;
  const Shard* outer_;
};

/// Every rank gets the same bits. It can be compiled, and differentiated: the gradient is such that
/// mean_over_ranks() of the ranks' gradients is that of the mean of their losses.
Tensor mean_over_ranks(const Tensor& x);
/// The same for each, in a few flat buckets.
std::vector<Tensor> mean_over_ranks(const std::vector<Tensor>& tensors);
/// For counts and totals. It has no history.
Tensor sum_over_ranks(const Tensor& x);

/// Overwrites each with the first rank's tensor of that name.
void copy_from_first_rank(const NamedTensors& tensors);

}  // namespace tachy
