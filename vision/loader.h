#pragma once

#include <future>
#include <optional>
#include <vector>

#include <tachy/vision/dataset.h>

namespace tachy::vision {

struct Batch {
  /// float32, [count, channels, height, width].
  Tensor images;
  /// int64, [count].
  Tensor labels;
};

struct LoaderOptions {
  int64_t batch_size = 128;
  /// A new order in each epoch.
  bool shuffle = true;
  /// A crop of each image after reflecting 4 pixels at its edges, and the flip below.
  bool augment = true;
  uint64_t seed = 0;
  Device device = {};
  /// Read and give only this rank's Shard of each batch.
  bool sharded = false;
  /// With `augment`, mirror half of the images left to right. By default, if the data set allows_flips().
  std::optional<bool> flip = {};
};

/// The batches of a data set, epoch after epoch. An epoch holds each sample once, so its last batch may be
/// short. A sample's crop and flip depend on the seed, the epoch and its index, and on nothing else.
///
/// For a GPU, a loader that shuffles keeps all the images there, as float32, if they take at most a quarter
/// of its free memory.
class Loader {
 public:
  explicit Loader(DatasetPtr data, const LoaderOptions& options = {});
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  int64_t batches_per_epoch() const;
  /// The samples of a batch, on all ranks together.
  int64_t batch_size(int64_t index) const;
  /// Batch number `index`, counted across epochs. Another thread then prepares the one after it.
  Batch batch(int64_t index);

  /// Whether it mirrors images.
  bool flips() const { return options_.augment && options_.flip == true; }
  void set_flips(bool on);

 private:
  void keep_on_device_if_it_fits();
  Batch batch_on_device(int64_t index);
  std::span<const int64_t> samples_of(int64_t index);
  void prepare(int64_t index);
  void start_epoch(int64_t epoch);

  DatasetPtr data_;
  LoaderOptions options_;
  Shape image_shape_;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
  std::vector<float> original_;
  std::vector<float> pixels_;
  std::vector<int64_t> labels_;
  Tensor kept_images_;
  std::vector<int64_t> kept_labels_;
  int64_t coming_ = -1;
  /// Last, so that its thread ends before the rest is destroyed.
  std::future<void> prefetch_;
};

}  // namespace tachy::vision
