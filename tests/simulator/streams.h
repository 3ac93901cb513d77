// Streams as queues that run only when something waits for them, and their captures.
#pragma once

#include <pthread.h>

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "calls.h"

namespace tachy::simulator {

// Memory that a piece of work uses.
struct Range {
  const char* name;
  const void* begin;
  size_t bytes;
  bool written = false;
  bool dense = true;  // A range with gaps may interleave with another, so their overlap proves nothing.
};
bool overlap(const Range& a, const Range& b);

struct Work {
  const char* name;
  int64_t Counts::*counter = nullptr;
  // Checked at the call, and again before each run, because a graph can outlive its memory.
  std::vector<Range> ranges{};
  std::function<void()> run{};  // A refusal here becomes the device's sticky error.
  int64_t nanoseconds = 2000;   // On the virtual clock.
};
using WorkList = std::list<std::shared_ptr<const Work>>;

struct Capture {
  cudaStreamCaptureMode mode;
  pthread_t thread;
  std::string spoiled_by{};  // Empty while the capture is valid.
  WorkList nodes{};
};

struct Stream {
  int device = 0;
  bool legacy = false;
  bool blocking = false;  // Ordered with its device's legacy stream.
  WorkList queue;
  int64_t finished = 0;  // How much work has left the queue.
  int64_t clock = 0;     // Nanoseconds of that work.
  std::unique_ptr<Capture> capture;
};

// These refuse a stream that does not exist or whose device has a sticky error; the second also one of a
// device other than the current one.
Stream& find_stream(cudaStream_t handle);
Stream& find_current_stream(cudaStream_t handle);

// Queues `work`, or records it if the stream is capturing.
void submit(Stream& stream, Work work);
// Queues work that has been checked already.
void enqueue(Stream& stream, const WorkList& work);
void finish_device(int device);

// If `stream` is capturing, spoils the capture and refuses.
void refuse_in_capture(Stream& stream, const char* reason);
// For the calls that CUDA terms potentially unsafe: spoils every capture whose mode forbids them to this
// thread, and refuses if there was one.
void require_no_capture();

}  // namespace tachy::simulator
