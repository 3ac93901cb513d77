// pad and unbind, where the op table does not reach.

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("pad keeps the type, and takes axes of size 1 and 0") {
  const Tensor one = full({1}, INT64_MAX, DType::int64);
  for (const PadMode mode : {PadMode::reflect, PadMode::edge, PadMode::wrap}) {
    CHECK(identical(pad(one, {{3, 2}}, mode), full({6}, INT64_MAX, DType::int64)));
    CHECK(pad(zeros({0, 2}), {{0, 0}, {1, 3}}, mode).shape() == Shape(0, 6));
    CHECK_ERROR(pad(zeros({0, 2}), {{0, 1}, {0, 0}}, mode), "only a constant can pad axis 0 of shape [0, 2]");
  }
  CHECK(identical(pad(zeros({0}, DType::uint8), {{1, 1}}, PadMode::constant, 7), full({2}, 7, DType::uint8)));
  const Tensor x = ones({2});
  const Tensor copy = pad(x, {{0, 0}});
  copy.assign(0);
  check_close(x, {1, 1});
}

TEST_CASE("pad names a bad width, value or mode") {
  const Tensor x = ones({2, 3});
  CHECK_ERROR(pad(x, {{1, 1}}), "pad: needs one (before, after) for each axis of shape [2, 3], not 1");
  CHECK_ERROR(pad(x, {{0, 0}, {-1, 2}}), "widths may not be negative");
  CHECK_ERROR(pad(x, {{0, 0}, {INT64_MAX, INT64_MAX}}), "pad: not enough memory");
  CHECK_ERROR(pad(x, {{0, 0}, {1, 1}}, PadMode::constant, ones({2})), "the value must be a scalar");
  CHECK(parse_pad_mode("replicate") == PadMode::edge);
  CHECK(parse_pad_mode("circular") == PadMode::wrap);
  CHECK_ERROR(parse_pad_mode("reflct"), "did you mean 'reflect'?");
}

TEST_CASE("unbind gives views, whose gradient takes memory linear in their number") {
  const Tensor x = zeros({2, 3});
  const std::vector<Tensor> columns = unbind(x, -1);
  columns[1].assign(5);
  check_close(flatten(x), {0, 5, 0, 0, 5, 0});
  CHECK(unbind(zeros({0, 3})).empty());
  CHECK_ERROR(unbind(ones({})), "unbind: axis 0 is out of range");

  const Tensor rows = ones({64, 4096});
  Tensor total = zeros({});
  for (const Tensor& row : unbind(rows)) total += sum(row);
  const int64_t before = heap_bytes();
  const Tensor gradient = grad(total, rows);
  CHECK(heap_bytes() - before < 5 * rows.numel() * 4);
  CHECK(identical(gradient, rows));
}

}  // namespace
}  // namespace tachy::testing
