// Capturing a stream, and replaying what was captured.
#include <map>

#include "streams.h"

using namespace tachy::simulator;

namespace {

struct Graph {
  int device;
  bool executable;
  WorkList nodes;
};

using Graphs = std::map<const void*, std::unique_ptr<Graph>>;

template <class Handle>
Handle add_graph(Graph graph) {
  auto made = std::make_unique<Graph>(std::move(graph));
  const auto handle = reinterpret_cast<Handle>(made.get());
  lasting<Graphs>()[handle] = std::move(made);
  return handle;
}

const Graph& find_graph(const void* handle, bool executable) {
  const auto found = lasting<Graphs>().find(handle);
  require(found != lasting<Graphs>().end() && found->second->executable == executable, cudaErrorInvalidValue,
          "the graph does not exist");
  require_healthy(found->second->device);
  return *found->second;
}

// Launches that are queued already still run.
void destroy_graph(const void* handle, bool executable) {
  find_graph(handle, executable);
  if (executable) require_no_capture();  // Assumed: it frees device memory.
  lasting<Graphs>().erase(handle);
}

}  // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call(__func__, [&] {
    Stream& queue = find_stream(stream);
    require(static_cast<unsigned>(mode) <= cudaStreamCaptureModeRelaxed, cudaErrorInvalidValue,
            "unknown mode");
    require(!queue.legacy, cudaErrorStreamCaptureUnsupported, "the legacy stream cannot be captured");
    require(!queue.capture, cudaErrorIllegalState, "the stream is capturing already");
    queue.capture = std::make_unique<Capture>(Capture{mode, pthread_self()});
    ++tally().captures;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  // A failure on request must not leave the stream capturing.
  const Function function{.name = __func__, .in_runtime = true, .failure = 0, .takes_own_failure = true};
  return static_cast<cudaError_t>(call(function, [&] {
    Stream& queue = find_stream(stream);
    require(pGraph != nullptr, cudaErrorInvalidValue, "pGraph is null");
    *pGraph = nullptr;
    require(queue.capture != nullptr, cudaErrorIllegalState, "the stream is not capturing");
    const std::unique_ptr<Capture> capture = std::move(queue.capture);
    require(capture->mode == cudaStreamCaptureModeRelaxed || pthread_equal(capture->thread, pthread_self()),
            cudaErrorStreamCaptureWrongThread, "another thread began the capture");
    require(!take_failure(function.name), cudaErrorStreamCaptureInvalidated, "failed on request");
    require(capture->spoiled_by.empty(), cudaErrorStreamCaptureInvalidated,
            "the capture is spoiled:", capture->spoiled_by.c_str());
    *pGraph = add_graph<cudaGraph_t>({queue.device, false, std::move(capture->nodes)});
  }));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
  return runtime_call(__func__, [&] {
    const Graph& found = find_graph(graph, false);
    constexpr unsigned long long kHarmless =
        cudaGraphInstantiateFlagAutoFreeOnLaunch | cudaGraphInstantiateFlagUseNodePriority;
    require(pGraphExec != nullptr && (flags & ~kHarmless) == 0, cudaErrorInvalidValue,
            "pGraphExec is null or the flags are not simulated");
    require_no_capture();  // Assumed: it allocates device memory.
    WorkList nodes = found.nodes;
    if (settings().defect == "graphs" && !nodes.empty()) nodes.pop_back();
    *pGraphExec = add_graph<cudaGraphExec_t>({found.device, true, std::move(nodes)});
    tally().graph_nodes = static_cast<int64_t>(found.nodes.size());
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    const Graph& graph = find_graph(graphExec, true);
    // Assumed: like a kernel, a graph runs only on the current device, and only on the one that captured it.
    Stream& queue = find_current_stream(stream);
    require(graph.device == queue.device, cudaErrorInvalidValue, "another device captured the graph");
    refuse_in_capture(queue, "a graph's launch cannot be captured");
    enqueue(queue, graph.nodes);
    ++tally().graph_launches;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call(__func__, [&] { destroy_graph(graph, false); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return runtime_call(__func__, [&] { destroy_graph(graphExec, true); });
}
