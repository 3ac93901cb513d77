#include <numeric>

#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/random_stream.h>
#include <tachy/vision/detail/reading.h>
#include <tachy/vision/detail/streams.h>
#include <tachy/vision/loader.h>

namespace tachy::vision {
namespace {

using detail::seed_for;
using detail::Stream;
using tachy::detail::refuse;

constexpr int64_t kPadding = 4;

/// Where a position beyond an edge is mirrored to. The edge itself is not repeated.
int64_t reflected(int64_t position, int64_t size) {
  if (size == 1) return 0;
  while (position < 0 || position >= size) position = position < 0 ? -position : 2 * (size - 1) - position;
  return position;
}

void crop_and_flip(const float* from, const Shape& shape, RandomStream crop, RandomStream flip, float* to) {
  const int64_t height = shape[1];
  const int64_t width = shape[2];
  const int64_t down = crop.integer(2 * kPadding + 1) - kPadding;
  const int64_t across = crop.integer(2 * kPadding + 1) - kPadding;
  const bool flipped = flip.integer(2) == 1;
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
}

int64_t Loader::batches_per_epoch() const { return (std::ssize(order_) - 1) / options_.batch_size + 1; }

Batch Loader::batch(int64_t index) {
  forbid_in_compile("a Loader would give the same batch each time; pass the batch as arguments");
  if (index < 0) refuse("Loader::batch: the index must be at least 0, not {}", index);
  std::future<void> earlier = std::move(prefetch_);
  if (earlier.valid()) earlier.wait();
  earlier.valid() && coming_ == index ? earlier.get() : prepare(index);

  Shape shape = image_shape_;
  shape.insert(0, std::ssize(labels_));
  Batch batch{Tensor::from(pixels_, shape).to(options_.device), Tensor::from(labels_).to(options_.device)};
  coming_ = index + 1;
  prefetch_ = std::async(std::launch::async, [this] { prepare(coming_); });
  return batch;
}

void Loader::start_epoch(int64_t epoch) {
  std::iota(order_.begin(), order_.end(), 0);
  RandomStream random(split_seed(seed_for(Stream::order, options_.seed), epoch));
  for (int64_t i = std::ssize(order_) - 1; options_.shuffle && i > 0; --i)
    std::swap(order_[i], order_[random.integer(i + 1)]);
  epoch_ = epoch;
}

void Loader::prepare(int64_t index) {
  if (const int64_t epoch = index / batches_per_epoch(); epoch != epoch_) start_epoch(epoch);
  const int64_t first = index % batches_per_epoch() * options_.batch_size;
  const size_t size = original_.size();
  labels_.resize(std::min(options_.batch_size, std::ssize(order_) - first));
  pixels_.resize(labels_.size() * size);
  const uint64_t crops = split_seed(seed_for(Stream::crops, options_.seed), epoch_);
  const uint64_t flips = split_seed(seed_for(Stream::flips, options_.seed), epoch_);
  for (size_t i = 0; i < labels_.size(); ++i) {
    const int64_t sample = order_[first + i];
    const std::span<float> image(&pixels_[i * size], size);
    labels_[i] = detail::read_sample(*data_, sample, options_.augment ? original_ : image);
    if (!options_.augment) continue;
    crop_and_flip(original_.data(), image_shape_, RandomStream(split_seed(crops, sample)),
                  RandomStream(split_seed(flips, sample)), image.data());
  }
}

}  // namespace tachy::vision
