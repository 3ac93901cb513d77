// Runs kernels, one block at a time. The first thread that can run always does, until it ends or has to wait,
// so a thread that needs a barrier and lacks one sees the others' writes in only one of the two orders.
#include "blocks.h"

#include <cuda_runtime.h>

#include <cstring>

#include "fibers.h"
#include "sanitizer.h"
#include "streams.h"

// Longer than any launch may ask for, so that the largest one has poison after it too.
alignas(128) unsigned char tachy_shared_memory[tachy::simulator::kMaxSharedBytes + 4096];

namespace tachy::simulator::detail {

Place place;
int64_t float_atomics = 0;

namespace {

enum class Status { fresh, ready, at_barrier, in_warp, exited };

struct Thread {
  uint3 index;
  Status status;
  Fiber* fiber;
  // The warp-level call that the thread is waiting in.
  Exchange kind;
  unsigned mask, source;
  uint64_t offered, received;
};

struct Warp {
  unsigned waiting, gone;  // A bit for each lane. Those past the end of the block are gone from the start.
};

// A thread takes a fiber only while it waits: one that never does leaves its stack to the next.
struct Block {
  void (*run)(const void*);
  const void* closure;
  bool reversed;
  int size, live, at_barrier;
  int current;
  int first_runnable;  // No thread before this turn can run.
  const char* barrier_file;
  int barrier_line;
  const char* failure;
  Thread threads[kMaxBlockThreads];
  Warp warps[kMaxBlockThreads / 32];
  Fiber* host;
  Fiber* idle[kMaxBlockThreads];
  int idle_count;
} block;

// Maps a thread's index to its place in the run order, and back.
int turn_of(int thread) { return block.reversed ? block.size - 1 - thread : thread; }

void wake(int thread) {
  block.threads[thread].status = Status::ready;
  block.first_runnable = std::min(block.first_runnable, turn_of(thread));
}

// Makes the first runnable thread the current one, or returns null.
Thread* pick() {
  for (; block.first_runnable < block.size; ++block.first_runnable) {
    Thread& thread = block.threads[turn_of(block.first_runnable)];
    if (thread.status != Status::fresh && thread.status != Status::ready) continue;
    block.current = turn_of(block.first_runnable);
    place.thread = thread.index;
    return &thread;
  }
  return nullptr;
}

// Threads that have exited count as arrived, as they do on a GPU.
void open_barrier_if_full() {
  if (block.at_barrier == 0 || block.at_barrier < block.live) return;
  block.at_barrier = 0;
  for (int thread = 0; thread < block.size; ++thread) {
    if (block.threads[thread].status == Status::at_barrier) wake(thread);
  }
}

// Completes the call that `thread` waits in, if all its lanes have made it.
void exchange_if_complete(int thread) {
  Warp& warp = block.warps[thread / 32];
  const int base = thread / 32 * 32;
  const Thread& caller = block.threads[thread];
  // __syncwarp does not wait for lanes that have exited. A shuffle is held to its whole mask, which is
  // stricter than the documentation: that only leaves such a lane's value undefined.
  const unsigned lanes = caller.kind == Exchange::none ? caller.mask & ~warp.gone : caller.mask;
  if ((warp.waiting & lanes) != lanes) return;
  for (unsigned rest = lanes; rest != 0; rest &= rest - 1) {
    const Thread& other = block.threads[base + __builtin_ctz(rest)];
    if (other.mask != caller.mask || other.kind != caller.kind) return;
  }
  for (unsigned rest = lanes; rest != 0; rest &= rest - 1) {
    Thread& other = block.threads[base + __builtin_ctz(rest)];
    // The value of a lane outside the mask is undefined.
    other.received = (lanes >> other.source & 1) != 0 ? block.threads[base + other.source].offered : ~0ULL;
    wake(base + __builtin_ctz(rest));
  }
  warp.waiting &= ~lanes;
}

void exit_current() {
  block.threads[block.current].status = Status::exited;
  --block.live;
  Warp& warp = block.warps[block.current / 32];
  warp.gone |= 1U << block.current % 32;
  for (unsigned rest = warp.waiting; rest != 0; rest = rest & (rest - 1) & warp.waiting) {
    exchange_if_complete(block.current / 32 * 32 + __builtin_ctz(rest));
  }
  open_barrier_if_full();
}

[[noreturn]] void serve() {
  while (true) {
    Fiber* self = block.threads[block.current].fiber;
    block.run(block.closure);
    exit_current();
    Thread* next = pick();
    if (next != nullptr && next->status == Status::fresh) {
      next->fiber = self;
    } else {
      block.idle[block.idle_count++] = self;
      self->switch_to(next != nullptr ? *next->fiber : *block.host);
    }
  }
}

// Leaves `self` for the first runnable thread, or for the host if there is none.
void yield(Fiber& self) {
  Thread* next = pick();
  if (next != nullptr && next->status == Status::fresh) {
    next->fiber = block.idle_count > 0 ? block.idle[--block.idle_count] : new Fiber(serve);
  }
  Fiber& target = next != nullptr ? *next->fiber : *block.host;
  if (&target != &self) self.switch_to(target);
}

// Ends the block. The host never switches back.
void fail(const char* reason) {
  block.failure = reason;
  Thread& thread = block.threads[block.current];
  thread.status = Status::ready;
  thread.fiber->switch_to(*block.host);
}

[[noreturn]] void abandon_block() {
  const char* reason = block.failure;
  int culprit = block.current;
  for (int number = 0; number < block.size; ++number) {
    const Thread& thread = block.threads[number];
    if (thread.status == Status::in_warp && reason == nullptr) {
      culprit = number;
      reason = thread.kind != Exchange::none && (thread.mask & block.warps[number / 32].gone) != 0
                   ? "a shuffle's mask names a lane that has exited or does not exist"
                   : "the mask of a shuffle or __syncwarp names a lane that does not take part";
    }
    if (thread.status != Status::fresh && thread.status != Status::exited) delete thread.fiber;
  }
  std::string where = "block (" + std::to_string(place.block.x) + ", " + std::to_string(place.block.y) +
                      ", " + std::to_string(place.block.z) + "), thread " + std::to_string(culprit);
  if (block.at_barrier > 0) {
    where += ", with others at the barrier in " + std::string(block.barrier_file) + ":" +
             std::to_string(block.barrier_line);
  }
  throw_refusal(cudaErrorLaunchFailure, true, (where + ":").c_str(), reason);
}

uint3 unravel(uint64_t number, dim3 size) {
  return {static_cast<unsigned>(number % size.x), static_cast<unsigned>(number / size.x % size.y),
          static_cast<unsigned>(number / size.x / size.y)};
}

void run_grid(dim3 grid, dim3 size, size_t shared_bytes, void (*run)(const void*), const void* closure) {
  block.run = run;
  block.closure = closure;
  block.reversed = settings().reverse_threads;
  block.size = static_cast<int>(size.x * size.y * size.z);
  block.host = &lasting<Fiber>();
  block.failure = nullptr;
  place.grid_size = grid;
  place.block_size = size;
  for (int thread = 0; thread < block.size; ++thread) block.threads[thread].index = unravel(thread, size);
  poison(tachy_shared_memory, sizeof(tachy_shared_memory));
  unpoison(tachy_shared_memory, shared_bytes);

  const uint64_t blocks = uint64_t{grid.x} * grid.y * grid.z;
  for (uint64_t turn = 0; turn < blocks; ++turn) {
    place.block = unravel(block.reversed ? blocks - 1 - turn : turn, grid);
    std::memset(tachy_shared_memory, 0xFF, shared_bytes);
    for (int thread = 0; thread < block.size; ++thread) block.threads[thread].status = Status::fresh;
    for (int first = 0; first < block.size; first += 32) {
      block.warps[first / 32] = {0, block.size - first < 32 ? ~0U << (block.size - first) : 0};
    }
    block.live = block.size;
    block.at_barrier = block.first_runnable = 0;
    yield(*block.host);
    if (block.live > 0) abandon_block();
  }
}

bool fits(dim3 size, unsigned x, unsigned y, unsigned z) {
  return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= x && size.y <= y && size.z <= z;
}

}  // namespace

void sync_block(const char* file, int line) {
  // The threads of a block must agree on the branch that holds a barrier.
  if (block.at_barrier > 0 && (line != block.barrier_line ||
                               (file != block.barrier_file && std::strcmp(file, block.barrier_file) != 0))) {
    fail("it waits at another barrier");
  }
  block.barrier_file = file;
  block.barrier_line = line;
  Thread& thread = block.threads[block.current];
  thread.status = Status::at_barrier;
  ++block.at_barrier;
  open_barrier_if_full();
  yield(*thread.fiber);
}

uint64_t sync_warp(Exchange kind, unsigned mask, uint64_t bits, unsigned operand, int width) {
  const unsigned lane = block.current % 32;
  if ((mask >> lane & 1) == 0) fail("the mask of a shuffle or __syncwarp leaves out the calling lane");
  if (width < 1 || width > 32 || (width & (width - 1)) != 0)
    fail("a shuffle's width is not 1, 2, 4, 8, 16 or 32");
  const unsigned first = lane & -width, last = first + width - 1;
  unsigned source = lane;
  if (kind == Exchange::index) source = first + (operand & (width - 1));
  if (kind == Exchange::down) source = lane + operand % 32;
  if (kind == Exchange::butterfly) source = lane ^ operand % 32;

  Thread& thread = block.threads[block.current];
  thread.status = Status::in_warp;
  thread.kind = kind;
  thread.mask = mask;
  thread.source = source <= last ? source : lane;  // Reading past its group gives a lane its own value.
  thread.offered = bits;
  block.warps[block.current / 32].waiting |= 1U << lane;
  exchange_if_complete(block.current);
  yield(*thread.fiber);
  return thread.received;
}

cudaError_t launch(const cudaLaunchConfig_t* config, const Launch& kernel) {
  return runtime_call("cudaLaunchKernelEx", [&] {
    require(config != nullptr, cudaErrorInvalidValue, "config is null");
    Stream& stream = find_current_stream(config->stream);
    require(settings().capability >= 75, cudaErrorNoKernelImageForDevice, "the device is too old");
    require(settings().has_native_code || driver_version() >= CUDART_VERSION, cudaErrorUnsupportedPtxVersion,
            "the driver cannot compile the toolkit's PTX");
    const dim3 grid = config->gridDim, size = config->blockDim;
    require(fits(grid, kMaxGridWidth, kMaxGridHeight, kMaxGridHeight), cudaErrorInvalidConfiguration,
            "the grid is empty or too large");
    require(fits(size, kMaxBlockThreads, kMaxBlockThreads, kMaxBlockDepth) &&
                size.x * size.y * size.z <= kMaxBlockThreads,
            cudaErrorInvalidConfiguration, "the block is empty or too large");
    require(config->dynamicSmemBytes <= kMaxSharedBytes, cudaErrorInvalidValue,
            "over 48 KB of shared memory");
    require(kernel.parameter_bytes <= kMaxParameterBytes, cudaErrorInvalidValue,
            "over 4096 bytes of parameters");
    require(config->numAttrs == 0, cudaErrorNotSupported, "launch attributes are not simulated");

    Work work{"a kernel", &Counts::kernel_launches};
    // A host address would work here and fault on a GPU. One inside a struct goes unseen.
    for (size_t i = 0; i < kernel.parameter_count; ++i) {
      if (kernel.pointers[i] != nullptr) work.ranges.push_back({"a pointer argument", kernel.pointers[i], 0});
    }
    struct alignas(64) Line {
      char bytes[64];
    };
    std::vector<Line> closure(kernel.closure_bytes / sizeof(Line) + 1);
    std::memcpy(closure.data(), kernel.closure, kernel.closure_bytes);
    work.run = [grid, size, shared = config->dynamicSmemBytes, run = kernel.run,
                closure = std::move(closure)] { run_grid(grid, size, shared, run, closure.data()); };
    submit(stream, std::move(work));
  });
}

}  // namespace tachy::simulator::detail
