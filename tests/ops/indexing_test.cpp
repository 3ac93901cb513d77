// tests/tensors/indexing_test.py compares NumPy's rules with NumPy itself. These tests are of the C++
// interface, and of what a read or a write costs.

#include <sstream>

#include <tachy/core/indexing.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

Tensor indices_of(const std::vector<int64_t>& entries) { return Tensor::from(entries); }

/// Each element is its position in row-major order.
Tensor numbered(const Shape& shape) { return detach(reshape(arange(shape.numel(), DType::float32), shape)); }

TEST_CASE("get_item reads by every kind of index") {
  const Tensor x = numbered({2, 3, 4});
  const Tensor pair = indices_of({0, -1});
  check_close(get_item(x, {1, -1}), {20, 21, 22, 23});
  check_close(get_item(x, {Ellipsis{}, 1, Slice{1, 4, 2}}), {5, 7, 17, 19});
  check_close(get_item(x, {0, Slice{.step = -2}, Slice{2, 0, -1}}), {10, 9, 2, 1});
  check_close(get_item(x, {x > 21}), {22, 23});
  check_close(get_item(x, {Slice{}, pair, pair}), {0, 11, 12, 23});
  CHECK(get_item(x, {NewAxis{}, Slice{1}, NewAxis{}}).shape() == Shape{1, 1, 1, 3, 4});
  // A slice between an integer and an array moves the array's axis to the front.
  const Tensor moved = get_item(x, {1, Slice{}, pair});
  CHECK(moved.shape() == Shape{2, 3});
  check_close(moved, {12, 16, 20, 15, 19, 23});

  get_item(x, {Slice{}, 0, 0}).assign(-1);
  check_close(x[1][0], {-1, 13, 14, 15});
}

TEST_CASE("an index that does not fit is refused, and nothing is written") {
  const Tensor x = numbered({3, 4});
  CHECK_THROWS_AS(get_item(x, {3}), IndexingError);
  CHECK_ERROR(get_item(x, {0, -5}), "index -5 is out of range for axis 1, of size 4");
  CHECK_ERROR(get_item(x, {0, 0, 0}), "too many indices: 3 for shape [3, 4]");
  CHECK_ERROR(get_item(x, {Ellipsis{}, Ellipsis{}}), "only one ellipsis");
  CHECK_ERROR(get_item(x, {Slice{.step = 0}}), "cannot be 0");
  CHECK_ERROR(get_item(x, {ones({2})}), "not float32");
  CHECK_ERROR(get_item(x, {ones({4}, DType::boolean)}), "a mask of shape [4] does not match shape [3, 4]");
  CHECK_ERROR(get_item(x, {arange(2), arange(3)}), "do not broadcast: [2] and [3]");
  CHECK_ERROR(set_item(x, {0}, ones({3})), "values of shape [3] do not broadcast to [4]");
  CHECK_ERROR(set_item(broadcast_to(x, {2, 3, 4}), {Slice{}, 0}, 1), "broadcast view");
  CHECK_ERROR(set_item(get_item(x, {arange(2)}), {0}, 1), "the write would be lost");
  CHECK_ERROR(compile([](Tensor y) { return get_item(y, {y > 0}); })(x), "use where(");

  // Column 4 of row 0 would be column 0 of row 1.
  const auto write = [&](Tensor rows, Tensor columns) { set_item(x, {rows, columns}, -1); };
  const auto read = [&](Tensor rows, Tensor columns) { return get_item(x, {rows, columns}); };
  for (const int64_t column : {4, -5}) {
    const Tensor rows = indices_of({1, 1});
    const Tensor columns = indices_of({0, column});
    const std::string message = "index " + std::to_string(column) + " is out of range";
    CHECK_ERROR(write(rows, columns), message);
    CHECK_ERROR(compile(write)(rows, columns), message);
    CHECK_THROWS_AS(compile(read)(rows, columns), IndexingError);
  }
  CHECK(identical(x, numbered({3, 4})));
}

TEST_CASE("of repeated indices the last wins, and only it gets a gradient") {
  const Tensor x = ones({3});
  const Tensor values = Tensor::from({2, 3, 4});
  const Tensor y = index_put(x, {indices_of({0, 2, -3})}, values);
  check_close(y, {4, 1, 3});
  check_close(x, {1, 1, 1});
  const std::vector first = grad(sum(y * y * y), {x, values});
  check_close(first[0], {0, 3, 0});
  check_close(first[1], {0, 27, 48});
  check_close(grad(sum(first[1]), values), {0, 18, 24});
}

TEST_CASE("gradients flow through writes into a tensor and its views, eager and compiled") {
  // The rows are x, x * w, x * w * w and so on, and then the first column is doubled.
  const auto gradients = [](const Tensor& out, const Tensor& x, const Tensor& w) {
    const Tensor later_rows = slice(out, 0, 1);
    set_item(out, {0}, x);
    for (int64_t t = 0; t < 6; ++t) set_item(later_rows, {t}, out[t] * w);
    set_item(out, {Slice{}, 0}, get_item(out, {Slice{}, 0}) * 2);
    return grad(sum(later_rows[-1]), {x, w});
  };
  const Tensor x = Tensor::from({1, 3});
  const Tensor w = Tensor::from({2, 1});
  const std::vector eager = gradients(zeros({7, 2}), x, w);
  check_close(eager[0], {128, 1});
  check_close(eager[1], {384, 18});

  const Tensor captured = zeros({7, 2});
  const auto on_temporary = compile([&](Tensor a, Tensor b) { return gradients(zeros({7, 2}), a, b); });
  const auto on_captured = compile([&](Tensor a, Tensor b) { return gradients(captured, a, b); });
  for (int call = 0; call < 3; ++call) {
    CHECK(identical(on_temporary(x, w), eager));
    CHECK(identical(on_captured(x, w), eager));
  }
  check_close(captured[-1], {128, 3});
}

