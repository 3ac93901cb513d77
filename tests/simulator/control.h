// What a test can read from the simulated GPUs and change about them.
//
// The simulator mocks the CUDA runtime, cuBLAS, cuBLASLt and cuDNN. It follows NVIDIA's documentation
// and has not been compared with a GPU. Where the documentation is silent it takes the stricter reading, and
// the comment there says "Assumed".
//
// TACHY_SIMULATOR_DEVICES=N sets the number of devices (2). TACHY_SIMULATOR_ORDER=forward|reverse,
// TACHY_SIMULATOR_SM=N, TACHY_SIMULATOR_DRIVER=N and TACHY_SIMULATOR_DEFECT=NAME set the first values of
// `reverse_threads`, `capability`, `driver_version` and `defect`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace tachy::simulator {

// Totals over all devices since the program began. Refused calls, captured calls and a graph's nodes do not
// count, except where it says "executions".
struct Counts {
  int64_t kernel_launches = 0;  // cudaMemsetAsync is one too.
  int64_t library_calls = 0;    // Products, convolutions and batch norms.
  int64_t graph_launches = 0;
  int64_t captures = 0;          // Captures begun.
  int64_t synchronizations = 0;  // Waits on streams and events.
  int64_t mallocs = 0;           // cudaMalloc and cudaHostAlloc.
  int64_t copies = 0;
  int64_t pageable_copies = 0;  // Those of `copies` with an end in pageable memory.
  int64_t float_atomics = 0;    // Executions of atomicAdd on float or double.
  int64_t convolutions = 0;     // Executions of any of the three passes.
  int64_t graph_nodes = 0;      // Nodes in the last graph instantiated.
};
Counts counts();

// Behaviour that the documentation leaves open. Change it only while no other thread uses the simulator.
struct Settings {
  bool reverse_threads = false;  // Blocks and threads run last to first. Read when a kernel runs.
  bool relu_drops_nan = false;   // cuBLASLt's ReLU turns NaN into 0. cuDNN's follows its descriptor.
  int capability = 90;           // From Hopper on, cuDNN has no fused Winograd. Kernels need 75.
  int driver_version = 0;        // Such as 12040, or 0 for the runtime's own.
  bool has_native_code = true;   // If not, the driver compiles PTX, and must be as new as the runtime.
  int busy_device = -1;          // Another process holds this one in exclusive mode.
  bool fused_batch_norm = true;
  bool slow_batch_norm = false;
  bool lt_finds_algorithms = true;        // If not, the heuristic succeeds with no results.
  bool reverse_conv_costs = false;        // The slowest convolution algorithms become the fastest.
  size_t memory_bytes = size_t{2} << 30;  // The memory of each device.
  // What goes wrong without an error. "products", "convolutions", "winograd", "batch_norm", "batch_norm_grad"
  // and "all_reduce" give results that are 1% too large. "graphs" lose their last node. With "lost_peer", the
  // fifth all-reduce does not end until the communicator is aborted.
  std::string defect{};
};
Settings& settings();

// The next call of `function` ("cudaMalloc", "cublasCreate", "cudaLaunchKernelEx") does nothing and returns
// an error that is not sticky. cudaStreamEndCapture still ends its capture.
void fail_next(const char* function);

// Why the last refused call was refused, after the function's name.
std::string last_refusal();

// Forgets the sticky errors of failed work, which on a GPU last as long as the process.
void clear_faults();

}  // namespace tachy::simulator
