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
  X(int64_t, image_size, 0, from(0, 4096), "Resize and centre-crop images to squares of this many pixels a side; 0 keeps their size") \
  X(std::string, background, "grey", any(), "Background colour for transparent pixels: grey, white or black; none drops the alpha channel") \
  X(std::string, orientation, "any", any(), "Image metadata used to rotate images upright: any (Exif, then XMP), exif (only an Exif block before the pixel data) or none")
// clang-format on

/// How image files become a network's input. Model files store these options.
struct Preprocessing {
  TACHY_OPTIONS(TACHY_PREPROCESSING_OPTIONS)
};

/// Labelled images of one shape. Derive from it for data of your own. The library calls read() from one
/// thread at a time, but a Loader or a Trainer prefetches on a background thread until it is destroyed.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  /// [channels, height, width].
  virtual Shape image_shape() const = 0;
  virtual int64_t classes() const = 0;
  /// Class names, indexed by label; empty if the classes have no names.
  virtual std::vector<std::string> class_names() const { return {}; }
  /// Writes an image, with pixels from 0 to 1, and returns its label. It must be deterministic.
  virtual int64_t read(int64_t index, std::span<float> image) const = 0;
  /// The preprocessing that was applied to the images. A classifier repeats it when it predicts.
  virtual Preprocessing preprocessing() const { return {}; }
  /// Whether horizontal flips preserve the labels. The default says no for greyscale images, for classes with
  /// one-character names, and if the images of some class all face the same way.
  virtual bool allows_flips() const;
};

using DatasetPtr = std::shared_ptr<const Dataset>;

/// A data set of `images` of [count, channels, height, width]: uint8 from 0 to 255, or floats from 0 to 1.
/// The default number of classes is the largest label plus one.
DatasetPtr tensor_dataset(const Tensor& images, const Tensor& labels, int64_t classes = 0);

/// Reads a split into memory, and detects its format; docs/vision.md lists the formats.
/// `split` is "train", "test" or "val", with an optional range as in "train[:5000]" or "train[-10%:]".
/// With an `image_size`, the shorter side of each image is resized to it, and the centre is cropped.
DatasetPtr load_dataset(const std::filesystem::path& folder, const std::string& split = "train",
                        int64_t image_size = 0);
DatasetPtr load_dataset(const std::filesystem::path& folder, const std::string& split,
                        const Preprocessing& preprocessing);

}  // namespace tachy::vision
