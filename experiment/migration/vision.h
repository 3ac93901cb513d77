#pragma once

#include <functional>
#include <span>

#include <tachy/core/tensor.h>

namespace tachy::experiment::detail {

/// Whether the `saved` fingerprint of a checkpoint's training data (its tensors under "data") is that of the
/// present data. An old fingerprint cannot be converted without the data, so it is recomputed here: `read`
/// writes one of the `count` images and returns its label.
bool is_same_data(const NamedTensors& saved, int64_t fingerprint, int64_t count, int64_t image_floats,
                  const std::function<int64_t(int64_t, std::span<float>)>& read);

}  // namespace tachy::experiment::detail
