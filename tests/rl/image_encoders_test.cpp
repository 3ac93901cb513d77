// The built-in conv nets, against plain loops in double precision over the same weights.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include <tachy/rl/policies/image_encoders.h>

#include "support/tensors.h"

namespace image_encoders_test {

using namespace tachy;
using namespace tachy::rl;
using tachy::testing::check_close;
using tachy::testing::identical;

/// One image as [channels, height, width].
struct Planes {
  int64_t channels;
  int64_t height;
  int64_t width;
  std::vector<double> values = std::vector<double>(channels * height * width);

  double& at(int64_t c, int64_t y, int64_t x) { return values[(c * height + y) * width + x]; }
  bool has(int64_t y, int64_t x) const { return y >= 0 && y < height && x >= 0 && x < width; }

  template <class Visit>
  void each(Visit visit) {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      visit(values[i], i / (height * width), i / width % height, i % width);
  }
};

Planes rectified(Planes image) {
  for (double& value : image.values) value = std::max(value, 0.0);
  return image;
}

Planes pooled(Planes image) {
  Planes out{image.channels, (image.height + 1) / 2, (image.width + 1) / 2};
  out.each([&](double& value, int64_t c, int64_t y, int64_t x) {
    value = -HUGE_VAL;
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t row = 2 * y - 1 + tap / 3;
      const int64_t column = 2 * x - 1 + tap % 3;
      if (image.has(row, column)) value = std::max(value, image.at(c, row, column));
    }
  });
  return out;
}

/// The layers of the conv net whose weights are under `prefix`.
struct NaiveNet {
  NamedTensors weights;
  std::string prefix = "0.";

  std::vector<double> read(const std::string& name) const {
    return weights.at(prefix + name).to(DType::float64).to_vector<double>();
  }

  /// Layer norm over the whole image, with a scale and a shift for each channel, if the net has that layer.
  Planes normed(Planes image, const std::string& name) const {
    if (!weights.contains(prefix + name + ".weight")) return image;
    const std::vector<double> scale = read(name + ".weight");
    const std::vector<double> shift = read(name + ".bias");
    const auto count = static_cast<double>(image.values.size());
    const double centre = std::accumulate(image.values.begin(), image.values.end(), 0.0) / count;
    double variance = 0;
    for (const double value : image.values) variance += (value - centre) * (value - centre) / count;
    image.each([&](double& value, int64_t c, int64_t, int64_t) {
      value = (value - centre) / std::sqrt(variance + 1e-5) * scale[c] + shift[c];
    });
    return image;
  }

  Planes conv(Planes in, int number, int64_t channels, int64_t side, int64_t stride, int64_t padding) const {
    const std::string name = fmt::format("convs.{}", number);
    REQUIRE(weights.at(prefix + name + ".weight").shape() == Shape{channels, in.channels, side, side});
    const std::vector<double> weight = read(name + ".weight");
    const std::vector<double> bias = read(name + ".bias");
    const auto size = [&](int64_t input) { return (input + 2 * padding - side) / stride + 1; };
    Planes out{channels, size(in.height), size(in.width)};
    const int64_t taps = in.channels * side * side;
    out.each([&](double& value, int64_t c, int64_t y, int64_t x) {
      value = bias[c];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t row = y * stride - padding + tap / side % side;
        const int64_t column = x * stride - padding + tap % side;
        if (in.has(row, column)) value += weight[c * taps + tap] * in.at(tap / (side * side), row, column);
      }
    });
    return normed(out, fmt::format("norms.{}", number));
  }

  std::vector<double> features(const Planes& image) const {
    const std::vector<double> weight = read("linear.weight");
    Planes out{weights.at(prefix + "linear.bias").numel(), 1, 1, read("linear.bias")};
    REQUIRE(weight.size() == out.values.size() * image.values.size());
    for (size_t i = 0; i < weight.size(); ++i)
      out.values[i / image.values.size()] += weight[i] * image.values[i % image.values.size()];
    return rectified(normed(out, "norm")).values;
  }

  std::vector<double> nature(const Planes& image) const {
    const Planes second = rectified(conv(rectified(conv(image, 0, 32, 8, 4, 0)), 1, 64, 4, 2, 0));
    return features(rectified(conv(second, 2, 64, 3, 1, 0)));
  }

  std::vector<double> small(const Planes& image) const {
    return features(rectified(conv(rectified(conv(image, 0, 16, 3, 1, 1)), 1, 32, 3, 2, 1)));
  }

  std::vector<double> impala(Planes x) const {
    int number = 0;
    for (const int64_t channels : {16, 32, 32}) {
      const auto next = [&](const Planes& in) { return conv(in, number++, channels, 3, 1, 1); };
      x = pooled(next(x));
      for (int block = 0; block < 2; ++block) {
        Planes branch = next(rectified(next(rectified(x))));
        x.each([&](double& value, int64_t c, int64_t y, int64_t at) { value += branch.at(c, y, at); });
      }
    }
    return features(rectified(x));
  }
};

