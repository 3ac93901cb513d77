#pragma once

#include <tachy/vision/dataset.h>

// Checked access to a Dataset, which may be a user's subclass, and values computed over all its samples.
namespace tachy::vision::detail {

/// Returns the image shape. Throws if the data set is null or empty, or its shape is malformed.
Shape checked_shape(const DatasetPtr& data);

/// Calls Dataset::read() under a lock, and checks the label's range.
int64_t read_sample(const Dataset& data, int64_t index, std::span<float> image);

/// The mean and the standard deviation of each channel. A constant channel gets a standard deviation of 1.
std::pair<Tensor, Tensor> channel_statistics(const Dataset& data);

/// A hash of all pixels and labels, in order. Checkpoints store it, to detect a resume on other data.
int64_t fingerprint(const Dataset& data);

/// The number of images of `test` that have an exact copy in `training`.
int64_t count_duplicates(const Dataset& training, const Dataset& test);

}  // namespace tachy::vision::detail
