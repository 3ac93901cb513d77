#pragma once

#include <tachy/core/ops.h>
#include <tachy/core/rng.h>
#include <tachy/vision/dataset.h>

namespace tachy::testing {

/// Noisy images of [2, 8, 8] whose stripes run across (class 0), down (1) or not at all (2).
inline vision::DatasetPtr stripes(int64_t count, uint64_t seed = 0) {
  const Rng rng(seed);
  const Tensor labels = rng.integers({count}, 3);
  const Tensor label = reshape(labels, {count, 1, 1, 1});
  const Tensor wave = Tensor::from({0, 1, 0, 1, 0, 1, 0, 1});
  const Tensor pattern = (label == 0) * reshape(wave, {8, 1}) + (label == 1) * wave;
  return vision::tensor_dataset(0.5 * pattern + 0.5 * rng.uniform({count, 2, 8, 8}), labels, 3);
}

}  // namespace tachy::testing
