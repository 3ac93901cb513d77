#include <algorithm>
#include <atomic>

#include <tachy/core/detail/fail.h>
#include <tachy/kernels/cuda/replay.h>

namespace tachy::cuda {
namespace {

using detail::Step;
using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

void enqueue(std::span<const Step> steps) {
  for (const Step& step : steps) step.kernel->run(step.operands, step.workspace);
}

GraphExec capture(cudaStream_t stream, std::span<const Step> steps) {
  // In this mode, what other threads do with other devices does not disturb it.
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
      if (!is_warm_) {
        enqueue(steps_);
        is_warm_ = true;
        return;
      }
      if (stretches_.empty()) stretches_ = captured_if_possible();
      for (const auto& [steps, graph] : stretches_) {
        gpu_.note_queued("a compiled function");
        graph ? TACHY_CHECKED(cudaGraphLaunch, graph.get(), gpu_.stream()) : enqueue(steps);
      }
    });
  }

 private:
  struct Stretch {
    std::span<const Step> steps;
    /// Null for a host kernel, and where the capture failed.
    GraphExec graph;
  };

  std::vector<Stretch> captured() const {
    const auto runs_on_host = [](const Step& step) {
      return static_cast<NamedKernel*>(step.kernel)->runs_on_host();
    };
    std::vector<Stretch> stretches;
    for (auto first = steps_.begin(); first != steps_.end();) {
      const bool on_host = runs_on_host(*first);
      const std::span steps(first, on_host ? first + 1 : std::find_if(first, steps_.end(), runs_on_host));
      stretches.push_back({steps, on_host ? nullptr : capture(gpu_.stream(), steps)});
      first += std::ssize(steps);
    }
    return stretches;
  }

  /// Nothing runs during a capture, so after a failed one the steps can be queued as on the first call.
  std::vector<Stretch> captured_if_possible() const {
    try {
      return captured();
    } catch (const Error& error) {
      static std::atomic_flag has_warned;
      if (!has_warned.test_and_set()) {
        detail::warn_once(fmt::format("a compiled function runs without a CUDA graph, and so more slowly: {}",
                                      error.what()));
      }
    }
    std::vector<Stretch> whole;
    whole.push_back({steps_, nullptr});
    return whole;
  }

  Gpu& gpu_;
  std::vector<Step> steps_;
  bool is_warm_ = false;
  std::vector<Stretch> stretches_;
};

}  // namespace

std::unique_ptr<detail::Executable> make_replay(Gpu& gpu, std::vector<Step> steps) {
  return std::make_unique<Replay>(gpu, std::move(steps));
}

}  // namespace tachy::cuda
