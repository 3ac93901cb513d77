#include <cmath>

#include <tachy/nn/conv_layers.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("Conv1d slides its kernel along the length, and adds its bias") {
  const nn::Conv1d conv(1, 2, 2, Rng(0), {.stride = 2, .padding = 1});
  conv.load_state({{"weight", Tensor::from({1, 10, -1, 0}, {2, 1, 2})}, {"bias", Tensor::from({0, 100})}});
  check_close(conv(Tensor::from({1, 2, 3}, {1, 1, 3})), Tensor::from({10, 32, 100, 98}, {1, 2, 2}));
  CHECK(conv(ones({0, 1, 3})).shape() == Shape(0, 2, 2));
  CHECK_ERROR(conv(ones({1, 2, 3})), "conv1d: channels differ: input [1, 2, 3] and weight [2, 1, 2]");
  CHECK_ERROR(conv(ones({1, 3})), "conv1d: both need three axes");
  CHECK_ERROR(conv1d(ones({1, 1, 3}), conv.weight(), {.stride = {1, 2}}), "each option is one number");
  CHECK_ERROR(nn::Conv1d(3, 4, 1, Rng(0), {.groups = 2}), "Conv1d: sizes must be at least 1");
}

TEST_CASE("ConvTranspose2d is the adjoint of conv2d, plus its bias") {
  const Rng rng(0);
  // With one group, the sizes select Winograd's algorithm.
  for (const int64_t groups : {1, 2}) {
    const nn::ConvTranspose2d layer(32, 48, 3, rng,
                                    {.stride = 2, .padding = 1, .output_padding = 1, .groups = groups});
    CHECK(layer.weight().shape() == Shape(32, 48 / groups, 3, 3));
    CHECK(max(abs(layer.bias())).item<double>() < 1 / std::sqrt(48.0 / groups * 9));
    const Tensor x = rng.normal({4, 32, 8, 8});
    const Tensor probe = rng.normal({4, 48, 16, 16}, DType::float64);
    const Tensor y = compile([&](const Tensor& images) { return layer(images); })(x);
    CHECK(identical(y, layer(x)));
    const Tensor back = conv2d(probe, layer.weight(), {.stride = 2, .padding = 1, .groups = groups});
    check_close(sum(probe * (y - reshape(layer.bias(), {-1, 1, 1}))), sum(back * x), 1e-3);
  }
}

TEST_CASE("conv_transpose2d takes an empty batch, and names what does not fit") {
  const Tensor weight = ones({2, 3, 2, 2});
  const Tensor nothing = conv_transpose2d(ones({0, 2, 4, 4}), weight);
  CHECK(nothing.shape() == Shape(0, 3, 5, 5));
  CHECK(identical(grad(sum(nothing), weight), zeros_like(weight)));
  const Tensor x = ones({1, 2, 1, 1});
  CHECK_ERROR(conv_transpose2d(ones({1, 3, 1, 1}), weight),
              "conv_transpose2d: channels differ: input [1, 3, 1, 1] and weight [2, 3, 2, 2]");
  CHECK_ERROR(conv_transpose2d(x, weight, {.groups = 3}), "the channels do not make 3 groups");
  CHECK_ERROR(conv_transpose2d(x, weight, {.padding = 1}), "the input or the output has no pixels");
  CHECK_ERROR(conv_transpose2d(x, weight, {.stride = 2}, 2), "output_padding must be");
}

}  // namespace
}  // namespace tachy::testing
