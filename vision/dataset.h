#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/tensor.h>
#include <tachy/experiment/options.h>

namespace tachy::vision {

// clang-format off
#define TACHY_PREPROCESSING_OPTIONS(X) \
  X(int64_t, image_size, 0, from(0, 4096), "Scale and crop the images to squares of this side; 0 to keep them") \
  X(std::string, background, "grey", any(), "The colour behind transparent pixels: grey, white or black; none drops the alpha channel") \
  X(std::string, orientation, "any", any(), "The metadata that turns a picture upright: any (Exif, then XMP), exif (only a block ahead of the pixels) or none")
// clang-format on

/// How pictures become a network's input. A model file carries it.
struct Preprocessing {
  TACHY_OPTIONS(TACHY_PREPROCESSING_OPTIONS)
};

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
  /// What was done to the pictures, for a classifier to repeat when it predicts.
  virtual Preprocessing preprocessing() const { return {}; }
  /// Whether an image keeps its label in a mirror. Unless overridden, that is judged from the data: not for
  /// grey images, not for classes that are named by one character, and not if the images of a class face one
  /// way.
  virtual bool allows_flips() const;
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
DatasetPtr load_dataset(const std::filesystem::path& folder, const std::string& split,
                        const Preprocessing& preprocessing);

}  // namespace tachy::vision
