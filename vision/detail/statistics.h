#pragma once

#include <tachy/vision/dataset.h>

// What is worked out from a whole data set.
namespace tachy::vision::detail {

/// Its image_shape(). Throws if it is null, empty or malformed, as one of the user's own may be.
Shape checked_shape(const DatasetPtr& data);

/// The mean and the standard deviation of each channel, or 1 for that of a constant channel.
std::pair<Tensor, Tensor> channel_statistics(const Dataset& data);

/// A number that tells it from other data, from its size and a few hundred of its samples.
int64_t fingerprint(const Dataset& data);

}  // namespace tachy::vision::detail
