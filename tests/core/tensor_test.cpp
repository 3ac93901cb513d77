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
  const Tensor copy = clone(x);
  copy.assign(1);
  check_close(sum(x), {18});
}

TEST_CASE("a write to a temporary result is refused, also through a view of it") {
  const Tensor x = zeros({2, 3});
  const Tensor index = arange(1);
  const auto check_all = [&] {
    CHECK_ERROR(take(x, index).assign(1), "temporary");
    CHECK_ERROR(take(x, index[0]).assign(1), "put(");
    CHECK_ERROR(take(x, index)[0][1].assign(1), "temporary");
    CHECK_ERROR(gather(x, 0, zeros({1, 3}, DType::int64)).assign(1), "temporary");
    CHECK_ERROR(x.to(DType::float64).assign(1), "temporary");
    CHECK_ERROR((x > 0).assign(1), "temporary");
    CHECK_ERROR(flatten(transpose(x)).assign(1), "temporary");
    CHECK_ERROR(slice(transpose(unsqueeze(x + 1, 0)), 1, 1).assign(1), "temporary");
    CHECK_ERROR(concatenate({x, x}).assign(1), "temporary");
    CHECK_ERROR(detach(take(x, index))[0].assign(1), "temporary");
    CHECK_ERROR(take(x, index).to(DType::float32).to(Device()).assign(1), "temporary");
    CHECK_ERROR(broadcast_to(x + 1, {1, 2, 3}).assign(1), "temporary");
  };
  check_all();
  compile(check_all)();
  CHECK_ERROR(clone(x).copy_from(std::vector<float>{1}), "temporary");
  CHECK_ERROR(compile([&] { return x + 1; })().assign(1), "temporary");
  const auto copy = compile([&] { return x + 1; });
  CHECK_ERROR(copy().assign(1), "temporary");
  CHECK_ERROR(copy()[0].assign(1), "temporary");
  const NoGrad no_history;
  check_all();
  check_close(x, zeros({2, 3}));
}

TEST_CASE("a write through a temporary handle to memory that lives on is allowed") {
  const Tensor y = zeros({2, 3}) + 1;
  y.to(DType::float32).assign(2);
  flatten(y)[0].assign(3);
  detach(y)[1].copy_from(std::vector<float>{4});
  split(y, {2, 1}, 1)[1].assign(5);
  check_close(y, {3, 2, 5, 4, 2, 5});
  const Tensor result = compile([&] { return y + 1; })();
  Tensor(result).assign(6);
  check_close(result, full({2, 3}, 6));
  const Tensor row = (y + 1)[0];
  row[1].assign(0);
  check_close(row, {4, 0, 6});
}

TEST_CASE("put() writes the entries that take() reads") {
  const auto indices = [](const std::vector<int64_t>& values) { return Tensor::from(values); };
  const Tensor x = zeros({3, 2});
  put(x, indices({2, 0, 2}), Tensor::from({1, 2, 3, 4, 5, 6}, {3, 2}));
  check_close(x, {3, 4, 0, 0, 5, 6});
  put(x, indices({1})[0], Tensor::from(std::vector<int>{7, 8, 9}), -1);
  check_close(x, {3, 7, 0, 8, 5, 9});
  put(transpose(x)[0], reshape(indices({0, 1}), {2, 1}), -1);
  check_close(x, {-1, 7, -1, 8, 5, 9});
  put(x, indices({2, 1, 0}), x);
  put(x, indices({}), 0);
  check_close(x, {5, 9, -1, 8, -1, 7});

  CHECK_ERROR(put(x, indices({0, 3}), 0), "put: index 3 is out of range");
  CHECK_ERROR(put(x, indices({0}), ones({3})), "does not broadcast");
  CHECK_ERROR(put(x, ones({1}), 0), "int64");
  CHECK_ERROR(put(x + 1, indices({0}), 0), "temporary");
  CHECK_ERROR(put(broadcast_to(x, {2, 3, 2}), indices({0}), 0), "broadcast view");
  check_close(x, {5, 9, -1, 8, -1, 7});

  const Tensor order = indices({1, 2, 0});
  put(order, order, arange(3));
  check_close(order, {2, 0, 1});

  const auto bump = compile([&](const Tensor& index) {
    const Tensor before = 1 * x;
    put(x, index, take(x, index) + 1);
    return x - before;
  });
  for (int64_t i = 0; i < 3; ++i)
    check_close(bump(indices({i})), broadcast_to(unsqueeze(eye(3)[i], 1), {3, 2}));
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
