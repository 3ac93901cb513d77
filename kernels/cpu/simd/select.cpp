// Selects the instruction set at run time.

#include <atomic>
#include <cstdlib>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/names.h>
#include <tachy/kernels/cpu/simd/gathered.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/select.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/vector-inl.h>

#if HWY_ONCE
namespace tachy {
namespace cpu {
namespace {

struct Target {
  std::string_view name;
  int64_t bit;
};

constexpr Target kTargets[] = {
    {"avx512", HWY_AVX3}, {"avx2", HWY_AVX2}, {"sse4", HWY_SSE4}, {"neon", HWY_NEON}, {"baseline", 0}};
constexpr const int64_t* kLaneCounts[] = {TACHY_FOR_EACH_TARGET(kLanes)};

/// The positions of the targets that both this build and this machine have.
std::vector<size_t> usable_targets() {
  static const int64_t supported = hwy::SupportedTargets();
  std::vector<size_t> found;
  for (size_t i = 0; i < std::size(kTargets); ++i) {
    if (kLaneCounts[i] != nullptr && (supported & kTargets[i].bit) == kTargets[i].bit) found.push_back(i);
  }
  return found;
}

size_t target_named(std::string_view kind, std::string_view name) {
  return usable_targets()[detail::index_of_name(kind, name, instruction_sets())];
}

constexpr size_t kNoTarget = std::size(kTargets);
std::atomic<size_t> chosen_target = kNoTarget;

}  // namespace

size_t simd_target() {
  if (const size_t target = chosen_target; target != kNoTarget) return target;
  const char* name = std::getenv("TACHY_SIMD");
  chosen_target = name != nullptr && *name != 0 ? target_named("TACHY_SIMD instruction set", name)
                                                : usable_targets().front();
  return chosen_target;
}

int64_t simd_lanes() { return *kLaneCounts[simd_target()]; }

}  // namespace cpu

std::vector<std::string> instruction_sets() {
  return detail::map_to_vector(cpu::usable_targets(),
                               [](size_t i) { return std::string(cpu::kTargets[i].name); });
}

bool detail::has_bfloat16_dot() { return cpu::gathered_kernels().has_pair_dot(); }

std::string instruction_set() { return std::string(cpu::kTargets[cpu::simd_target()].name); }

void set_instruction_set(std::string_view name) {
  cpu::chosen_target = cpu::target_named("instruction set", name);
}

}  // namespace tachy
#endif
