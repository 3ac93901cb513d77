// Reductions and norms at sizes that need several stages, chunks and threads.

#include <tachy/core/cpu.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/ops/schema.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

using Outputs = std::vector<Tensor>;

Tensor stored_channels_last(const Tensor& x) {
  return detach(permute(clone(permute(x, {0, 2, 3, 1})), {0, 3, 1, 2}));
}

Outputs on_thread_count(int threads, const std::function<Outputs()>& function) {
  const int before = num_threads();
  set_num_threads(threads);
  Outputs outputs = function();
  set_num_threads(before);
  return outputs;
}

void check_each_close(const Outputs& actual, const Outputs& expected, double tolerance) {
  for (size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    const Tensor scale = max(abs(expected[i]));
    CHECK((max(abs(actual[i] - expected[i])) <= tolerance * scale).item<bool>());
  }
}

/// The sums, means, norms and maxima of `x` for the shape `kept`, by one loop over its elements.
Outputs reduce_by_loop(const Tensor& x, const Shape& kept) {
  const std::vector<int64_t> places =
      broadcast_to(reshape(arange(kept.numel()), kept), x.shape()).to_vector<int64_t>();
  const std::vector<double> values = x.to_vector<double>();
  std::vector<double> sums(kept.numel());
  std::vector<double> squares(kept.numel());
  std::vector<double> maxima(kept.numel(), -1e30);
  for (size_t i = 0; i < values.size(); ++i) {
    sums[places[i]] += values[i];
    squares[places[i]] += values[i] * values[i];
    maxima[places[i]] = std::max(maxima[places[i]], values[i]);
  }
  const Tensor total = Tensor::from(sums, kept);
  return {total, total / (x.numel() / kept.numel()), sqrt(Tensor::from(squares, kept)),
          Tensor::from(maxima, kept)};
}

TEST_CASE("reductions agree with a loop, with the same bits in both layouts and on any threads") {
  const std::vector<std::pair<Shape, Shape>> cases{
      {{3, 5, 67, 71}, {0, 2, 3}}, {{2, 270, 9, 8}, {2, 3}}, {{2, 37, 9, 11}, {1}},
      {{300, 5, 3, 9}, {0}},       {{5000, 3, 1, 1}, {0}},   {{2, 3, 99, 101}, {0, 1, 2, 3}},
      {{3, 7, 5, 9}, {1, 3}},      {{5, 2, 30, 70}, {0, 2}}, {{9, 5000, 1, 1}, {0}},
      {{4, 3, 1, 5}, {2}}};
  for (const auto& each : cases) {
    const Shape axes = each.second;
    CAPTURE(each.first);
    const Tensor x = Rng(0).normal(each.first) + 0.5;
    const Tensor moved = stored_channels_last(x);
    const Tensor cut = slice(concatenate({x, x}, 3), 3, 0, x.size(3));
    const auto reduce = [&](const Tensor& y) {
      return Outputs{sum(y, axes, true), mean(y, axes, true), norm(y, axes, true), max(y, axes, true)};
    };
    const Outputs expected = reduce_by_loop(x, sum(x, axes, true).shape());
    check_each_close(reduce(x.to(DType::float64)), expected, 1e-12);
    on_each_instruction_set([&] {
      const Outputs found = on_thread_count(1, [&] { return reduce(x); });
      check_each_close(found, expected, 1e-6);
      check_each_close(reduce(moved), expected, 1e-6);
      CHECK(identical(on_thread_count(3, [&] { return reduce(cut); }), found));
      // The op meets the layout that a pass chose, which the public function would put in order first.
      const detail::ReduceAttrs attrs{{axes.begin(), axes.end()}};
      CHECK(
          identical(detail::apply(detail::ops::sum, {moved}, attrs, found[0].shape(), x.dtype()), found[0]));
    });
  }
}

