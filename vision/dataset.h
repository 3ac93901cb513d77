#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>

namespace tachy::vision {

/// Labelled images of one shape. Derive from it for data of your own. The library calls read() from one
/// thread at a time, but a Loader or a Trainer reads ahead on a thread of its own for as long as it lives.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  /// [channels, height, width].
  virtual Shape image_shape() const = 0;
  virtual int64_t classes() const = 0;
  /// By label; empty if they have none.
  virtual std::vector<std::string> class_names() const { return {}; }
  /// Writes the image, with pixels from 0 to 1, and returns its label: the same on every call.
  virtual int64_t read(int64_t index, std::span<float> image) const = 0;
};

using DatasetPtr = std::shared_ptr<const Dataset>;

/// `images` is [count, channels, height, width]: uint8 from 0 to 255, or real. By default the classes run up
/// to the greatest label.
DatasetPtr tensor_dataset(const Tensor& images, const Tensor& labels, int64_t classes = 0);

/// Reads a split into memory, in the format that the folder turns out to hold; docs/vision.md lists them.
/// `split` is "train", "test" or "val", with an optional range as in "train[:5000]" or "train[-10%:]".
/// With an `image_size`, images are scaled until their shorter side has that size, and cropped to the middle.
DatasetPtr load_dataset(const std::filesystem::path& folder, const std::string& split = "train",
                        int64_t image_size = 0);

}  // namespace tachy::vision
