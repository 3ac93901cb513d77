#pragma once

#include <cstddef>
#include <span>
#include <string>

#include <tachy/core/dtype.h>

namespace tachy::detail {

/// Moves the host's memory between ranks. kernels/mpi gives one to the core, through a function
/// `tachy_mpi_transport()` with C linkage, which starts MPI.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int count() const = 0;
  /// The least rank on this host.
  virtual int host() const = 0;

  /// In place, for float32, float64 or int64. It adds in the order of the ranks, whatever the network.
  virtual void sum(void* data, int64_t size, DType dtype) = 0;
  /// From the first rank.
  virtual void broadcast(void* data, size_t bytes) = 0;
  /// In place: each rank has filled its own of these consecutive parts, which are counted in units.
  virtual void gather(void* data, std::span<const int64_t> parts, size_t unit_bytes) = 0;

  /// For a rank that has failed: whether all others call this too within some seconds. If not, nothing is
  /// left but abort().
  virtual bool meet_after_failure() = 0;
  /// Ends all ranks.
  virtual void abort(int status) = 0;
};

}  // namespace tachy::detail