TEST_CASE("a gradient that a write has spoiled is an error") {
  const Tensor x = Tensor::from({1, 2, 3});
  const Tensor y = x * 2;
  const Tensor saved = sum(y * y);
  set_item(y, {0}, 0);
  CHECK_ERROR(grad(saved, x), "overwritten");
  CHECK_ERROR(grad(saved, y), "was written in place after the output was computed");
  check_close(grad(sum(y), x), {0, 2, 2});

  const auto step = compile([&](Tensor given) { return grad(sum(given * x), x); });
  const Tensor out = zeros({3});
  set_item(out, {0}, x[0]);
  CHECK_ERROR(step(out), "gradients stop at arguments");
  out[0].assign(5);
  CHECK_ERROR(grad(sum(out), x), "the result of set_item was overwritten");
}

TEST_CASE("tensors that are written with each other's values are freed") {
  const auto swap_parts = [] {
    const Tensor a = ones({1 << 16}) * 2;
    const Tensor of_a = a * 2;
    const Tensor b = zeros({1 << 16});
    set_item(a, {Slice{0, 9}}, slice(b, 0, 0, 9) + 1);
    set_item(b, {1}, of_a[0]);
    set_item(a, {a > 1}, b[1] * a[0]);
    set_item(slice(b, 0, 1), {0}, b[1] + a[2]);
  };
  swap_parts();
  const int64_t before = heap_bytes();
  for (int i = 0; i < 20; ++i) swap_parts();
  CHECK(heap_bytes() - before < 1 << 18);
}

TEST_CASE("a buffer drops the history of old writes, and a gradient that needs it is an error") {
  constexpr int64_t kKept = 8192;
  const Tensor w = ones({2});
  const Tensor other = ones({2}) * 3;
  const Tensor buffer = zeros({16, 2});
  const auto fill = [&](int64_t count) {
    for (int64_t i = 0; i < count; ++i) set_item(buffer, {i % 16}, w);
  };
  const int64_t before = heap_bytes();
  fill(kKept);
  const int64_t peak = heap_bytes() - before;
  fill(16);
  CHECK(heap_bytes() - before <= peak / 2);
  CHECK_ERROR(grad(sum(buffer), w), "written in place more than 8192 times");
  check_close(grad(sum(buffer * other), other), {16, 16});

  set_item(buffer, {Slice{}}, 0);
  fill(3);
  check_close(grad(sum(buffer), w), {3, 3});
}

TEST_CASE("large values are dropped sooner, unless they come from a weight") {
  const Tensor w = ones({1 << 22});
  const auto gradient_after_writes = [&] {
    const Tensor ring = zeros({2, 1 << 22});
    for (int64_t i = 0; i < 24; ++i) set_item(ring, {i % 2}, w);
    return grad(ring[0][0], w)[0];
  };
  CHECK_ERROR(gradient_after_writes(), "its history is gone");
  check_close(gradient_after_writes(), {1});  // the first grad() has made w a weight
}

/// The elements that the ops of a program write.
int64_t elements_written(const std::string& listing) {
  int64_t total = 0;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    const size_t open = line.find('[');
    if (open > line.find(' ')) continue;
    int64_t product = 1;
    std::istringstream sizes(line.substr(open + 1));
    for (int64_t size = 0; sizes >> size; sizes.ignore()) product *= size;
    total += product;
  }
  return total;
}

TEST_CASE("the gradient of a loop over out[t] is linear in its length") {
  const auto cost = [](int64_t length) {
    const auto step = compile([](Tensor x) {
      const Tensor out = zeros_like(x);
      for (int64_t t = 1; t < x.size(0); ++t) set_item(out, {t}, tanh(get_item(out, {t - 1}) + x[t]));
      return grad(sum(out), x);
    });
    step(ones({length, 4}));
    return elements_written(step.listing());
  };
  const int64_t short_loop = cost(20);
  CHECK(short_loop > 20 * 4);
  CHECK(cost(80) < 5 * short_loop);
}

TEST_CASE("a few entries of a strided table are read and written without touching the rest") {
  // A copy of this table would not fit in memory.
  const Tensor row = numbered({8});
  const Tensor huge = broadcast_to(slice(row, 0, 0, 8, 2), {int64_t{1} << 40, 4});
  const Tensor rows = indices_of({5, -1});
  const Tensor columns = indices_of({3, -3});
  const auto read = [&](Tensor i, Tensor j) { return get_item(huge, {i, j}); };
  check_close(read(rows, columns), {6, 2});
  check_close(compile(read)(rows, columns), {6, 2});

  const Tensor table = zeros({1000, 8});
  const auto write = compile([&](Tensor i, Tensor j) { set_item(slice(table, 1, 0, 8, 2), {i, j}, 7); });
  write(rows, columns);
  check_close(stack({table[5][6], table[-1][2], sum(table)}), {7, 7, 14});
  const std::string listing = write.listing();
  CHECK(elements_written(listing.substr(0, listing.rfind('\n', listing.find("<- put")))) < 100);
}

}  // namespace
}  // namespace tachy::testing
