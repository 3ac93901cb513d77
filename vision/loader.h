#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <tachy/vision/dataset.h>

namespace tachy::detail {
class BackgroundTask;
}

namespace tachy::vision {

struct Batch {
  /// float32, [count, channels, height, width].
  Tensor images;
  /// int64, [count].
  Tensor labels;
};

struct LoaderOptions {
  int64_t batch_size = 128;
  /// Shuffle the samples anew in each epoch.
  bool shuffle = true;
  /// Crop each image at random after reflect-padding it by 4 pixels, and flip it as `flip` says.
  bool augment = true;
  uint64_t seed = 0;
  Device device = {};
  /// Read and return only this rank's Shard of each batch.
  bool sharded = false;
  /// With `augment`, flip half of the images horizontally. The default is Dataset::allows_flips().
  std::optional<bool> flip = {};
};

/// Makes the batches of a data set. An epoch has each sample once, so its last batch may be smaller.
/// A sample's crop and flip depend on the seed, the epoch and its index, and on nothing else.
///
/// A shuffling loader caches all images on its GPU, as float32, if they fit in a quarter of the free memory.
class Loader {
 public:
  explicit Loader(DatasetPtr data, const LoaderOptions& options = {});
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  int64_t batches_per_epoch() const;
  /// The number of samples in batch `index`, summed over all ranks.
  int64_t batch_size(int64_t index) const;
  /// Returns batch `index`, counted across epochs, and starts to prefetch the next one in the background.
  Batch batch(int64_t index);

  /// Whether random horizontal flips are on.
  bool flips() const { return options_.augment && options_.flip == true; }
  void set_flips(bool on);

 private:
  void cache_on_device_if_it_fits();
  Batch batch_on_device(int64_t index);
  std::span<const int64_t> samples_of(int64_t index);
  void prepare(int64_t index);

  DatasetPtr data_;
  LoaderOptions options_;
  Shape image_shape_;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
  std::vector<float> original_;
  std::vector<float> pixels_;
  std::vector<int64_t> labels_;
  Tensor device_images_;
  std::vector<int64_t> cached_labels_;
  int64_t prefetched_index_ = -1;
  /// Declared last, so that the prefetch ends before the members that it uses are destroyed.
  std::shared_ptr<tachy::detail::BackgroundTask> prefetch_;
};

}  // namespace tachy::vision
