#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tachy/core/detail/transport.h>
#include <tachy/core/ranks.h>
#include <tachy/core/safetensors.h>

// Collectives and sharding for the library's own loops. All of it works in a single process too.
namespace tachy::detail {

/// The transport between ranks. Null in a single process.
Transport* transport();
/// The path of the MPI module; empty if that was not built.
std::string mpi_module();

/// This process's index among the ranks, or the parallel runs of a sweep, on its host, and their number.
struct LocalRank {
  int index = 0;
  int count = 1;
};
LocalRank& local_rank();

/// A rank's contiguous range of `total` rows.
struct Rows {
  int64_t total = 0;
  int64_t first = 0;
  int64_t count = 0;
  /// As in Shard. Only current_shard() sets them.
  int axis = 0;
  bool has_mixed_axes = false;
  int most_axes = 0;

  bool operator==(const Rows&) const = default;
};

/// Gives each of `total` rows to exactly one rank, so a rank may have none.
Rows partition_rows(int64_t total, int rank = this_rank());
/// The rows that a Shard of `total` has on this rank.
Rows shard_of(int64_t total);
/// The rows of this thread's innermost Shard; all 0 without one, or in a single process.
Rows current_shard();
/// This rank's weight in mean_over_ranks(): its fraction of the current batch.
double weight_of_rank();
/// The number of elements in the whole batch, given the number in this rank's shard.
double count_over_ranks(int64_t own);

/// An all-gather in place: each rank has filled the rows that partition_rows() gives it, and receives the
/// rest.
void all_gather_rows(void* data, int64_t total, size_t row_bytes);
/// Every rank's text, in the order of the ranks.
std::vector<std::string> all_gather_texts(const std::string& own);
/// Every rank's values, concatenated in the order of the ranks.
std::vector<double> all_gather_values(const std::vector<double>& own);
/// Broadcasts rank 0's text.
std::string broadcast_text(std::string text);
/// Broadcasts rank 0's tensors and metadata.
TensorFile broadcast_file(TensorFile file);

/// Runs `action` on rank 0 only. If it throws, all ranks throw.
void on_rank_zero(const std::function<void()>& action);
/// Throws an InputError on all ranks, unless they have the same `text`.
void require_same_on_ranks(std::string_view what, const std::string& text);
/// For a rank that has caught an error. If all ranks call it within a few seconds, it returns their distinct
/// messages, and they can continue together. Otherwise it returns nothing, and the job must be aborted.
std::optional<std::string> all_gather_errors(const std::string& message);

}  // namespace tachy::detail
