#pragma once

#include <map>
#include <mutex>

#include <tachy/core/detail/backend.h>
#include <tachy/kernels/cuda/allocator.h>
#include <tachy/kernels/cuda/fault.h>
#include <tachy/kernels/cuda/transfers.h>

struct cublasContext;
struct cublasLtContext;
struct cudnnContext;

namespace tachy::cuda {

/// One device, with the one stream on which all its work is queued. It lives as long as the process.
class Gpu {
 public:
  /// Makes a device the thread's current one until the guard is destroyed.
  class DeviceGuard {
   public:
    explicit DeviceGuard(int index);
    ~DeviceGuard();
    DeviceGuard(const DeviceGuard&) = delete;
    DeviceGuard& operator=(const DeviceGuard&) = delete;

   private:
    int before_;
    bool restores_;
  };

  /// The device must be the current one.
  explicit Gpu(int index);

  /// Runs `action` with this device current and locked against other threads, as a capture needs. Call the
  /// other methods inside it. A Failure becomes an Error that names `what`.
  template <class Action>
  auto use(std::string_view what, const Action& action) {
    require_unforked();
    const std::lock_guard lock(mutex_);
    try {
      const DeviceGuard guard(device_.index);
      return action();
    } catch (const Failure& failure) {
      throw Error(std::string(what) + " on " + to_string(device_) + ": " + failure.what());
    }
  }
  /// Returns memory to the allocator. It may be called outside use().
  void release(void* data, size_t bytes) noexcept;

  Device device() const { return device_; }
  const std::string& name() const { return name_; }
  cudaStream_t stream() const { return stream_; }
  /// The device address at which kernels record a Fault.
  Fault* fault() const { return fault_on_device_; }
  Allocator& allocator() { return allocator_; }

  void fill_bytes(void* data, int value, size_t bytes);
  void upload(void* target, const void* host, size_t bytes) { transfers_.upload(target, host, bytes); }
  /// These three wait, and then throw if a kernel has recorded a Fault. Each thread that may have queued that
  /// kernel gets the error at its own next wait.
  void download(void* host, const void* source, size_t bytes);
  void synchronize();
  void run_timed(std::span<const detail::Step> steps, std::span<double> seconds);
  /// Records the op and the thread before an op is queued, so that an asynchronous error can be attributed.
  void note_queued(std::string_view op);
  /// `check` runs before each op and after each wait, and throws if a library has failed in the background.
  void set_health_check(std::function<void()> check) { health_check_ = std::move(check); }

  /// The libraries' handles. Each is created on first use, which is never inside a capture.
  cublasContext* blas();
  cublasLtContext* blas_lt();
  cudnnContext* dnn();
  /// The workspace that cuBLAS and cuBLASLt share.
  void* blas_workspace();
  static constexpr size_t kBlasWorkspaceBytes = size_t{32} << 20;

 private:
  template <class Wait>
  void wait_and_check(const Wait& wait);

  std::recursive_mutex mutex_;
  Device device_;
  std::string name_;
  cudaStream_t stream_;
  Allocator allocator_;
  Transfers transfers_;
  Fault* fault_ = nullptr;
  Fault* fault_on_device_ = nullptr;
  std::string_view latest_op_ = "none";
  /// The threads that have queued an op since the last wait, and the faults not yet thrown, by thread.
  std::vector<uint64_t> queuing_threads_;
  std::map<uint64_t, Fault> unreported_;
  std::function<void()> health_check_;
  cublasContext* blas_ = nullptr;
  cublasLtContext* blas_lt_ = nullptr;
  cudnnContext* dnn_ = nullptr;
  void* blas_workspace_ = nullptr;
};

}  // namespace tachy::cuda
