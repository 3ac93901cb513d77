// Stacks that take turns on one host thread. A switch makes no system call.
#pragma once

#include <cstddef>

namespace tachy::simulator {

class Fiber {
 public:
  // Stands for the stack of whichever host thread switches away through it.
  Fiber() = default;
  // A new stack, on which the first switch calls `entry`. That must never return.
  explicit Fiber(void (*entry)());
  // Drops the frames on the stack without unwinding them.
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Leaves this fiber, which is the running one, and returns when another switches back to it.
  void switch_to(Fiber& next);

 private:
  static void start();
  void arrive();

  void (*entry_)() = nullptr;
  void* mapping_ = nullptr;
  void* stack_pointer_ = nullptr;
  // For AddressSanitizer.
  const void* bottom_ = nullptr;
  size_t bytes_ = 0;
  void* fake_stack_ = nullptr;
};

}  // namespace tachy::simulator
