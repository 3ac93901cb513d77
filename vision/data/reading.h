#pragma once

#include <tachy/vision/dataset.h>

// How the library reads a data set, which may be the user's own.
namespace tachy::vision::detail {

/// Its image_shape(). Throws if it is null, empty or malformed, as one of the user's own may be.
Shape checked_shape(const DatasetPtr& data);

/// Throws for a size out of range or an unknown name.
void check_preprocessing(const Preprocessing& preprocessing);

/// Its read(), by one thread at a time, with the label checked.
int64_t read_sample(const Dataset& data, int64_t index, std::span<float> image);

/// The mean and the standard deviation of each channel, or 1 for that of a constant channel.
std::pair<Tensor, Tensor> channel_statistics(const Dataset& data);

/// A number that tells it from other data, from all its pixels and labels. Checkpoints hold it.
int64_t fingerprint(const Dataset& data);

/// How many images of `test` are, pixel for pixel, in `training` too.
int64_t repeated_images(const Dataset& training, const Dataset& test);

}  // namespace tachy::vision::detail