TEST_CASE("a mean of several stages neither overflows nor rounds a constant") {
  on_each_instruction_set([] {
    check_close(mean(full({5003}, 3e38)), {3e38});
    check_close(mean(full({3, 2, 1100}, 3e38), {0, 2}), {3e38, 3e38});
    CHECK(mean(ones({5003})).item<float>() == 1);
  });
}

TEST_CASE("argmax and cumsum walk long rows and wide columns") {
  const Tensor x = round(Rng(0).normal({70, 1100}));
  for (const int axis : {0, 1}) {
    const Tensor positions = axis == 0 ? unsqueeze(arange(70), 1) : arange(1100);
    CHECK(identical(argmax(x, axis), min(where(x == max(x, axis, true), positions, 9999), axis)));
    const Tensor totals = cumsum(x, axis);
    CHECK(identical(slice(totals, axis, 1) - slice(totals, axis, 0, -1) + 0.0, slice(x, axis, 1) + 0.0));
  }
}

/// A norm of `x` with a weight and a bias along `axis`, and its three gradients. In float64 it has no kernel.
template <class Norm>
Outputs norm_and_gradients(const Norm& norm, const Tensor& x, int axis, const Tensor& g) {
  const Tensor weight = Rng(1).normal({x.size(axis)}).to(x.dtype());
  const Tensor bias = Rng(2).normal({x.size(axis)}).to(x.dtype());
  const Tensor y = norm(x, weight, bias);
  Outputs outputs = vjp({y}, {g.to(x.dtype())}, {x, weight, bias});
  outputs.push_back(y);
  return outputs;
}

TEST_CASE("layer norm and its gradients agree with float64, with the same bits on any threads") {
  const auto norm = [](const Tensor& x, const Tensor& w, const Tensor& b) { return layer_norm(x, w, b); };
  for (const Shape& shape : {Shape(700, 37), Shape(19, 1500)}) {
    const Tensor scales = where(arange(shape[0]) == 5, 1e25, 1.0);
    const Tensor x = detach((Rng(0).normal(shape) + 100) * unsqueeze(scales, 1));
    const Tensor g = Rng(3).normal(shape);
    const Outputs expected = norm_and_gradients(norm, detach(x.to(DType::float64)), -1, g);
    on_each_instruction_set([&] {
      const auto run = [&] { return norm_and_gradients(norm, x, -1, g); };
      const Outputs found = on_thread_count(1, run);
      check_each_close(found, expected, 2e-6);
      CHECK(identical(on_thread_count(3, run), found));
    });
  }
}

TEST_CASE("group norm and its gradients agree with float64, with the same bits in both layouts") {
  const std::vector<std::pair<Shape, int64_t>> cases{
      {{1, 36, 33, 35}, 9}, {{3, 150, 5, 4}, 2}, {{3, 3, 9, 9}, 3}};
  for (const auto& each : cases) {
    const Shape shape = each.first;
    CAPTURE(shape);
    const auto norm = [&](const Tensor& x, const Tensor& w, const Tensor& b) {
      return group_norm(x, each.second, w, b);
    };
    // The first value is an outlier, and the second image is huge.
    const Tensor x = detach(Rng(0).normal(shape) + 100);
    slice(flatten(x), 0, 0, 1).assign(0);
    if (shape[0] > 1) x[1].assign(x[1] * 1e25);
    const Tensor g = Rng(3).normal(shape);
    const Outputs expected = norm_and_gradients(norm, detach(x.to(DType::float64)), 1, g);
    on_each_instruction_set([&] {
      const Outputs found = on_thread_count(1, [&] { return norm_and_gradients(norm, x, 1, g); });
      check_each_close(found, expected, 5e-6);
      const auto moved = [&] {
        return norm_and_gradients(norm, stored_channels_last(x), 1, stored_channels_last(g));
      };
      CHECK(identical(on_thread_count(3, moved), found));
    });
  }
}

}  // namespace
}  // namespace tachy::testing
