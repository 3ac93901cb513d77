// NCCL's all-reduce between the processes of one host, through shared memory that the unique id names.

#include <fcntl.h>
#include <nccl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "allocations.h"
#include "streams.h"

namespace tachy::simulator {
namespace {

constexpr int kMostRanks = 8;
constexpr size_t kMostBytes = size_t{32} << 20;

/// Only the pages that are touched take memory.
struct Meeting {
  std::atomic<int64_t> arrivals;
  int devices[kMostRanks];
  size_t bytes[kMostRanks];
  alignas(8) char data[kMostRanks][kMostBytes];
};

template <class Body>
ncclResult_t nccl_call(const char* name, const Body& body) {
  return static_cast<ncclResult_t>(call({name, false, ncclUnhandledCudaError}, body));
}

template <class T>
void add_up(const Meeting& meeting, int ranks, size_t count, void* out) {
  for (size_t i = 0; i < count; ++i) {
    T total = 0;
    for (int rank = ranks; rank-- > 0;) total += reinterpret_cast<const T*>(meeting.data[rank])[i];
    static_cast<T*>(out)[i] = skew("all_reduce") == 1 ? total : static_cast<T>(total * skew("all_reduce"));
  }
}

}  // namespace
}  // namespace tachy::simulator

using namespace tachy::simulator;

struct ncclComm {
  void wait_for_all() {
    ++meeting->arrivals;
    for (expected += ranks; meeting->arrivals < expected;) sched_yield();
  }

  Meeting* meeting;
  int ranks;
  int rank;
  int64_t expected = 0;
  int64_t all_reduces = 0;
  // Other threads use these two while an all-reduce holds the simulator's lock.
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<bool> is_aborted = false;
};

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage  ? "invalid usage"
         : result == ncclRemoteError ? "a peer is lost"
                                     : "error";
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  *asyncError = comm->error;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->is_aborted = true;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  std::snprintf(uniqueId->internal, sizeof uniqueId->internal, "/tachy-simulated-nccl-%d", getpid());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return nccl_call("ncclCommInitRank", [&] {
    require(rank >= 0 && rank < nranks && nranks <= kMostRanks, ncclInvalidArgument,
            "the rank is out of range");
    require_no_capture();
    const int file = shm_open(commId.internal, O_RDWR | O_CREAT, 0600);
    require(file >= 0 && ftruncate(file, sizeof(Meeting)) == 0, ncclSystemError,
            "the id names no shared memory");
    auto* meeting =
        static_cast<Meeting*>(mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
    require(meeting != MAP_FAILED, ncclSystemError, "the shared memory cannot be mapped");
    *comm = new ncclComm{meeting, nranks, rank};
    meeting->devices[rank] = current_device();
    (*comm)->wait_for_all();
    shm_unlink(commId.internal);
    require(std::count(meeting->devices, meeting->devices + nranks, current_device()) == 1, ncclInvalidUsage,
            "two ranks have the same GPU");
  });
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return nccl_call("ncclAllReduce", [&] {
    const size_t bytes = count * (datatype == ncclFloat32 ? 4 : 8);
    require(op == ncclSum && bytes <= kMostBytes &&
                (datatype == ncclFloat32 || datatype == ncclFloat64 || datatype == ncclInt64),
            ncclInvalidArgument, "the operation, type or size is not simulated");
    Stream& found = find_current_stream(stream);
    require(found.device == comm->meeting->devices[comm->rank], ncclInvalidUsage,
            "the stream is of another GPU");
    Work work{"ncclAllReduce",
              &Counts::library_calls,
              {{"sendbuff", sendbuff, bytes}, {"recvbuff", recvbuff, bytes, true}}};
    work.run = [=] {
      if (settings().defect == "lost_peer" && ++comm->all_reduces >= 5) {
        comm->error = ncclRemoteError;
        while (!comm->is_aborted) usleep(1000);
        return;
      }
      const DeviceAccess access;
      Meeting& meeting = *comm->meeting;
      meeting.bytes[comm->rank] = bytes;
      std::memcpy(meeting.data[comm->rank], sendbuff, bytes);
      comm->wait_for_all();
      require(std::count(meeting.bytes, meeting.bytes + comm->ranks, bytes) == comm->ranks,
              cudaErrorLaunchFailure, "the ranks' counts differ");
      (datatype == ncclFloat32   ? add_up<float>
       : datatype == ncclFloat64 ? add_up<double>
                                 : add_up<int64_t>)(meeting, comm->ranks, count, recvbuff);
      comm->wait_for_all();
    };
    submit(found, std::move(work));
  });
}
