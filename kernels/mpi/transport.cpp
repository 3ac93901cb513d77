// The Transport on MPI. The core loads it only under a launcher.

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <thread>
#include <vector>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/transport.h>
#include <tachy/kernels/mpi/watchdog.h>

namespace tachy::mpi {
namespace {

using namespace std::chrono_literals;

/// The largest message. MPI's counts are of type int.
constexpr size_t kMaxMessageBytes = size_t{1} << 26;
/// Up to this many bytes over all ranks, one all-gather is faster than a reduce-scatter and an all-gather.
constexpr size_t kSmallAllReduceBytes = size_t{32} << 10;
constexpr auto kBarrierTimeout = 2s;

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  char cause[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, cause, &length);
  detail::fail("{} failed: {}; all ranks must make the same calls, with tensors of the same shapes", call,
               cause);
}

#define TACHY_CHECKED(function, ...) check(function(__VA_ARGS__), #function)

/// Sets `out` to the elementwise sum of `parts` consecutive arrays of `size` elements.
template <class T>
void add_in_order(const std::byte* all, int parts, size_t size, void* out) {
  const auto* __restrict in = reinterpret_cast<const T*>(all);
  auto* __restrict total = static_cast<T*>(out);
  for (size_t i = 0; i < size; ++i) total[i] = in[i] + in[size + i];
  for (int part = 2; part < parts; ++part) {
    for (size_t i = 0; i < size; ++i) total[i] += in[part * size + i];
  }
}

class Mpi final : public detail::Transport {
 public:
  Mpi() {
    int is_started = 0;
    MPI_Initialized(&is_started);
    int level = 0;
    if (is_started == 0) TACHY_CHECKED(MPI_Init_thread, nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
    for (MPI_Comm* own : {&world_, &failures_}) {
      TACHY_CHECKED(MPI_Comm_dup, MPI_COMM_WORLD, own);
      MPI_Comm_set_errhandler(*own, MPI_ERRORS_RETURN);
    }
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &count_);
    MPI_Comm host = MPI_COMM_NULL;
    TACHY_CHECKED(MPI_Comm_split_type, world_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    TACHY_CHECKED(MPI_Allreduce, &rank_, &host_, 1, MPI_INT, MPI_MIN, host);
    MPI_Comm_free(&host);
    for (std::vector<int>* list : {&sizes_, &starts_, &own_sizes_, &own_starts_}) list->resize(count_);
    if (level == MPI_THREAD_MULTIPLE && count_ > 1) start_watchdog();
    if (is_started == 0) on_exit(finalize, this);
  }

  int rank() const override { return rank_; }
  int count() const override { return count_; }
  int host() const override { return host_; }

  // MPI_Allreduce would promise neither the same bits on all ranks nor one order of sums on all networks.
  void all_reduce(void* data, int64_t size, DType dtype) override {
    count_collective();
    const size_t total = size * size_of(dtype);
    for (size_t done = 0; done < total; done += kMaxMessageBytes) {
      const size_t bytes = std::min(kMaxMessageBytes, total - done);
      std::byte* piece = static_cast<std::byte*>(data) + done;
      const bool is_small = bytes * count_ <= kSmallAllReduceBytes;
      is_small ? gather_and_sum(piece, bytes, dtype) : reduce_scatter_and_gather(piece, bytes, dtype);
    }
  }

  void broadcast(void* data, size_t bytes) override {
    count_collective();
    for (size_t done = 0; done < bytes; done += kMaxMessageBytes) {
      TACHY_CHECKED(MPI_Bcast, static_cast<std::byte*>(data) + done,
                    static_cast<int>(std::min(kMaxMessageBytes, bytes - done)), MPI_BYTE, 0, world_);
    }
  }

  void all_gather(void* data, std::span<const int64_t> counts, size_t item_bytes) override {
    count_collective();
    size_t start = 0;
    for (int rank = 0; rank < count_; ++rank) {
      starts_[rank] = static_cast<int>(start);
      sizes_[rank] = static_cast<int>(counts[rank] * item_bytes);
      start += counts[rank] * item_bytes;
    }
    if (start > INT_MAX) detail::refuse("an all-gather between ranks cannot exceed 2 GB");
    if (start > 0) all_gather_in_place(data);
  }

  bool failure_barrier() override {
    MPI_Request request = MPI_REQUEST_NULL;
    if (has_timed_out_ || MPI_Ibarrier(failures_, &request) != MPI_SUCCESS) return false;
    int is_complete = 0;
    for (const auto end = std::chrono::steady_clock::now() + kBarrierTimeout;
         std::chrono::steady_clock::now() < end;) {
      MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
      if (is_complete != 0) return true;
      std::this_thread::sleep_for(100us);
    }
    has_timed_out_ = true;
    return false;
  }

  void abort(int status) override {
    std::fflush(nullptr);
    MPI_Abort(MPI_COMM_WORLD, status);
  }

 private:
  /// The exit handler. A rank that fails alone aborts the job: MPI_Finalize() would wait for ranks that wait
  /// for it.
  static void finalize(int status, void* self) {
    int is_finished = 0;
    MPI_Finalized(&is_finished);
    if (is_finished != 0) return;
    if (status != 0 && !static_cast<Mpi*>(self)->failure_barrier()) static_cast<Mpi*>(self)->abort(status);
    std::fflush(nullptr);
    MPI_Finalize();
  }

  /// The destructor of an attribute of MPI_COMM_SELF, which MPI_Finalize() runs first, even if the user calls
  /// that.
  static int stop_watchdog(MPI_Comm /*self*/, int /*key*/, void* watchdog, void* /*state*/) {
    static_cast<Watchdog*>(watchdog)->announce_exit();
    return MPI_SUCCESS;
  }

  void start_watchdog() {
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop_watchdog, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &watchdog_.emplace(rank_, count_));
  }

