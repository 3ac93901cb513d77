#pragma once

#include <chrono>
#include <thread>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tachy::cpu {

/// Long enough to bridge the small ops between two large ones, and short against a time slice.
inline constexpr std::chrono::microseconds kSpinTime{200};

inline void relax() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Whether `ready` came true within kSpinTime. It gives way to any other thread that wants this CPU.
template <class Condition>
bool spin_until(const Condition& ready) {
  if (ready()) return true;
  const auto start = std::chrono::steady_clock::now();
  do {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
      relax();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() - start < kSpinTime);
  return false;
}

/// For another thread that is at work.
template <class Condition>
void wait_until(const Condition& ready) {
  while (!spin_until(ready)) std::this_thread::sleep_for(kSpinTime / 4);
}

}  // namespace tachy::cpu
