#include <array>
#include <numeric>

#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/image_attrs.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>
#include <tachy/core/random_stream.h>
#include <tachy/vision/data/reading.h>
#include <tachy/vision/data/streams.h>
#include <tachy/vision/loader.h>

namespace tachy::vision {
namespace {

using detail::seed_for;
using detail::Stream;
using tachy::detail::reflected;
using tachy::detail::refuse;

constexpr int64_t kPadding = 4;

/// A sample's index, its crop's rows down and columns across, and 1 if it is flipped.
using SamplePlan = std::array<int64_t, 4>;

SamplePlan plan_for(int64_t sample, int64_t epoch, const LoaderOptions& options) {
  if (!options.augment) return {sample, 0, 0, 0};
  RandomStream crop(split_seed(split_seed(seed_for(Stream::crops, options.seed), epoch), sample));
  RandomStream flip(split_seed(split_seed(seed_for(Stream::flips, options.seed), epoch), sample));
  return {sample, crop.integer(2 * kPadding + 1) - kPadding, crop.integer(2 * kPadding + 1) - kPadding,
          options.flip == true ? flip.integer(2) : 0};
}

void crop_and_flip(const float* from, const Shape& shape, const SamplePlan& plan, float* to) {
  const int64_t height = shape[1];
  const int64_t width = shape[2];
  const auto [sample, down, across, flipped] = plan;
  const int64_t begin = std::clamp<int64_t>(-across, 0, width);
  const int64_t end = std::clamp<int64_t>(width - across, begin, width);
  for (int64_t channel = 0; channel < shape[0]; ++channel) {
    for (int64_t y = 0; y < height; ++y, to += width) {
      const float* row = from + (channel * height + reflected(y + down, height)) * width;
      for (int64_t x = 0; x < begin; ++x) to[x] = row[reflected(x + across, width)];
      if (begin < end) std::copy(row + begin + across, row + end + across, to + begin);
      for (int64_t x = end; x < width; ++x) to[x] = row[reflected(x + across, width)];
      if (flipped != 0) std::reverse(to, to + width);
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
  if (tachy::detail::is_gpu(options.device) && options.shuffle) keep_on_device_if_it_fits();
}

// The rest of the memory is for the network.
void Loader::keep_on_device_if_it_fits() {
  const auto available = static_cast<double>(tachy::detail::backend_for(options_.device).available_bytes());
  if (static_cast<double>(sizeof(float) * original_.size()) * data_->size() > available / 4) return;
  Shape shape = image_shape_;
  shape.insert(0, data_->size());
  kept_images_ = zeros(shape, DType::float32, options_.device);
  kept_labels_.resize(data_->size());
  for (int64_t i = 0; i < data_->size(); ++i) {
    kept_labels_[i] = detail::read_sample(*data_, i, original_);
    kept_images_.copy_from(original_, i * std::ssize(original_));
  }
}

Batch Loader::batch_on_device(int64_t index) {
  std::vector<int64_t> plans;
  labels_.clear();
  for (const int64_t sample : samples_of(index)) {
    const SamplePlan plan = plan_for(sample, epoch_, options_);
    plans.insert(plans.end(), plan.begin(), plan.end());
    labels_.push_back(kept_labels_[sample]);
  }
  const Tensor plan = Tensor::from(plans, {std::ssize(labels_), 4}).to(options_.device);
  return {tachy::detail::crop_and_flip(kept_images_, plan), Tensor::from(labels_).to(options_.device)};
}

void Loader::set_flips(bool on) {
  if (prefetch_.valid()) prefetch_.wait();
  prefetch_ = {};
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
  if (kept_images_.defined()) return batch_on_device(index);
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

std::span<const int64_t> Loader::samples_of(int64_t index) {
  if (const int64_t epoch = index / batches_per_epoch(); epoch != epoch_) start_epoch(epoch);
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
      crop_and_flip(original_.data(), image_shape_, plan_for(samples[i], epoch_, options_), image.data());
  }
}

}  // namespace tachy::vision
