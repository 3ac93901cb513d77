#pragma once

#include <tachy/vision/dataset.h>

// Values computed over a whole data set.
namespace tachy::vision::detail {

/// The mean and the standard deviation of each channel. A constant channel gets a standard deviation of 1.
std::pair<Tensor, Tensor> channel_statistics(const Dataset& data);

/// A hash of all pixels and labels, in order. Checkpoints store it, to detect a resume on other data.
int64_t fingerprint(const Dataset& data);

/// The number of images of `test` that have an exact copy in `training`.
int64_t count_duplicates(const Dataset& training, const Dataset& test);

}  // namespace tachy::vision::detail
