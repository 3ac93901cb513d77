#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tachy::cpu {

/// While it lives, this thread flushes subnormal numbers to zero. Arithmetic on them can be a hundred times
/// as slow, and Adam's moments decay through them.
class FlushSubnormals {
 public:
  FlushSubnormals() : previous_(get()) { set(previous_ | kFlushBits); }
  ~FlushSubnormals() { set(previous_); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushBits = 0x8040;  // flush-to-zero and denormals-are-zero
  static uint64_t get() { return _mm_getcsr(); }
  static void set(uint64_t mode) { _mm_setcsr(static_cast<uint32_t>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = uint64_t{1} << 24;
  static uint64_t get() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t get() { return 0; }
  static void set(uint64_t /*mode*/) {}
#endif

  uint64_t previous_;
};

}  // namespace tachy::cpu
