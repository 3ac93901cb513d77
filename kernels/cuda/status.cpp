#include <fmt/core.h>

#include <tachy/kernels/cuda/status.h>

namespace tachy::cuda {

void report(std::string_view call, const char* cause) {
  throw Failure(fmt::format("{} failed: {}", call, cause));
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  TACHY_CHECKED(cudaEventCreateWithFlags, &event, flags);
  return Event(event);
}

}  // namespace tachy::cuda
