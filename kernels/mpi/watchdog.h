#pragma once

#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <future>
#include <thread>

namespace tachy::mpi {

/// Aborts the job if a rank exits with status 0 while others wait for it in a collective, where MPI would
/// hang. A rank that exits sends its count of collectives to the next rank. It needs MPI_THREAD_MULTIPLE.
class Watchdog {
 public:
  Watchdog(int rank, int count) : previous_((rank + count - 1) % count), next_((rank + 1) % count) {
    MPI_Comm_dup(MPI_COMM_WORLD, &exits_);
    MPI_Irecv(&previous_collectives_, 1, MPI_INT64_T, previous_, 0, exits_, &previous_exit_);
    thread_ = std::thread([this, exiting = exiting_.get_future()] { watch(exiting); });
  }

  void count_collective() { ++collectives_; }

  /// Stops watching and tells the next rank. Returns once the previous rank exits too.
  void announce_exit() {
    exiting_.set_value();
    thread_.join();
    const int64_t own = collectives_;
    MPI_Request sent = MPI_REQUEST_NULL;
    MPI_Isend(&own, 1, MPI_INT64_T, next_, 0, exits_, &sent);
    MPI_Wait(&sent, MPI_STATUS_IGNORE);
    MPI_Wait(&previous_exit_, MPI_STATUS_IGNORE);
  }

 private:
  void watch(const std::future<void>& exiting) {
    int has_exited = 0;
    while (exiting.wait_for(std::chrono::milliseconds(500)) == std::future_status::timeout) {
      if (has_exited == 0) MPI_Test(&previous_exit_, &has_exited, MPI_STATUS_IGNORE);
      if (has_exited == 0 || collectives_ <= previous_collectives_) continue;
      std::fprintf(
          stderr,
          "tachy: rank %d has exited, and the others wait for it; all ranks must make the same calls\n",
          previous_);
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }

  int previous_;
  int next_;
  MPI_Comm exits_ = MPI_COMM_NULL;
  MPI_Request previous_exit_ = MPI_REQUEST_NULL;
  std::atomic<int64_t> collectives_ = 0;
  int64_t previous_collectives_ = 0;
  std::promise<void> exiting_;
  std::thread thread_;
};

}  // namespace tachy::mpi
