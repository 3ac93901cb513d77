// Pooling and depthwise convolutions, which share their tiles. float64 takes other kernels, and is the
// reference.

#include <limits>

#include <tachy/core/cpu.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/random_stream.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

using Tensors = std::vector<Tensor>;

Tensor stored_channels_last(const Tensor& x) {
  return permute(clone(permute(x, {0, 2, 3, 1})), {0, 3, 1, 2});
}

/// Checks the result and the gradients against float64, and that layouts and threads change no bit of them.
template <class Op>
void check_windows(const Tensors& inputs, double tolerance, const Op& op) {
  INFO(to_string(inputs[0].shape()));
  const Tensor incoming = round(4 * Rng(0).normal(op(inputs).shape()));
  const auto solve = [&](const Tensors& x, const Tensor& g) {
    const Tensor y = op(x);
    Tensors results = vjp({y}, {g}, x);
    results.push_back(y);
    return results;
  };
  Tensors wide;
  for (const Tensor& x : inputs) wide.push_back(x.to(DType::float64));
  const Tensors expected = solve(wide, incoming.to(DType::float64));
  Tensors nhwc = inputs;
  nhwc[0] = stored_channels_last(inputs[0]);
  const Tensor nhwc_incoming = stored_channels_last(incoming);
  on_each_instruction_set([&] {
    set_num_threads(1);
    const Tensors found = solve(inputs, incoming);
    for (size_t i = 0; i < found.size(); ++i) {
      if (tolerance == 0) CHECK(identical(found[i], expected[i].to(DType::float32)));
      if (tolerance > 0)
        CHECK((max(abs(found[i] - expected[i])) <= tolerance * max(abs(expected[i]))).item<bool>());
    }
    set_num_threads(3);
    CHECK(identical(solve(nhwc, nhwc_incoming), found));
  });
  set_num_threads(0);
}

void check_pooling(const Shape& shape, Size2 window, const PoolOptions& options) {
  const Tensor x = Rng(shape.numel()).normal(shape);
  check_windows({x}, 1e-6, [&](const Tensors& in) { return avg_pool2d(in[0], window, options); });
  // Ties, NaNs, and windows of nothing but minus infinity.
  const Tensor awkward = where(x < 0, -std::numeric_limits<double>::infinity(),
                               where(x > 2, std::numeric_limits<double>::quiet_NaN(), round(x)));
  check_windows({awkward}, 0, [&](const Tensors& in) { return max_pool2d(in[0], window, options); });
}

void check_small_groups(const Shape& x, const Shape& weight, const ConvOptions& options) {
  const Rng rng(x.numel());
  check_windows({rng.normal(x), rng.normal(weight)}, 3e-6,
                [&](const Tensors& in) { return conv2d(in[0], in[1], options); });
}

TEST_CASE("pooling agrees with float64 for any window, stride and padding, in both layouts") {
  RandomStream random(0);
  const auto up_to = [&](int64_t most) { return 1 + random.integer(most); };
  for (int trial = 0; trial < 24; ++trial) {
    const Size2 window{up_to(4), up_to(4)};
    check_pooling(
        {up_to(2), up_to(20), window.height + up_to(8) - 1, window.width + up_to(8) - 1}, window,
        {Size2(up_to(3), up_to(3)), {up_to(window.height / 2 + 1) - 1, up_to(window.width / 2 + 1) - 1}});
  }
  check_pooling({1, 17, 45, 41}, 3, {2, 1});
  check_pooling({1, 2, 3, 1500}, 2, {});
  for (const int64_t width : {2, 6, 22, 38}) check_pooling({2, 3, 4, width}, 2, {});
  check_pooling({1, 2, 20, 20}, 20, {});
}

TEST_CASE("an average of equal values is that value, however large") {
  for (const double value : {1.0, 0x1p127}) {
    const Tensor x = full({1, 1, 3, 3}, value, DType::float32);
    CHECK(avg_pool2d(x, 3).item<double>() == value);
  }
}

TEST_CASE("depthwise convolutions and small groups agree with float64, in both layouts") {
  RandomStream random(1);
  const auto up_to = [&](int64_t most) { return 1 + random.integer(most); };
  for (int trial = 0; trial < 24; ++trial) {
    const ConvOptions o{{up_to(3), up_to(3)},
                        {up_to(5) - 1, up_to(5) - 1},
                        {up_to(2), up_to(2)},
                        1 + up_to(trial % 2 == 0 ? 20 : 5)};
    const int64_t most = trial % 2 == 0 ? 1 : 8;
    const Shape weight{o.groups * up_to(most), up_to(most), up_to(4), up_to(4)};
    check_small_groups({up_to(2), o.groups * weight[1], o.dilation.height * (weight[2] - 1) + up_to(7),
                        o.dilation.width * (weight[3] - 1) + up_to(7)},
                       weight, o);
  }
  check_small_groups({2, 9, 45, 41}, {9, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 9});
  check_small_groups({1, 3, 1, 1500}, {3, 1, 1, 5}, {.groups = 3});
  check_small_groups({1, 3, 5, 6}, {60, 1, 3, 2}, {.groups = 3});
  check_small_groups({2, 300, 3, 3}, {300, 1, 3, 3}, {.padding = 1, .groups = 300});
}

}  // namespace
}  // namespace tachy::testing
