// Replays a compiled program as CUDA graphs.

#include <atomic>

#include <tachy/core/detail/fail.h>
#include <tachy/kernels/cuda/kernel.h>

namespace tachy::cuda {
namespace {

using detail::Step;
using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

void enqueue(std::span<const Step> steps) {
  for (const Step& step : steps) step.kernel->run(step.operands, step.workspace);
}

GraphExec capture(cudaStream_t stream, std::span<const Step> steps) {
  // In thread-local mode, other threads' calls on other devices do not break the capture.
  TACHY_CHECKED(cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal);
  cudaGraph_t made = nullptr;
  try {
    enqueue(steps);
  } catch (...) {
    if (cudaStreamEndCapture(stream, &made) == cudaSuccess) cudaGraphDestroy(made);
    cudaGetLastError();
    throw;
  }
  TACHY_CHECKED(cudaStreamEndCapture, stream, &made);
  const Graph graph(made);
  cudaGraphExec_t executable = nullptr;
  TACHY_CHECKED(cudaGraphInstantiateWithFlags, &executable, made, 0);
  return GraphExec(executable);
}

class Replay final : public detail::Executable {
 public:
  Replay(Gpu& gpu, std::vector<Step> steps) : gpu_(gpu), steps_(std::move(steps)) {}

  void run() override {
    gpu_.use("a compiled function", [&] {
      if (is_warm_ && segments_.empty() && !capture_failed_) try_capture();
      if (segments_.empty()) enqueue(steps_);
      is_warm_ = true;
      for (const auto& [steps, graph] : segments_) {
        gpu_.note_queued("a compiled function");
        graph ? TACHY_CHECKED(cudaGraphLaunch, graph.get(), gpu_.stream()) : enqueue(steps);
      }
    });
  }

 private:
  struct Segment {
    std::span<const Step> steps;
    /// Null for a host kernel.
    GraphExec graph;
  };

  std::vector<Segment> captured() const {
    const auto runs_on_host = [](const Step& step) {
      return static_cast<CudaKernel*>(step.kernel)->calls_host;
    };
    std::vector<Segment> segments;
    for (auto first = steps_.begin(); first != steps_.end();) {
      const bool on_host = runs_on_host(*first);
      const std::span steps(first, on_host ? first + 1 : std::find_if(first, steps_.end(), runs_on_host));
      segments.push_back({steps, on_host ? nullptr : capture(gpu_.stream(), steps)});
      first += std::ssize(steps);
    }
    return segments;
  }

  /// Nothing runs during a capture, so after a failed one the steps can be queued as on the first call.
  void try_capture() {
    try {
      segments_ = captured();
    } catch (const Error& error) {
      capture_failed_ = true;
      static std::atomic_flag has_warned;
      if (!has_warned.test_and_set()) {
        detail::warn_once(fmt::format("a compiled function runs without a CUDA graph, and so more slowly: {}",
                                      error.what()));
      }
    }
  }

  Gpu& gpu_;
  std::vector<Step> steps_;
  bool is_warm_ = false;
  bool capture_failed_ = false;
  std::vector<Segment> segments_;
};

}  // namespace

std::unique_ptr<detail::Executable> make_replay(Gpu& gpu, std::vector<Step> steps) {
  return std::make_unique<Replay>(gpu, std::move(steps));
}

}  // namespace tachy::cuda
