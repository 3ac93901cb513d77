#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/detail/op.h>
#include <tachy/core/device.h>

// The interface that a device implements. Work is queued in order and may finish later: only download() and
// synchronize() wait for it.
namespace tachy::detail {

/// The minimum alignment of any allocation, temporary or workspace. A view may start anywhere.
inline constexpr size_t kAlignment = 64;

constexpr size_t aligned(size_t bytes, size_t alignment = kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// An OpCall that is ready to run: its algorithm, tiles and descriptors have been chosen.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Runs on the addresses of the inputs, then the outputs. It must not allocate.
  virtual void run(void* const* operands, void* workspace) = 0;
  virtual size_t workspace_bytes() const { return 0; }
  /// The name of the algorithm, for profiles; empty if the op has only one.
  virtual std::string_view algorithm() const { return {}; }
};

/// Which of two threads runs a step. A back end may ignore this, and run all steps in order.
struct Lane {
  /// 0 or 1, or kAlone (core/compiler/lifetimes.h).
  int index = 0;
  /// How many of the other thread's steps must finish first.
  int after = 0;
};

struct Step {
  Kernel* kernel;
  void* const* operands;
  void* workspace;
  Lane lane = {};
};

/// Steps that are ready to run many times: a loop on the CPU, a captured graph on a GPU.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run() = 0;
};

struct Graph;

/// A rewrite of a recorded graph. CompileOptions::disabled_passes refers to it by `name`.
struct Pass {
  std::string_view name;
  std::function<void(Graph&)> run;
};

/// The most that a device does in a second, on the threads that the caller may use.
struct Peaks {
  double flops;
  /// Bytes read and written by a loop over operands of 2^i bytes in all, for each i. The last serves all
  /// larger.
  std::vector<double> bandwidths;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Returns null if the device is out of memory. Zeroed memory may be mapped lazily.
  virtual void* allocate(size_t bytes, bool zeroed) = 0;
  virtual void release(void* data, size_t bytes) = 0;
  virtual size_t available_bytes() = 0;
  virtual void upload(void* target, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* source, size_t bytes) = 0;
  /// A device-to-device copy.
  virtual void copy(void* target, const void* source, size_t bytes) = 0;
  virtual void synchronize() = 0;

  /// The alignment of every allocation, and of each temporary within a program's arena.
  virtual size_t alignment() const = 0;

  /// Whether there is a kernel for this call. It is asked only about ops that have a decomposition.
  virtual bool supports(const OpCall& call) const = 0;
  /// The device's own passes, in order. They run after the device-independent ones.
  virtual std::vector<Pass> passes() = 0;

  /// Makes the kernel for a call of which at least one output has elements.
  virtual std::unique_ptr<Kernel> bind(const OpCall& call) = 0;
  virtual void run(const Step& step) = 0;
  /// Runs the steps, waits for them, and adds the time of each to `seconds`.
  virtual void run_timed(std::span<const Step> steps, std::span<double> seconds) = 0;
  /// Measures the device, for profiles.
  virtual Peaks peaks() = 0;
  /// Whether an Executable keeps the addresses that it first saw, as a CUDA graph does. A program then copies
  /// its arguments and results, and otherwise it changes their addresses in the steps' operand arrays.
  virtual bool freezes_addresses() const = 0;
  virtual std::unique_ptr<Executable> link(std::vector<Step> steps) = 0;
};

Backend& backend_for(Device device);
/// Defined in kernels/cpu.
Backend& cpu_backend();

/// Binds a kernel and runs it once, as eager ops do.
void run_once(const OpCall& call, void* const* operands, Device device);

/// Formats a number of bytes, such as "12.5 MB".
std::string readable_bytes(double bytes);

}  // namespace tachy::detail
