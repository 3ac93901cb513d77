// Selects the instruction set at run time.

#include <atomic>
#include <cstdlib>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/names.h>

#define HWY_TARGET_INCLUDE "tachy/kernels/cpu/simd/select.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h:
#include <tachy/kernels/cpu/simd/vector-inl.h>

namespace tachy::cpu::HWY_NAMESPACE {
constexpr Simd kSimd{
    {}, &kMapKernels, &kReduceKernels, &kRandomKernels, &kGemmKernels, &kGatheredKernels, &kWinogradKernels};
}

#if HWY_ONCE
namespace tachy {
namespace cpu {
namespace {

const std::vector<Simd>& usable() {
  static const auto* const sets = [] {
    auto* found = new std::vector<Simd>();
    const auto add = [&](std::string_view name, int64_t target, const Simd* built) {
      if (built != nullptr && (hwy::SupportedTargets() & target) == target)
        found->emplace_back(*built).name = name;
    };
    add("avx512", HWY_AVX3, HWY_CHOOSE_AVX3(kSimd));
    add("avx2", HWY_AVX2, HWY_CHOOSE_AVX2(kSimd));
    add("sse4", HWY_SSE4, HWY_CHOOSE_SSE4(kSimd));
    add("neon", HWY_NEON, HWY_CHOOSE_NEON(kSimd));
    add("baseline", 0, HWY_CHOOSE_FALLBACK(kSimd));
    return found;
  }();
  return *sets;
}

const Simd* named(std::string_view kind, std::string_view name) {
  return &usable()[detail::index_of_name(kind, name, instruction_sets())];
}

std::atomic<const Simd*> chosen = nullptr;

}  // namespace

const Simd& simd() {
  if (const Simd* set = chosen.load()) return *set;
  const char* name = std::getenv("TACHY_SIMD");
  chosen = name != nullptr && *name != 0 ? named("TACHY_SIMD instruction set", name) : &usable().front();
  return *chosen.load();
}

}  // namespace cpu

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::Simd& set : cpu::usable()) names.emplace_back(set.name);
  return names;
}

bool detail::has_bfloat16_dot() { return cpu::simd().gathered->has_pair_dot(); }

std::string instruction_set() { return std::string(cpu::simd().name); }

void set_instruction_set(std::string_view name) { cpu::chosen = cpu::named("instruction set", name); }

}  // namespace tachy
#endif
