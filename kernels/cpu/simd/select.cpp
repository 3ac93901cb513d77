#include <hwy/targets.h>

#include <atomic>
#include <cstdlib>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/backend.h>
#include <tachy/core/detail/names.h>
#include <tachy/kernels/cpu/simd/simd.h>

namespace tachy {
namespace cpu {
namespace {

const std::vector<Simd>& usable() {
  static const auto* const sets = [] {
    constexpr std::pair<const char*, int64_t> kTargets[] = {
        {"avx512", HWY_AVX3}, {"avx2", HWY_AVX2}, {"sse4", HWY_SSE4}, {"neon", HWY_NEON}, {"baseline", 0}};
    auto* found = new std::vector<Simd>();
    for (size_t i = 0; i < std::size(kTargets); ++i) {
      const auto [name, bit] = kTargets[i];
      if (kMapKernels[i] == nullptr || (hwy::SupportedTargets() & bit) != bit) continue;
      found->push_back({name, kMapKernels[i], kReduceKernels[i], kRandomKernels[i], kGemmKernels[i],
                        kGatheredKernels[i], kWinogradKernels[i]});
    }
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
