#pragma once

#include <mpi.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <thread>

namespace tachy::mpi {

/// Aborts the job if a rank exits with status 0 while others wait for it in a collective, where MPI would
/// hang. A rank that exits sends its count of collectives to the next rank. It needs MPI_THREAD_MULTIPLE.
class Watchdog {
 public:
  Watchdog(int rank, int count) : previous_((rank + count - 1) % count), next_((rank + 1) % count) {
    MPI_Comm_dup(MPI_COMM_WORLD, &exits_);
    MPI_Irecv(&previous_collectives_, 1, MPI_INT64_T, previous_, 0, exits_, &previous_exit_);
    thread_ = std::thread([this] { watch(); });
  }

  void count_collective() { ++collectives_; }

  /// Returns once the previous rank exits too.
  void announce_exit() {
    {
      const std::lock_guard lock(mutex_);
      is_exiting_ = true;
    }
    wake_.notify_one();
    thread_.join();
    const int64_t own = collectives_;
    MPI_Request sent = MPI_REQUEST_NULL;
    MPI_Isend(&own, 1, MPI_INT64_T, next_, 0, exits_, &sent);
    MPI_Wait(&sent, MPI_STATUS_IGNORE);
    MPI_Wait(&previous_exit_, MPI_STATUS_IGNORE);
  }

 private:
  void watch() {
    std::unique_lock lock(mutex_);
    int has_exited = 0;
    while (!wake_.wait_for(lock, std::chrono::milliseconds(500), [&] { return is_exiting_; })) {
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
  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_exiting_ = false;
  std::thread thread_;
};

}  // namespace tachy::mpi
