#pragma once

#include <tachy/kernels/cpu/simd/simd.h>

// Random words, and samples made of them.
namespace tachy::cpu {

struct RandomKernels {
  /// Writes two words for each Philox block. `blocks` may be rounded up to a multiple of kMaxLanes.
  void (*philox)(uint64_t key, uint64_t draw, int64_t first_block, int64_t blocks, uint64_t* words);
  /// These two make two samples from each word.
  void (*uniform)(const uint64_t* words, float* out, int64_t count);
  void (*normal)(const uint64_t* words, float* out, int64_t count);
};

const RandomKernels& random_kernels();

}  // namespace tachy::cpu
