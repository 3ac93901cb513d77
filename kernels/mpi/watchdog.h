#pragma once

#include <mpi.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <thread>

namespace tachy::mpi {

/// Ends the job if a rank leaves with status 0 while others still need it, for which MPI would wait for ever.
/// A rank that leaves tells the next how many exchanges it has made. It needs MPI_THREAD_MULTIPLE.
class Watchdog {
 public:
  Watchdog(int rank, int count) : previous_((rank + count - 1) % count), next_((rank + 1) % count) {
    MPI_Comm_dup(MPI_COMM_WORLD, &partings_);
    MPI_Irecv(&theirs_, 1, MPI_INT64_T, previous_, 0, partings_, &parting_);
    thread_ = std::thread([this] { watch(); });
  }

  void note_exchange() { ++exchanges_; }

  /// Returns once the previous rank leaves too.
  void leave() {
    {
      const std::lock_guard lock(mutex_);
      is_leaving_ = true;
    }
    wake_.notify_one();
    thread_.join();
    const int64_t own = exchanges_;
    MPI_Request sent = MPI_REQUEST_NULL;
    MPI_Isend(&own, 1, MPI_INT64_T, next_, 0, partings_, &sent);
    MPI_Wait(&sent, MPI_STATUS_IGNORE);
    MPI_Wait(&parting_, MPI_STATUS_IGNORE);
  }

 private:
  void watch() {
    std::unique_lock lock(mutex_);
    int has_left = 0;
    while (!wake_.wait_for(lock, std::chrono::milliseconds(500), [&] { return is_leaving_; })) {
      if (has_left == 0) MPI_Test(&parting_, &has_left, MPI_STATUS_IGNORE);
      if (has_left == 0 || exchanges_ <= theirs_) continue;
      std::fprintf(stderr,
                   "tachy: rank %d has left, and the others wait for it; all must make the same calls\n",
                   previous_);
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }

  int previous_;
  int next_;
  MPI_Comm partings_ = MPI_COMM_NULL;
  MPI_Request parting_ = MPI_REQUEST_NULL;
  std::atomic<int64_t> exchanges_ = 0;
  int64_t theirs_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_leaving_ = false;
  std::thread thread_;
};

}  // namespace tachy::mpi
