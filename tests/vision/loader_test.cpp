#include <set>

#include <tachy/core/cpu.h>
#include <tachy/vision/loader.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

using vision::Loader;
using Pixels = std::vector<float>;

/// `count` copies of one image whose pixels all differ, each labelled with its index.
vision::DatasetPtr copies(int64_t count, const Shape& shape) {
  const Tensor image = reshape(arange(shape.numel(), DType::float32), shape);
  return vision::tensor_dataset(broadcast_to(image, {count, shape[0], shape[1], shape[2]}), arange(count));
}

/// The images of an epoch, indexed by label.
std::vector<Pixels> epoch_of(Loader& loader, int64_t epoch, int64_t count) {
  std::vector<Pixels> images(count);
  for (int64_t i = 0; i < loader.batches_per_epoch(); ++i) {
    const vision::Batch batch = loader.batch(epoch * loader.batches_per_epoch() + i);
    for (int64_t row = 0; row < batch.labels.numel(); ++row)
      images[batch.labels[row].item<int64_t>()] = batch.images[row].to_vector<float>();
  }
  return images;
}

TEST_CASE("each epoch holds each sample once, in a new order") {
  Loader loader(copies(23, {1, 2, 2}), {.batch_size = 5});
  REQUIRE(loader.batches_per_epoch() == 5);
  std::set<std::vector<int64_t>> orders;
  for (int64_t epoch = 0; epoch < 3; ++epoch) {
    std::vector<Tensor> labels(5);
    for (int64_t i = 0; i < 5; ++i) labels[i] = loader.batch(5 * epoch + i).labels;
    CHECK(labels.back().numel() == 3);
    std::vector<int64_t> order = concatenate(labels).to_vector<int64_t>();
    orders.insert(order);
    std::ranges::sort(order);
    CHECK(order == arange(23).to_vector<int64_t>());
  }
  CHECK(orders.size() == 3);
  const Tensor earlier = loader.batch(7).images;
  CHECK(identical(Loader(copies(23, {1, 2, 2}), {.batch_size = 5}).batch(7).images, earlier));
}

TEST_CASE("crops vary by sample, epoch and seed, and not by threads, batch size or order") {
  const auto data = copies(64, {1, 12, 12});
  Loader loader(data, {.batch_size = 64, .flip = true});
  const std::vector<Pixels> first = epoch_of(loader, 0, 64);
  const std::vector<Pixels> second = epoch_of(loader, 1, 64);
  Loader reseeded(data, {.seed = 1, .flip = true});
  const std::vector<Pixels> other = epoch_of(reseeded, 0, 64);
  CHECK(std::set(first.begin(), first.end()).size() > 40);  // of 162 possible; 53 are expected
  int repeats = 0;
  for (size_t i = 0; i < first.size(); ++i)
    repeats +=
        (first[i] == second[i] ? 1 : 0) + (second[i] == other[i] ? 1 : 0) + (first[i] == other[i] ? 1 : 0);
  CHECK(repeats < 8);
  for (const int threads : {1, 2, 4}) {
    set_num_threads(threads);
    Loader again(data, {.batch_size = 3 * threads, .shuffle = threads == 2, .flip = true});
    CHECK(epoch_of(again, 1, 64) == second);
  }
  set_num_threads(0);
}

TEST_CASE("the augmented images are exactly the crops of the reflected image and their mirror images") {
  // The indices that NumPy's pad(mode="reflect") gives.
  const std::vector<std::vector<int>> padded{{4, 3, 2, 1, 0, 1, 2, 3, 4, 5, 4, 3, 2, 1},
                                             {0, 1, 2, 1, 0, 1, 2, 1, 0, 1, 2}};
  for (const int tall : {0, 1}) {
    const std::vector<int>& rows = padded[tall];
    const std::vector<int>& columns = padded[1 - tall];
    const auto height = std::ssize(rows) - 8, width = std::ssize(columns) - 8;
    std::set<Pixels> expected;
    for (int corner = 0; corner < 2 * 81; ++corner) {
      Pixels image(2 * height * width);
      for (int64_t i = 0; i < std::ssize(image); ++i) {
        const int64_t x = corner < 81 ? i % width : width - 1 - i % width;
        const int64_t row = i / (height * width) * height + rows[corner % 9 + i / width % height];
        const int column = columns[corner / 9 % 9 + x];
        image[i] = row * width + column;
      }
      expected.insert(image);
    }
    Loader loader(copies(2000, {2, height, width}), {.batch_size = 2000, .flip = true});
    const std::vector<Pixels> found = epoch_of(loader, 0, 2000);
    CHECK(std::set(found.begin(), found.end()) == expected);
  }
}

TEST_CASE("greyscale images are not flipped by default") {
  const Tensor ramps = broadcast_to(arange(12, DType::float32), {40, 3, 1, 12});
  for (const int64_t channels : {1, 3}) {
    Loader loader(vision::tensor_dataset(slice(ramps, 1, 0, channels), arange(40)));
    const Tensor images = loader.batch(0).images;
    CHECK(all(slice(images, 3, 5, 6) < slice(images, 3, 6, 7)).item<bool>());
  }
}

struct Faulty final : vision::Dataset {
  int64_t size() const override { return 4; }
  Shape image_shape() const override { return {1, 1, 1}; }
  int64_t classes() const override { return 2; }
  int64_t read(int64_t index, std::span<float> image) const override {
    if (index == 3) throw Error("the disk is gone");
    image[0] = 0;
    return index;
  }
};

TEST_CASE("an exception from a user's data set is thrown by the batch that it belongs to") {
  Loader loader(std::make_shared<Faulty>(), {.batch_size = 1, .shuffle = false});
  CHECK(loader.batch(1).labels.item<int>() == 1);
  CHECK_ERROR(loader.batch(2), "sample 2 has the label 2");
  CHECK_ERROR(loader.batch(3), "the disk is gone");
  CHECK(loader.batch(4).labels.item<int>() == 0);
  CHECK_ERROR(Loader(nullptr), "null");
  CHECK_ERROR(Loader(copies(1, {1, 1, 1}), {.batch_size = 0}), "at least 1");
}

}  // namespace
}  // namespace tachy::testing
