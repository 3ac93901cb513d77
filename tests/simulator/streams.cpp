#include "streams.h"

#include <map>

#include "allocations.h"

namespace tachy::simulator {
namespace {

// A GPU's queue is finite too: a host that runs this far ahead waits.
constexpr size_t kMaxQueued = 8192;

// One recording of an event.
struct Mark {
  std::shared_ptr<Stream> stream;
  int64_t position = 0;  // The stream's `finished` once the mark is reached.
  std::shared_ptr<int64_t> time;
  bool captured = false;

  bool reached() const { return stream->finished >= position; }
};

struct Event {
  int device = 0;
  bool timed = false;
  Mark mark;
};

struct State {
  State() {
    for (int device = 0; device < device_count(); ++device) legacy.push_back(add(device, true, false));
  }

  Stream* add(int device, bool is_legacy, bool blocking) {
    auto stream = std::make_shared<Stream>();
    stream->device = device;
    stream->legacy = is_legacy;
    stream->blocking = blocking;
    streams[stream.get()] = stream;
    return stream.get();
  }

  std::map<const void*, std::shared_ptr<Stream>> streams;
  std::vector<Stream*> legacy;
  std::map<const void*, std::unique_ptr<Event>> events;
};

State& state() { return lasting<State>(); }

void check_ranges(const Work& work, int device, cudaError_t error) {
  for (const Range& range : work.ranges) {
    require(is_reachable(range.begin, range.bytes, device), error, range.name,
            "does not lie within one live allocation that the device can reach");
  }
}

void run_until(Stream& stream, int64_t position) {
  if (stream.finished >= position) return;
  const DeviceAccess access;
  for (; stream.finished < position; ++stream.finished) {
    const std::shared_ptr<const Work> work = std::move(stream.queue.front());
    stream.queue.pop_front();
    if (has_fault(stream.device)) continue;
    try {
      check_ranges(*work, stream.device, cudaErrorIllegalAddress);
      work->run();
      stream.clock += work->nanoseconds;
    } catch (const Refusal& refusal) {
      set_fault(stream.device, static_cast<cudaError_t>(refusal.status),
                std::string(work->name) + ": " + refusal.reason);
    }
  }
}

int64_t end_of(const Stream& stream) { return stream.finished + static_cast<int64_t>(stream.queue.size()); }
void finish(Stream& stream) { run_until(stream, end_of(stream)); }

void spoil(Capture& capture, const char* reason) {
  if (capture.spoiled_by.empty()) capture.spoiled_by = reason;
}

// The legacy stream and the blocking streams of its device wait for one another.
void order_with_legacy(const Stream& stream) {
  if (stream.blocking) finish(*state().legacy[stream.device]);
  if (!stream.legacy) return;
  for (const auto& [handle, other] : state().streams) {
    if (!other->blocking || other->device != stream.device) continue;
    if (other->capture) {
      const char* reason = "the legacy stream was used while a blocking stream captured";
      spoil(*other->capture, reason);
      refuse(cudaErrorStreamCaptureImplicit, reason);
    }
    finish(*other);
  }
}

void require_unspoiled(const Capture& capture) {
  require(capture.spoiled_by.empty(), cudaErrorStreamCaptureInvalidated,
          "the capture is spoiled:", capture.spoiled_by.c_str());
}

Event& find_event(cudaEvent_t handle) {
  const auto found = state().events.find(handle);
  require(found != state().events.end(), cudaErrorInvalidResourceHandle, "the event does not exist");
  return *found->second;
}

void require_uncaptured(const Mark& mark) {
  if (!mark.captured) return;
  const char* reason = "an event recorded in a capture was waited for or timed";
  if (mark.stream->capture) spoil(*mark.stream->capture, reason);
  refuse(cudaErrorCapturedEvent, reason);
}

}  // namespace

bool overlap(const Range& a, const Range& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.begin), second = reinterpret_cast<uintptr_t>(b.begin);
  if (a.bytes == 0 || b.bytes == 0) return false;
  return first == second || (a.dense && b.dense && first < second + b.bytes && second < first + a.bytes);
}

Stream& find_stream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) {  // NOLINT(performance-no-int-to-ptr)
    require_healthy(current_device());
    return *state().legacy[current_device()];
  }
  const auto found = state().streams.find(handle);
  require(found != state().streams.end(), cudaErrorInvalidResourceHandle, "the stream does not exist");
  require_healthy(found->second->device);
  return *found->second;
}

Stream& find_current_stream(cudaStream_t handle) {
  Stream& stream = find_stream(handle);
  require(stream.device == current_device(), cudaErrorInvalidResourceHandle,
          "the stream belongs to a device other than the current one");
  return stream;
}

