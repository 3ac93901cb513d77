#include <cmath>
#include <numeric>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/op.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

/// Runs `body` with the CPU's kernel, and with the host fallback that a GPU uses.
void with_kernel_and_fallback(const std::function<void()>& body) {
  body();
  const detail::PrimitivesOnly primitives_only;
  body();
}

TEST_CASE("sorting puts NaN last, and keeps equal values in order, zeros of both signs too") {
  with_kernel_and_fallback([] {
    for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
      const Tensor x = Tensor::from({NAN, 0.0, INFINITY, -0.0, -NAN, -INFINITY, 0.0, -2, -1}, {9}, dtype);
      check_close(argsort(x), {5, 7, 8, 1, 3, 6, 2, 0, 4});
      check_close(sort(x), {-INFINITY, -2, -1, 0, 0, 0, INFINITY, NAN, NAN});
      const auto [values, indices] = topk(x, 5);
      CHECK(values.dtype() == dtype);
      check_close(values, {NAN, NAN, INFINITY, 0, 0});
      check_close(indices, {0, 4, 2, 1, 3});
    }
  });
}

TEST_CASE("sorting is exact for int64 and subnormal numbers, and takes bytes and bools") {
  with_kernel_and_fallback([] {
    const Tensor large = Tensor::from(std::vector<int64_t>{INT64_MAX, INT64_MIN, INT64_MAX - 1, -1});
    CHECK(sort(large).to_vector<int64_t>() == std::vector<int64_t>{INT64_MIN, -1, INT64_MAX - 1, INT64_MAX});
    check_close(topk(large, 4).second, {0, 2, 3, 1});
    check_close(argsort(Tensor::from(std::vector{2e-40F, 0.0F, 1e-40F, -1e-40F})), {3, 1, 2, 0});
    const Tensor bytes = Tensor::from({200, 0, 3}, {3}, DType::uint8);
    CHECK(identical(sort(bytes), Tensor::from({0, 3, 200}, {3}, DType::uint8)));
    CHECK(identical(sort(bytes > 0), Tensor::from({0, 1, 1}, {3}, DType::boolean)));
  });
}

TEST_CASE("many long rows sort as by std::stable_sort, on any number of threads and without allocating") {
  const Tensor x = round(30 * Rng(0).normal({37, 700}));
  std::vector<int64_t> expected;
  for (const Tensor& row : unbind(x)) {
    const std::vector<float> values = row.to_vector<float>();
    std::vector<int64_t> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t i) { return values[i]; });
    expected.insert(expected.end(), order.begin(), order.end());
  }
  const Tensor order = Tensor::from(expected, x.shape());
  const int before = num_threads();
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    CHECK(identical(argsort(x), order));
    CHECK(identical(argsort(transpose(x), 0), transpose(order)));
    for (const int64_t k : {1, 10, 11, 699}) CHECK(identical(topk(-x, k).second, slice(order, 1, 0, k)));
  }
  set_num_threads(before);
  const auto compiled =
      compile([](const Tensor& y) { return sort(y) + sum(topk(y, 3).first); }, {.recheck = false});
  for (int call = 0; call < 3; ++call) compiled(x);
  CHECK(allocations_in([&] { compiled(x); }) == 0);
}

TEST_CASE("short rows of every length sort as they do in float64, on each instruction set") {
  const Tensor specials = Tensor::from({NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1, -1}, {8});
  const Rng rng(0);
  for (const int64_t length : {1, 2, 3, 4, 7, 8, 15, 16, 17, 32, 50, 64, 65, 128, 255, 256, 257}) {
    CAPTURE(length);
    const Shape shape(5, length);
    const Tensor x =
        where(rng.uniform(shape) < 0.4, take(specials, rng.integers(shape, 8)), rng.normal(shape));
    const auto orders = [&](const Tensor& y) {
      return std::vector{argsort(y), topk(y, 1).second, topk(y, (length + 1) / 2).second};
    };
    const std::vector<Tensor> expected = orders(x.to(DType::float64));
    on_each_instruction_set([&] { CHECK(identical(orders(x), expected)); });
  }
}

TEST_CASE("sorting takes empty tensors, and names a bad axis or count") {
  CHECK(sort(zeros({0, 3})).shape() == Shape(0, 3));
  CHECK(argsort(zeros({3, 0})).shape() == Shape(3, 0));
  const Tensor x = ones({2, 3});
  CHECK(topk(x, 0).first.shape() == Shape(2, 0));
  CHECK(identical(grad(sum(topk(x, 0).first), x), zeros_like(x)));
  CHECK_ERROR(sort(x, 2), "sort: axis 2 is out of range for shape [2, 3]");
  CHECK_ERROR(topk(x, 4), "topk: k must be from 0 to the size of axis 1 of shape [2, 3], not 4");
  CHECK_ERROR(topk(x, -1), "not -1");
}

}  // namespace
}  // namespace tachy::testing
