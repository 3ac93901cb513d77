#include "calls.h"

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

namespace tachy::simulator {
namespace {

constexpr int kMaxDevices = 64;

[[noreturn]] void reject_environment(const char* message) {
  std::fprintf(stderr, "simulator: %s\n", message);
  std::abort();
}

void read_number(const char* variable, int most, int& value) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return;
  char* end = nullptr;
  const long number = std::strtol(text, &end, 10);
  if (end == text || *end != '\0' || number < 0 || number > most)
    reject_environment((variable + (" must be a number from 0 to " + std::to_string(most))).c_str());
  value = static_cast<int>(number);
}

struct Fault {
  cudaError_t error = cudaSuccess;
  std::string reason;
};

struct State {
  State() {
    if (const char* order = std::getenv("TACHY_SIMULATOR_ORDER")) {
      settings.reverse_threads = std::strcmp(order, "reverse") == 0;
      if (!settings.reverse_threads && std::strcmp(order, "forward") != 0) {
        reject_environment("TACHY_SIMULATOR_ORDER must be forward or reverse");
      }
    }
    read_number("TACHY_SIMULATOR_DEVICES", kMaxDevices, devices);
    read_number("TACHY_SIMULATOR_SM", 999, settings.capability);
    read_number("TACHY_SIMULATOR_DRIVER", 99'990, settings.driver_version);
    if (const char* defect = std::getenv("TACHY_SIMULATOR_DEFECT")) settings.defect = defect;
  }

  std::mutex lock;
  Settings settings;
  Counts counts;
  int devices = 2;
  Fault faults[kMaxDevices];
  std::vector<std::string> planned_failures;
  std::string last_refusal;
};

State& state() { return lasting<State>(); }

}  // namespace

void throw_refusal(int status, bool from_runtime, const char* subject, const char* reason) {
  throw Refusal{status, from_runtime, std::string(subject) + (*subject != '\0' ? " " : "") + reason};
}

int call_erased(const Function& function, void (*run)(const void*), const void* body) {
  const std::lock_guard guard(state().lock);
  try {
    if (!function.takes_own_failure && take_failure(function.name))
      throw_refusal(function.failure, false, "", "failed on request");
    run(body);
    return 0;
  } catch (const Refusal& refusal) {
    const int status = refusal.from_runtime && !function.in_runtime ? function.failure : refusal.status;
    state().last_refusal = std::string(function.name) + ": " + refusal.reason;
    if (status != function.quiet) std::fprintf(stderr, "simulator: %s\n", state().last_refusal.c_str());
    if (function.in_runtime && status != cudaErrorNotReady) last_error() = static_cast<cudaError_t>(status);
    return status;
  }
}

bool take_failure(const char* function) {
  auto& planned = state().planned_failures;
  for (auto name = planned.begin(); name != planned.end(); ++name) {
    if (*name != function) continue;
    planned.erase(name);
    return true;
  }
  return false;
}

Counts& tally() { return state().counts; }
int device_count() { return state().devices; }

int& current_device() {
  thread_local int device = 0;
  return device;
}

cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

void set_fault(int device, cudaError_t error, const std::string& reason) {
  state().faults[device] = {error, reason};
}

bool has_fault(int device) { return state().faults[device].error != cudaSuccess; }

void require_healthy(int device) {
  require(device_count() > 0, cudaErrorNoDevice, "there is no device");
  const Fault& fault = state().faults[device];
  require(fault.error == cudaSuccess, fault.error, "earlier work failed:", fault.reason.c_str());
}

Counts counts() {
  const std::lock_guard guard(state().lock);
  Counts result = state().counts;
  result.float_atomics = detail::float_atomics;
  return result;
}

Settings& settings() { return state().settings; }

void fail_next(const char* function) {
  const std::lock_guard guard(state().lock);
  state().planned_failures.emplace_back(function);
}

std::string last_refusal() {
  const std::lock_guard guard(state().lock);
  return state().last_refusal;
}

void clear_faults() {
  const std::lock_guard guard(state().lock);
  for (Fault& fault : state().faults) fault = {};
  last_error() = cudaSuccess;
}

}  // namespace tachy::simulator
