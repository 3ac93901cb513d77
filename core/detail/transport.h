#pragma once

#include <cstddef>
#include <span>

#include <tachy/core/dtype.h>

namespace tachy::detail {

/// Collectives on host memory. The core gets its Transport from the MPI module's C function
/// `tachy_mpi_transport()`, which starts MPI.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int count() const = 0;
  /// An identifier of this host: the lowest rank on it.
  virtual int host() const = 0;

  /// Sums float32, float64 or int64 in place, always in the order of the ranks.
  virtual void all_reduce(void* data, int64_t size, DType dtype) = 0;
  /// Sends rank 0's data to all ranks.
  virtual void broadcast(void* data, size_t bytes) = 0;
  /// `data` has one part for each rank, of `counts[rank]` items. Each rank has filled its own, and receives
  /// the rest.
  virtual void all_gather(void* data, std::span<const int64_t> counts, size_t item_bytes) = 0;

  /// A barrier for ranks that have failed. Returns whether all ranks reached it within a few seconds. If not,
  /// only abort() may follow.
  virtual bool failure_barrier() = 0;
  /// Ends all ranks with this exit status.
  virtual void abort(int status) = 0;
};

}  // namespace tachy::detail
