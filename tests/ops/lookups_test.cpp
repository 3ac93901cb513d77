// Reading and writing by index, at sizes that take each method and several threads.

#include <tachy/core/cpu.h>
#include <tachy/core/detail/layout.h>

#include "support/tensors.h"

using namespace tachy;
using namespace tachy::testing;

namespace {

/// The position in a dense tensor of that shape that each element of `index` selects.
std::vector<int64_t> selected_positions(const Shape& shape, int axis, const Tensor& index) {
  const detail::AroundAxis a(index.shape(), axis);
  std::vector positions = index.to_vector<int64_t>();
  for (int64_t i = 0; i < std::ssize(positions); ++i)
    positions[i] = (i / a.inner / a.size * shape[axis] + positions[i]) * a.inner + i % a.inner;
  return positions;
}

}  // namespace

TEST_CASE("gather, take and scatter_add match naive loops, however the index is broadcast") {
  Rng rng(0);
  const std::tuple<Shape, int, int64_t> cases[] = {{{40, 530}, 0, 70},   {{300, 50}, 1, 60},
                                                   {{5, 20, 70}, 1, 45}, {{900, 30}, 1, 1},
                                                   {{3, 6, 9}, 1, 0},    {{2, 400, 35}, 1, 25}};
  for (const auto& [shape, axis, count] : cases) {
    Shape picked = shape;
    picked[axis] = count;
    Shape line = shape;
    for (int i = 0; i < line.rank(); ++i) line[i] = 1;
    line[axis] = count;
    Shape per_row = picked;
    per_row[-1] = axis + 1 == shape.rank() ? count : 1;
    const Tensor x = rng.normal(shape);
    const Tensor values = rng.normal(picked);
    const std::vector terms = values.to_vector<double>();
    for (const Shape& drawn : {picked, line, per_row}) {
      const Tensor entries = rng.integers(drawn, shape[axis] - 1);
      const Tensor index = broadcast_to(entries, picked);
      const std::vector positions = selected_positions(shape, axis, index);
      const std::vector source = x.to_vector<double>();
      std::vector sums = source;
      std::vector<double> read;
      for (size_t i = 0; i < positions.size(); ++i) {
        read.push_back(source[positions[i]]);
        sums[positions[i]] += terms[i];
      }
      const Tensor gathered = Tensor::from(read, picked).to(DType::float32);
      for (const int threads : {1, 3}) {
        set_num_threads(threads);
        CHECK(identical(gather(x, axis, index), gathered));
        CHECK(identical(scatter_add(x, axis, index, values), Tensor::from(sums, shape).to(DType::float32)));
        if (drawn == line) CHECK(identical(take(x, flatten(entries), axis), gathered));
      }
    }
  }
  set_num_threads(0);
}

TEST_CASE("a bad index is reported when the work is shared among threads") {
  const Tensor x = zeros({400, 200});
  const Tensor index = zeros({400, 200}, DType::int64);
  slice(slice(index, 0, 399, 400), 1, 7, 8).assign(-400);
  CHECK_ERROR(gather(x, 1, index), "gather: index -400 is out of range for an axis of size 200");
  CHECK_ERROR(scatter_add(x, 0, index, x), "scatter_add: index -400 is out of range for an axis of size 400");
  CHECK_ERROR(scatter_add(x, 0, broadcast_to(slice(index, 1, 7, 8), x.shape()), x), "index -400");
  CHECK_ERROR(take(x, slice(index, 1, 7, 8), 1), "take: index -400");
}