/// An encoder with random biases and norms, which begin as zeros and ones.
Encoder encoder_of(const Space& space, BackboneOptions options) {
  const Rng rng(1);
  options.init = nn::Init::he;
  Encoder encoder = rl::detail::image_encoder(space, options, rng).value();
  for (const Tensor& parameter : encoder.module().parameters()) {
    if (parameter.rank() == 1) parameter.assign(parameter + 0.2 * rng.normal(parameter.shape()));
  }
  return encoder;
}

Tensor encoded(const Encoder& encoder, const Space& space, const Tensor& values) {
  return encoder(space, preprocess(space, reshape(values, {values.numel() / space.size(), space.size()})));
}

Tensor random_bytes(const Shape& shape, int64_t high = 255) {
  return Rng(2).integers(shape, high + 1).to(DType::uint8);
}

Planes scaled(const Tensor& image, double high = 255) {
  Planes planes{image.size(0), image.size(1), image.size(2), image.to(DType::float64).to_vector<double>()};
  for (double& value : planes.values) value /= high;
  return planes;
}

void check_features(const Tensor& actual, const std::vector<double>& expected) {
  REQUIRE(std::ranges::max(expected) > 0.1);
  check_close(actual, expected, 2e-5);
}

TEST_CASE("the Nature CNN, with channels first and last, from bytes and from floats, eager and compiled") {
  const Tensor images = random_bytes({2, 2, 36, 45});
  const Space first = Space::bytes({2, 36, 45});
  const Space last = Space::bytes({36, 45, 2});
  const Encoder encoder = encoder_of(first, {.encoder = "auto", .features_dim = 8});
  const std::vector<double> expected = NaiveNet{encoder.module().state()}.nature(scaled(images[1]));
  check_features(encoded(encoder, first, images)[1], expected);
  check_features(encoded(encoder, first, images.to(DType::float32))[1], expected);

  const Encoder named = encoder_of(last, {.encoder = "nature-cnn", .features_dim = 8});
  REQUIRE(identical(named.module().state(), encoder.module().state()));
  const Tensor interleaved = permute(images, {0, 2, 3, 1});
  check_features(encoded(named, last, interleaved)[1], expected);
  const Compiled<Tensor(Tensor)> compiled([&](const Tensor& x) { return encoded(named, last, x); });
  check_features(compiled(interleaved)[1], expected);
}

TEST_CASE("the Nature CNN has the published sizes on Atari's frames") {
  const NamedTensors weights = encoder_of(Space::bytes({4, 84, 84}), {.encoder = "auto"}).module().state();
  CHECK(weights.at("0.linear.weight").shape() == Shape{512, 64 * 7 * 7});
  int64_t count = 0;
  for (const auto& [name, weight] : weights) count += weight.numel();
  CHECK(count == 1'684'128);
}

TEST_CASE("the conv net of IMPALA, and the one for small images, with and without layer norm") {
  const Tensor image = random_bytes({3, 9, 6});
  const Space space = Space::bytes({3, 9, 6});
  for (const bool layer_norm : {false, true}) {
    const Encoder impala = encoder_of(space, {.encoder = "impala", .layer_norm = layer_norm});
    CHECK(impala.module().state().contains("0.norms.14.weight") == layer_norm);
    CHECK(encoded(impala, space, image).shape() == Shape{1, 256});
    check_features(encoded(impala, space, image), NaiveNet{impala.module().state()}.impala(scaled(image)));
    const Encoder small = encoder_of(space, {.encoder = "auto", .features_dim = 8, .layer_norm = layer_norm});
    check_features(encoded(small, space, image), NaiveNet{small.module().state()}.small(scaled(image)));
  }
}

