#include <cmath>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("views share memory, and assign() writes through them") {
  const Tensor x = zeros({2, 3});
  transpose(x)[1].assign(Tensor::from({5, 6}));
  x[0][2].assign(7);
  check_close(x, {0, 5, 7, 0, 6, 0});
  CHECK(!transpose(x).is_contiguous());
  clone(x).assign(1);
  check_close(sum(x), {18});
}

TEST_CASE("assign() reads all of an overlapping source first") {
  const Tensor x = arange(600, DType::float32);
  slice(x, 0, 1).assign(slice(x, 0, 0, -1));
  check_close(x, relu(arange(600) - 1));
}

TEST_CASE("types widen, and numbers take the type that they meet") {
  CHECK((ones({1}) + ones({1}, DType::float64)).dtype() == DType::float64);
  CHECK((ones({1}, DType::bfloat16) * 0.5).dtype() == DType::bfloat16);
  CHECK((arange(2) + 1).dtype() == DType::int64);
  CHECK((arange(2) + 0.5).dtype() == DType::float32);
  check_close(arange(3) / 2, {0, 0.5, 1});
  check_close(sum(full({3}, 200, DType::uint8)), {600});
  const int64_t large = (int64_t{1} << 60) + 1;
  CHECK((zeros({}, DType::int64) + large).item<int64_t>() == large);
}

TEST_CASE("conversions round, truncate and saturate") {
  check_close(Tensor::from({-1.9, 300, NAN}).to(DType::uint8), {0, 255, 0}, 0);
  check_close(Tensor::from({-1.9, 1e30}).to(DType::int64), {-1, 0x1p63}, 0);
  check_close(Tensor::from({0.25, 0, NAN}).to(DType::boolean), {1, 0, 1}, 0);
  check_close(Tensor::from({257, 259, NAN}).to(DType::bfloat16), {256, 260, NAN}, 0);
}

TEST_CASE("tensors are made from literals and from any container of numbers") {
  CHECK(Tensor::from({1, 2, 3, 4}, {2, 2}).shape() == Shape(2, 2));
  CHECK(Tensor::from({1.0}, {}).rank() == 0);
  CHECK(Tensor::from(std::array<float, 2>{1, 2}, {2, 1}).dtype() == DType::float32);
  CHECK(Tensor::from(std::vector<int>{7, -1}).to_vector<int>() == std::vector<int>{7, -1});
  CHECK(Tensor::from(std::vector<bool>{true, false}).to_vector<bool>() == std::vector<bool>{true, false});
  static_assert(!std::is_convertible_v<bool, Axes>);
}

TEST_CASE("host access checks its sizes") {
  const Tensor x = zeros({4});
  const std::vector<float> two{1, 2};
  x.copy_from(std::span(two), 2);
  check_close(x, {0, 0, 1, 2});
  CHECK_ERROR(x.copy_from(std::span(two), 3), "do not fit");
  CHECK_ERROR(x.item<float>(), "has 4 elements");
  CHECK_ERROR(Tensor::from(two, Shape(3)), "holds 3 values");
  CHECK_ERROR(x.assign(zeros({2})), "does not broadcast");
  CHECK_ERROR(broadcast_to(x, {2, 4}).assign(1), "broadcast view");
  CHECK_ERROR(x[4], "out of range");
  CHECK_ERROR(x.to(parse_device("cuda")), "not available");
}

TEST_CASE("tensors print in aligned rows") {
  CHECK(to_string(Tensor::from({1, -2.5, 30, 4}, Shape(2, 2))) ==
        "[[ 1.0, -2.5],\n [30.0,  4.0]] float32[2, 2]");
  CHECK(to_string(arange(1000)) == "[  0,   1,   2, ..., 997, 998, 999] int64[1000]");
  CHECK(to_string(ones({}) > 0) == "true bool[]");
  CHECK(to_string(Tensor::from({1e-6, NAN})) == "[1.000e-06,       nan] float32[2]");
  CHECK(to_string(Tensor()) == "(undefined tensor)");
}

}  // namespace
}  // namespace tachy::testing
