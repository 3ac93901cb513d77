// What every mock function shares: one lock, errors, counters and the current device.
// Everything in the simulator's own headers is for use inside `call`, which holds the lock.
#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <type_traits>

#include "control.h"

namespace tachy::simulator {

// Thrown to end a mock's call, or queued work, with an error.
struct Refusal {
  int status;
  bool from_runtime;  // `status` is a cudaError_t, which a library reports as its own general failure.
  std::string reason;
};

[[noreturn]] void throw_refusal(int status, bool from_runtime, const char* subject, const char* reason);

template <class Status>
[[noreturn]] void refuse(Status status, const char* reason) {
  throw_refusal(status, std::is_same_v<Status, cudaError_t>, "", reason);
}
template <class Status>
void require(bool condition, Status status, const char* reason) {
  if (!condition) refuse(status, reason);
}
// Refuses with a message that begins with an argument's name.
template <class Status>
void require(bool condition, Status status, const char* subject, const char* reason) {
  if (!condition) throw_refusal(status, std::is_same_v<Status, cudaError_t>, subject, reason);
}

struct Function {
  const char* name;
  bool in_runtime;
  int failure;                     // The status of a failure that has no better one.
  int quiet = 0;                   // A status that is an answer rather than a mistake, and is not printed.
  bool takes_own_failure = false;  // The body calls `take_failure`.
};
int call_erased(const Function& function, void (*run)(const void*), const void* body);

// Runs `body` under the lock, and returns 0 or the status of its refusal.
template <class Body>
int call(const Function& function, const Body& body) {
  const auto run = [](const void* erased) { (*static_cast<const Body*>(erased))(); };
  return call_erased(function, run, &body);
}

template <class Body>
cudaError_t runtime_call(const char* name, const Body& body, cudaError_t failure = cudaErrorUnknown) {
  return static_cast<cudaError_t>(call({name, true, failure, cudaErrorMemoryAllocation}, body));
}

// Whether `fail_next` named `function`; true only once.
bool take_failure(const char* function);

// The factor on the results of `part`: 1, or slightly more if the `defect` setting names it.
inline double skew(const char* part) { return settings().defect == part ? 1.01 : 1; }
inline int driver_version() {
  return settings().driver_version != 0 ? settings().driver_version : CUDART_VERSION;
}

Counts& tally();
int device_count();
int& current_device();      // Per host thread.
cudaError_t& last_error();  // Per host thread.

// Failed work leaves a sticky error: later work on its device is dropped, and calls that use the device
// refuse.
void set_fault(int device, cudaError_t error, const std::string& reason);
bool has_fault(int device);
void require_healthy(int device);

inline bool is_aligned(const void* pointer, size_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

// For fingerprints of configurations and data.
inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash + value + 1) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 29);
}

// The one T, never destroyed, because the static destructors of other libraries still call the mocks.
template <class T>
T& lasting() {
  static T* const instance = new T();
  return *instance;
}

}  // namespace tachy::simulator
