#pragma once

#include <chrono>
#include <thread>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tachy::cpu {

/// How long a thread spins before it sleeps: longer than the small ops between two large ones, and much
/// shorter than a time slice.
inline constexpr std::chrono::microseconds kSpinTime{200};

inline void cpu_pause() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins for up to kSpinTime, yielding now and then, and returns whether `ready` became true.
template <class Condition>
bool spin_until(const Condition& ready) {
  if (ready()) return true;
  const auto start = std::chrono::steady_clock::now();
  do {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
      cpu_pause();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() - start < kSpinTime);
  return false;
}

/// Waits for a condition that a running thread will soon make true, by spinning and short sleeps.
template <class Condition>
void wait_until(const Condition& ready) {
  while (!spin_until(ready)) std::this_thread::sleep_for(kSpinTime / 4);
}

}  // namespace tachy::cpu
