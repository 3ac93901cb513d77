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

/// MPI counts in int.
constexpr size_t kMostBytes = size_t{1} << 26;
/// Up to this much from all ranks together, one exchange of everything beats two of a part.
constexpr size_t kMostGathered = size_t{32} << 10;
constexpr auto kPatience = 2s;

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  char cause[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, cause, &length);
  detail::fail("{} failed: {}; all ranks must make the same calls, with tensors of the same shapes", call,
               cause);
}

#define TACHY_CHECKED(function, ...) check(function(__VA_ARGS__), #function)

/// `out` becomes the sum of `parts` consecutive runs of `size`.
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
    if (level == MPI_THREAD_MULTIPLE && count_ > 1) look_out();
    if (is_started == 0) on_exit(finish, this);
  }

  int rank() const override { return rank_; }
  int count() const override { return count_; }
  int host() const override { return host_; }

  // MPI_Allreduce promises neither the same bits on all ranks nor one order of sums on all networks.
  void sum(void* data, int64_t size, DType dtype) override {
    note_exchange();
    const size_t total = size * size_of(dtype);
    for (size_t done = 0; done < total; done += kMostBytes) {
      const size_t bytes = std::min(kMostBytes, total - done);
      std::byte* piece = static_cast<std::byte*>(data) + done;
      bytes* count_ <= kMostGathered ? sum_whole(piece, bytes, dtype) : sum_in_shares(piece, bytes, dtype);
    }
  }

  void broadcast(void* data, size_t bytes) override {
    note_exchange();
    for (size_t done = 0; done < bytes; done += kMostBytes) {
      TACHY_CHECKED(MPI_Bcast, static_cast<std::byte*>(data) + done,
                    static_cast<int>(std::min(kMostBytes, bytes - done)), MPI_BYTE, 0, world_);
    }
  }

  void gather(void* data, std::span<const int64_t> parts, size_t unit_bytes) override {
    note_exchange();
    size_t start = 0;
    for (int rank = 0; rank < count_; ++rank) {
      starts_[rank] = static_cast<int>(start);
      sizes_[rank] = static_cast<int>(parts[rank] * unit_bytes);
      start += parts[rank] * unit_bytes;
    }
    if (start > INT_MAX) detail::refuse("ranks cannot gather more than 2 GB at once");
    if (start > 0) gather_parts(data);
  }

  bool meet_after_failure() override {
    MPI_Request request = MPI_REQUEST_NULL;
    if (is_alone_ || MPI_Ibarrier(failures_, &request) != MPI_SUCCESS) return false;
    int has_met = 0;
    for (const auto end = std::chrono::steady_clock::now() + kPatience;
         std::chrono::steady_clock::now() < end;) {
      MPI_Test(&request, &has_met, MPI_STATUS_IGNORE);
      if (has_met != 0) return true;
      std::this_thread::sleep_for(100us);
    }
    is_alone_ = true;
    return false;
  }

  void abort(int status) override {
    std::fflush(nullptr);
    MPI_Abort(MPI_COMM_WORLD, status);
  }

 private:
  /// A rank that fails alone must not wait for the others, who wait for it.
  static void finish(int status, void* self) {
    int is_finished = 0;
    MPI_Finalized(&is_finished);
    if (is_finished != 0) return;
    if (status != 0 && !static_cast<Mpi*>(self)->meet_after_failure()) static_cast<Mpi*>(self)->abort(status);
    std::fflush(nullptr);
    MPI_Finalize();
  }

  /// MPI_Finalize() calls it first of all, whoever calls that.
  static int leave(MPI_Comm /*self*/, int /*key*/, void* watchdog, void* /*state*/) {
    static_cast<Watchdog*>(watchdog)->leave();
    return MPI_SUCCESS;
  }

  void look_out() {
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &watchdog_.emplace(rank_, count_));
  }

  void note_exchange() {
    if (watchdog_) watchdog_->note_exchange();
  }

  void gather_parts(void* data) {
    TACHY_CHECKED(MPI_Allgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, sizes_.data(), starts_.data(),
                  MPI_BYTE, world_);
  }

  std::byte* room_for(size_t bytes) {
    if (received_.size() < bytes) received_.resize(bytes);
    return received_.data();
  }

  void add_received(size_t bytes, DType dtype, void* out) const {
    const auto add = dtype == DType::float32   ? add_in_order<float>
                     : dtype == DType::float64 ? add_in_order<double>
                                               : add_in_order<uint64_t>;
    add(received_.data(), count_, bytes / size_of(dtype), out);
  }

  void sum_whole(std::byte* data, size_t bytes, DType dtype) {
    const auto size = static_cast<int>(bytes);
    TACHY_CHECKED(MPI_Allgather, data, size, MPI_BYTE, room_for(bytes * count_), size, MPI_BYTE, world_);
    add_received(bytes, dtype, data);
  }

  /// Each rank adds up one share, so each sends just under twice the data, as in a ring.
  void sum_in_shares(std::byte* data, size_t bytes, DType dtype) {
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
                  room_for(static_cast<size_t>(own) * count_), own_sizes_.data(), own_starts_.data(),
                  MPI_BYTE, world_);
    add_received(own, dtype, data + starts_[rank_]);
    gather_parts(data);
  }

  MPI_Comm world_ = MPI_COMM_NULL;
  MPI_Comm failures_ = MPI_COMM_NULL;
  int rank_ = 0;
  int count_ = 1;
  int host_ = 0;
  bool is_alone_ = false;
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
