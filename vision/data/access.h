#pragma once

#include <tachy/vision/dataset.h>

// Checked access to a Dataset, which may be a user's subclass.
namespace tachy::vision::detail {

/// Returns the image shape. Throws if the data set is null or empty, or its shape is malformed.
Shape checked_shape(const DatasetPtr& data);

/// Calls Dataset::read() under a lock, and checks the label's range.
int64_t read_sample(const Dataset& data, int64_t index, std::span<float> image);

}  // namespace tachy::vision::detail