void submit(Stream& stream, Work work) {
  check_ranges(work, stream.device, cudaErrorInvalidValue);
  for (const Range& output : work.ranges) {
    for (const Range& other : work.ranges) {
      if (!output.written || &output == &other || !overlap(output, other)) continue;
      refuse(cudaErrorInvalidValue, (std::string(output.name) + " overlaps " + other.name).c_str());
    }
  }
  const auto shared = std::make_shared<const Work>(std::move(work));
  if (stream.capture) {
    require_unspoiled(*stream.capture);
    stream.capture->nodes.push_back(shared);
    return;
  }
  enqueue(stream, {shared});
  if (shared->counter != nullptr) ++(tally().*shared->counter);
}

void enqueue(Stream& stream, const WorkList& work) {
  order_with_legacy(stream);
  if (stream.queue.size() > kMaxQueued) run_until(stream, end_of(stream) - kMaxQueued / 2);
  stream.queue.insert(stream.queue.end(), work.begin(), work.end());
}

void finish_device(int device) {
  for (const auto& [handle, stream] : state().streams) {
    if (stream->device == device) finish(*stream);
  }
}

void refuse_in_capture(Stream& stream, const char* reason) {
  if (!stream.capture) return;
  spoil(*stream.capture, reason);
  refuse(cudaErrorStreamCaptureUnsupported, reason);
}

void require_no_capture() {
  const char* reason = "a call that allocates, frees or waits was made during a capture";
  bool forbidden = false;
  for (const auto& [handle, stream] : state().streams) {
    Capture* capture = stream->capture.get();
    if (capture == nullptr || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    if (capture->mode != cudaStreamCaptureModeGlobal && !pthread_equal(capture->thread, pthread_self()))
      continue;
    spoil(*capture, reason);
    forbidden = true;
  }
  require(!forbidden, cudaErrorStreamCaptureUnsupported, reason);
}

}  // namespace tachy::simulator

using namespace tachy::simulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  return runtime_call(__func__, [&] {
    require_healthy(current_device());
    require(pStream != nullptr && flags <= cudaStreamNonBlocking, cudaErrorInvalidValue,
            "pStream is null or the flags are unknown");
    *pStream =
        reinterpret_cast<cudaStream_t>(state().add(current_device(), false, flags == cudaStreamDefault));
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    Stream& queue = find_stream(stream);
    require(!queue.legacy, cudaErrorInvalidResourceHandle, "the legacy stream cannot be destroyed");
    finish(queue);  // Its work still has to happen, and nothing could wait for it later.
    queue.capture.reset();
    state().streams.erase(stream);
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    Stream& queue = find_stream(stream);
    refuse_in_capture(queue, "a capturing stream was synchronized");
    order_with_legacy(queue);
    require_no_capture();
    finish(queue);
    ++tally().synchronizations;
    require_healthy(queue.device);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_call(__func__, [&] {
    require_healthy(current_device());
    require(event != nullptr && (flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) == 0,
            cudaErrorInvalidValue, "event is null or the flags are unknown");
    auto made = std::make_unique<Event>();
    made->device = current_device();
    made->timed = (flags & cudaEventDisableTiming) == 0;
    *event = reinterpret_cast<cudaEvent_t>(made.get());
    state().events[*event] = std::move(made);
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call(__func__, [&] {
    require_healthy(find_event(event).device);
    state().events.erase(event);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    Event& found = find_event(event);
    Stream& queue = find_stream(stream);
    require(found.device == queue.device, cudaErrorInvalidResourceHandle,
            "the event and the stream belong to different devices");
    Mark mark{state().streams[&queue], 0, std::make_shared<int64_t>(), queue.capture != nullptr};
    if (mark.captured) {
      require_unspoiled(*queue.capture);
    } else {
      submit(queue, {"cudaEventRecord", nullptr, {}, [time = mark.time, &queue] { *time = queue.clock; }, 0});
      mark.position = end_of(queue);
    }
    found.mark = std::move(mark);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call(__func__, [&] {
    const Event& found = find_event(event);
    require_uncaptured(found.mark);
    require_no_capture();
    if (found.mark.stream) run_until(*found.mark.stream, found.mark.position);
    ++tally().synchronizations;
    require_healthy(found.device);
  });
}

// Each stream has a clock of its own, so that another thread's work cannot disturb a measurement.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call(__func__, [&] {
    const Event &first = find_event(start), &last = find_event(end);
    require_healthy(first.device);
    require(ms != nullptr, cudaErrorInvalidValue, "ms is null");
    require(first.device == last.device, cudaErrorInvalidResourceHandle, "the events' devices differ");
    for (const Event* event : {&first, &last}) {
      require(event->timed && event->mark.stream, cudaErrorInvalidResourceHandle,
              "an event was made without timing or never recorded");
      require_uncaptured(event->mark);
    }
    require(first.mark.reached() && last.mark.reached(), cudaErrorNotReady, "an event has not been reached");
    *ms = static_cast<float>(*last.mark.time - *first.mark.time) / 1e6F;
  });
}
