// AddressSanitizer's annotations, which do nothing in a build without it. The compiler's own macro would not
// do: some sources are compiled without checks in a program that has them.
#pragma once

#include <cstddef>

#if TACHY_SIMULATOR_ASAN
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
void __asan_poison_memory_region(const volatile void*, size_t);
void __asan_unpoison_memory_region(const volatile void*, size_t);
void __sanitizer_start_switch_fiber(void**, const void*, size_t);
void __sanitizer_finish_switch_fiber(void*, const void**, size_t*);
}
// NOLINTEND(bugprone-reserved-identifier)
#endif

namespace tachy::simulator {

#if TACHY_SIMULATOR_ASAN
inline constexpr auto poison = __asan_poison_memory_region;
inline constexpr auto unpoison = __asan_unpoison_memory_region;
inline constexpr auto start_switch = __sanitizer_start_switch_fiber;
inline constexpr auto finish_switch = __sanitizer_finish_switch_fiber;
#else
inline void poison(const void*, size_t) {}
inline void unpoison(const void*, size_t) {}
inline void start_switch(void**, const void*, size_t) {}
inline void finish_switch(void*, const void**, size_t*) {}
#endif

}  // namespace tachy::simulator
