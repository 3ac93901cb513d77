#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/detail/op.h>
#include <tachy/core/device.h>

// All that a device must provide. Work is queued in order and may finish later: only download() and
// synchronize() wait for it.
namespace tachy::detail {

/// Of every allocation, every temporary and every workspace. A view may start anywhere.
inline constexpr size_t kAlignment = 64;

/// The same on a GPU, whose libraries ask for more.
inline constexpr size_t kGpuAlignment = 256;

constexpr size_t aligned(size_t bytes, size_t alignment = kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

constexpr bool is_gpu(Device device) { return device.kind != Device::Kind::cpu; }

/// An op on operands of known layout and unknown address. Offsets are already added to the addresses.
struct OpCall {
  const OpDef& op;
  const Attrs& attrs;
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
};

/// An OpCall with everything worked out that does not depend on the data: algorithm, tiles, descriptors.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// `operands` are the inputs, then the outputs. It must not allocate.
  virtual void run(void* const* operands, void* workspace) = 0;
  virtual size_t workspace_bytes() const { return 0; }
  /// For profiles, where an op has more than one.
  virtual std::string_view algorithm() const { return {}; }
};

/// On the CPU, a program's steps may be dealt to two threads. They are right in their one order too.
struct Lane {
  int side = 0;
  /// The steps of the other side that must be done first.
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

struct NormAttrs;

class Backend {
 public:
  virtual ~Backend() = default;

  /// Zeroed memory need not be touched before it is used. Returns null if there is none to be had.
  virtual void* allocate(size_t bytes, bool zeroed) = 0;
  virtual void release(void* data, size_t bytes) = 0;
  virtual size_t available_bytes() = 0;
  virtual void upload(void* target, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* source, size_t bytes) = 0;
  /// Within the device.
  virtual void copy(void* target, const void* source, size_t bytes) = 0;
  virtual void synchronize() = 0;

  /// At least one output has elements.
  virtual std::unique_ptr<Kernel> bind(const OpCall& call) = 0;
  virtual void run(const Step& step) = 0;
  /// Runs the steps, waits for them, and adds the time of each to `seconds`.
  virtual void run_timed(std::span<const Step> steps, std::span<double> seconds) = 0;
  /// The operand arrays stay where they are. On the CPU, the addresses of a program's arguments and results
  /// in them change between runs; on a GPU none does.
  virtual std::unique_ptr<Executable> link(std::vector<Step> steps) = 0;

  /// If it has "library_norm" and "library_norm_grad" for these images, the bytes that the one leaves for the
  /// other.
  virtual std::optional<size_t> library_norm_bytes(const Layout& /*x*/, const NormAttrs& /*attrs*/) {
    return std::nullopt;
  }
};

Backend& backend_for(Device device);
/// Defined in kernels/cpu.
Backend& cpu_backend();

/// Binds a kernel, runs it and lets it go.
void run_once(const OpCall& call, void* const* operands, Device device);

/// Such as "12.5 MB".
std::string readable_bytes(double bytes);

/// The version of OpenBLAS and the kernels that it chose.
std::string blas_description();
/// Whether the instruction set in use multiplies bfloat16 on this CPU, and does not emulate it.
bool has_bfloat16_dot();

}  // namespace tachy::detail