  void count_collective() {
    if (watchdog_) watchdog_->count_collective();
  }

  void all_gather_in_place(void* data) {
    TACHY_CHECKED(MPI_Allgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, sizes_.data(), starts_.data(),
                  MPI_BYTE, world_);
  }

  std::byte* receive_buffer(size_t bytes) {
    if (received_.size() < bytes) received_.resize(bytes);
    return received_.data();
  }

  void add_received(size_t bytes, DType dtype, void* out) const {
    const auto add = dtype == DType::float32   ? add_in_order<float>
                     : dtype == DType::float64 ? add_in_order<double>
                                               : add_in_order<uint64_t>;
    add(received_.data(), count_, bytes / size_of(dtype), out);
  }

  void gather_and_sum(std::byte* data, size_t bytes, DType dtype) {
    const auto size = static_cast<int>(bytes);
    TACHY_CHECKED(MPI_Allgather, data, size, MPI_BYTE, receive_buffer(bytes * count_), size, MPI_BYTE,
                  world_);
    add_received(bytes, dtype, data);
  }

  /// Each rank sums one part of the data, so each sends just under twice the data, as in a ring all-reduce.
  void reduce_scatter_and_gather(std::byte* data, size_t bytes, DType dtype) {
    const auto start_of = [&](int rank) {
      return static_cast<int>(bytes / size_of(dtype) * rank / count_ * size_of(dtype));
    };
    const int own = start_of(rank_ + 1) - start_of(rank_);
    for (int rank = 0; rank < count_; ++rank) {
      starts_[rank] = start_of(rank);
      sizes_[rank] = start_of(rank + 1) - start_of(rank);
      own_starts_[rank] = rank * own;
      own_sizes_[rank] = own;
    }
    TACHY_CHECKED(MPI_Alltoallv, data, sizes_.data(), starts_.data(), MPI_BYTE,
                  receive_buffer(static_cast<size_t>(own) * count_), own_sizes_.data(), own_starts_.data(),
                  MPI_BYTE, world_);
    add_received(own, dtype, data + starts_[rank_]);
    all_gather_in_place(data);
  }

  MPI_Comm world_ = MPI_COMM_NULL;
  MPI_Comm failures_ = MPI_COMM_NULL;
  int rank_ = 0;
  int count_ = 1;
  int host_ = 0;
  bool has_timed_out_ = false;
  std::optional<Watchdog> watchdog_;
  std::vector<int> sizes_;
  std::vector<int> starts_;
  std::vector<int> own_sizes_;
  std::vector<int> own_starts_;
  std::vector<std::byte> received_;
};

}  // namespace
}  // namespace tachy::mpi

extern "C" __attribute__((visibility("default"))) tachy::detail::Transport* tachy_mpi_transport() {
  static auto* const instance = new tachy::mpi::Mpi();
  return instance;
}
