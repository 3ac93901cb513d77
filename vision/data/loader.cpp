#include <algorithm>
#include <numeric>
#include <utility>

#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/random_stream.h>
#include <tachy/vision/data/access.h>
#include <tachy/vision/loader.h>

namespace tachy::vision {

using tachy::detail::reflected;
using tachy::detail::refuse;

namespace {

/// The random streams of a run's seed; stream 0 is the classifier's. Stored runs depend on these numbers.
constexpr uint64_t kOrderStream = 1, kCropStream = 2, kFlipStream = 3;

/// The random crop and flip of one sample.
struct Augmentation {
  /// The crop's offset in pixels. Pixels beyond the image's edge are reflected.
  int64_t down = 0;
  int64_t across = 0;
  bool flipped = false;
};

Augmentation draw_augmentation(const LoaderOptions& options, int64_t epoch, int64_t sample) {
  constexpr int64_t kPadding = 4;
  if (!options.augment) return {};
  RandomStream crops(split_seed(split_seed(split_seed(options.seed, kCropStream), epoch), sample));
  RandomStream flips(split_seed(split_seed(split_seed(options.seed, kFlipStream), epoch), sample));
  return {crops.integer(2 * kPadding + 1) - kPadding, crops.integer(2 * kPadding + 1) - kPadding,
          options.flip == true && flips.integer(2) != 0};
}

/// Writes the augmented copy of one image of [channels, height, width].
void augment(const float* from, const Shape& shape, const Augmentation& augmentation, float* to) {
  const int64_t height = shape[1];
  const int64_t width = shape[2];
  const auto [down, across, flipped] = augmentation;
  const int64_t begin = std::clamp<int64_t>(-across, 0, width);
  const int64_t end = std::clamp<int64_t>(width - across, begin, width);
  for (int64_t channel = 0; channel < shape[0]; ++channel) {
    for (int64_t y = 0; y < height; ++y, to += width) {
      const float* row = from + (channel * height + reflected(y + down, height)) * width;
      for (int64_t x = 0; x < begin; ++x) to[x] = row[reflected(x + across, width)];
      if (begin < end) std::copy(row + begin + across, row + end + across, to + begin);
      for (int64_t x = end; x < width; ++x) to[x] = row[reflected(x + across, width)];
      if (flipped) std::reverse(to, to + width);
    }
  }
}

}  // namespace

Loader::Loader(DatasetPtr data, const LoaderOptions& options)
    : data_(std::move(data)),
      options_(options),
      image_shape_(detail::checked_shape(data_)),
      order_(data_->size()) {
  if (options.batch_size < 1) refuse("batch_size must be at least 1, not {}", options.batch_size);
  options_.batch_size = std::min(options.batch_size, data_->size());
  require_memory(2.0 * sizeof(float) * options_.batch_size * image_shape_.numel(), "a batch of this size");
  original_.resize(image_shape_.numel());
  if (options.augment && !options.flip) options_.flip = data_->allows_flips();
  if (is_gpu(options.device) && options.shuffle) cache_on_device_if_it_fits();
}

void Loader::cache_on_device_if_it_fits() {
  const auto available = static_cast<double>(available_memory(options_.device));
  if (static_cast<double>(sizeof(float) * original_.size()) * data_->size() > available / 4) return;
  Shape shape = image_shape_;
  shape.insert(0, data_->size());
  device_images_ = zeros(shape, DType::float32, options_.device);
  cached_labels_.resize(data_->size());
  for (int64_t i = 0; i < data_->size(); ++i) {
    cached_labels_[i] = detail::read_sample(*data_, i, original_);
    device_images_.copy_from(original_, i * std::ssize(original_));
  }
}

Batch Loader::batch_on_device(int64_t index) {
  std::vector<int64_t> rows;  // per sample: its index, the crop's offset and the flip
  labels_.clear();
  for (const int64_t sample : samples_of(index)) {
    const auto [down, across, flipped] = draw_augmentation(options_, epoch_, sample);
    rows.insert(rows.end(), {sample, down, across, flipped ? 1 : 0});
    labels_.push_back(cached_labels_[sample]);
  }
  const Tensor crops = Tensor::from(rows, {std::ssize(labels_), 4}).to(options_.device);
  return {tachy::detail::crop_and_flip(device_images_, crops), Tensor::from(labels_).to(options_.device)};
}

void Loader::set_flips(bool on) {
  prefetch_.reset();
  options_.flip = on;
}

int64_t Loader::batches_per_epoch() const { return (std::ssize(order_) - 1) / options_.batch_size + 1; }

int64_t Loader::batch_size(int64_t index) const {
  return std::min(options_.batch_size,
                  std::ssize(order_) - index % batches_per_epoch() * options_.batch_size);
}

Batch Loader::batch(int64_t index) {
  forbid_in_compile("a Loader would give the same batch each time; pass the batch as arguments");
  if (index < 0) refuse("Loader::batch: the index must be at least 0, not {}", index);
  if (device_images_.defined()) return batch_on_device(index);
  if (prefetched_index_ != index) prefetch_.reset();
  prefetch_ ? std::exchange(prefetch_, nullptr)->wait() : prepare(index);

  Shape shape = image_shape_;
  shape.insert(0, std::ssize(labels_));
  Batch batch{Tensor::from(pixels_, shape).to(options_.device), Tensor::from(labels_).to(options_.device)};
  prefetched_index_ = index + 1;
  prefetch_ = std::make_shared<tachy::detail::BackgroundTask>([this] { prepare(prefetched_index_); });
  return batch;
}

std::span<const int64_t> Loader::samples_of(int64_t index) {
  if (const int64_t epoch = index / batches_per_epoch(); std::exchange(epoch_, epoch) != epoch) {
    std::iota(order_.begin(), order_.end(), 0);
    RandomStream random(split_seed(split_seed(options_.seed, kOrderStream), epoch));
    for (int64_t i = std::ssize(order_) - 1; options_.shuffle && i > 0; --i)
      std::swap(order_[i], order_[random.integer(i + 1)]);
  }
  const int64_t first = index % batches_per_epoch() * options_.batch_size;
  const std::span<const int64_t> all = std::span(order_).subspan(first, batch_size(index));
  const tachy::detail::Rows own = tachy::detail::shard_of(std::ssize(all));
  return options_.sharded ? all.subspan(own.first, own.count) : all;
}

void Loader::prepare(int64_t index) {
  const std::span<const int64_t> samples = samples_of(index);
  const size_t size = original_.size();
  labels_.resize(samples.size());
  pixels_.resize(samples.size() * size);
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::span<float> image(&pixels_[i * size], size);
    labels_[i] = detail::read_sample(*data_, samples[i], options_.augment ? original_ : image);
    if (options_.augment)
      augment(original_.data(), image_shape_, draw_augmentation(options_, epoch_, samples[i]), image.data());
  }
}

}  // namespace tachy::vision