TEST_CASE("a stack of colour frames has the channels of each frame in turn") {
  const Tensor planes = random_bytes({6, 5, 4});
  const Space space = Space::bytes({2, 5, 4, 3});
  const Encoder encoder = encoder_of(space, {.encoder = "auto", .features_dim = 8});
  check_features(encoded(encoder, space, permute(reshape(planes, {2, 3, 5, 4}), {0, 2, 3, 1})),
                 NaiveNet{encoder.module().state()}.small(scaled(planes)));
}

TEST_CASE("bytes are scaled by their upper bound, and a named conv net takes floats as they are") {
  const Tensor image = random_bytes({1, 5, 4}, 3);
  const Space bytes = Space::bytes({1, 5, 4}, 3);
  const Encoder small = encoder_of(bytes, {.encoder = "auto", .features_dim = 8});
  check_features(encoded(small, bytes, image), NaiveNet{small.module().state()}.small(scaled(image, 3)));
  const Space floats = Space::box(std::vector(20, 0.0F), std::vector(20, 3.0F), {5, 4});
  const Encoder impala = encoder_of(floats, {.encoder = "impala", .features_dim = 8});
  check_features(encoded(impala, floats, image), NaiveNet{impala.module().state()}.impala(scaled(image, 1)));
}

TEST_CASE("in a Dict, each image has a conv net of its own, and the other leaves pass through") {
  const Space space = Space::dict({{"a", Space::bytes({1, 4, 4})},
                                   {"b", Space::box({-9, -9}, {9, 9})},
                                   {"c", Space::bytes({5, 4, 2})},
                                   {"d", Space::discrete(3)}});
  const Tensor a = random_bytes({1, 4, 4}).to(DType::float32);
  const Tensor c = random_bytes({2, 5, 4}).to(DType::float32);
  const Tensor row = concatenate(
      {flatten(a), Tensor::from(std::vector{-7.0F, 0.5F}), flatten(permute(c, {1, 2, 0})), full({1}, 2)});
  const Encoder encoder = encoder_of(space, {.encoder = "auto"});
  std::vector<double> expected = NaiveNet{encoder.module().state()}.small(scaled(a));
  CHECK(expected.size() == 256);
  expected.insert(expected.end(), {-7, 0.5});
  std::ranges::copy(NaiveNet{encoder.module().state(), "2."}.small(scaled(c)), std::back_inserter(expected));
  expected.insert(expected.end(), {0, 0, 1});
  check_features(encoded(encoder, space, row), expected);
}

TEST_CASE("only an image gets a conv net, and one that does not fit is refused") {
  const auto make = [](const Space& space, const BackboneOptions& options) {
    return rl::detail::image_encoder(space, options, Rng(0));
  };
  const Space floats = Space::box(std::vector(8, 0.0F), std::vector(8, 1.0F), {2, 2, 2});
  CHECK(!make(floats, {.encoder = "auto"}));
  CHECK(!make(Space::bytes({128}), {.encoder = "auto"}));
  CHECK(!make(Space::bytes({4, 128}), {.encoder = "auto"}));
  CHECK(!make(Space::bytes({3, 40, 40}), {.encoder = "mlp"}));
  CHECK_ERROR(make(Space::bytes({3, 35, 84}), {.encoder = "nature-cnn"}), "36x36, and these are 35x84");
  CHECK_ERROR(make(Space::bytes({128}), {.encoder = "impala"}), "impala needs an image");
  CHECK_ERROR(make(floats, {.encoder = "auto", .features_dim = 8}), "features_dim is for a conv net");
  CHECK_ERROR(make(Space::bytes({1, 4, 4}), {.encoder = "auto", .features_dim = int64_t{1} << 40}),
              "features_dim");
}

}  // namespace image_encoders_test
