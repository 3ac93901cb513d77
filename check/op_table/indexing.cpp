// The rows of views, and of the ops that join, pad and index.

#include <tachy/check/op_table/rows.h>
#include <tachy/core/custom_op.h>

namespace tachy::check {
namespace {

double scattered(const Arrays& x, const Index& i) {
  double sum = x[0].at(i);
  for (int64_t k = 0; k < x[1].shape[1]; ++k)
    sum += whole(x[1].at({i[0], k})) == i[1] ? x[2].at({i[0], k}) : 0;
  return sum;
}

Tensor host_cube(const Tensor& x) {
  const CustomOp cube{"cube",
                      [](const Tensors& in) {
                        return host_kernel(
                            "cube", {in[0].to(DType::float64)}, {{in[0].shape(), DType::float64}},
                            [](std::span<const HostArray> from, std::span<HostArray> to) {
                              std::ranges::transform(from[0].values<double>(), to[0].values<double>().begin(),
                                                     [](double y) { return y * y * y; });
                            });
                      },
                      [](const Tensors& in, const Tensors&, const Tensors& g) -> Tensors {
                        return {3 * square(in[0]) * g[0]};
                      }};
  return cube({x})[0].to(x.dtype());
}

/// Element `i` of a 3x2 matrix that is padded by taking these rows and columns.
double padded_at(const Array& x, const Index& i, const Index& rows, const Index& columns) {
  return x.at({rows[i[0]], columns[i[1]]});
}

Tensor padded_by(const Tensor& x, PadMode mode) { return pad(x, {{4, 1}, {0, 3}}, mode); }

}  // namespace

Cases view_and_index_cases() {
  const Input box{{2, 3, 4}};
  const Input matrix{{3, 5}};
  const Input indices{.shape = {3, 7}, .choices = 5};
  return {
      {"reshape", {box}, OP(reshape(x[0], {-1, 6})), AT(LIST(4, 6), x[0].values[i[0] * 6 + i[1]])},
      {"flatten", {box}, OP(flatten(x[0], 1)), AT(LIST(2, 12), x[0].values[i[0] * 12 + i[1]])},
      {"transpose", {box}, OP(transpose(x[0], 0, 2)), AT(LIST(4, 3, 2), x[0].at({i[2], i[1], i[0]}))},
      {"permute", {box}, OP(permute(x[0], {1, 2, 0})), AT(LIST(3, 4, 2), x[0].at({i[2], i[0], i[1]}))},
      {"squeeze", {{{3, 1}}}, OP(unsqueeze(squeeze(x[0], 1), 0)), AT(LIST(1, 3), x[0].values[i[1]])},
      {"broadcast_to", {{{3, 1}}}, OP(broadcast_to(x[0], {2, 3, 4})), AT(LIST(2, 3, 4), x[0].at(i))},
      {"slice", {matrix}, OP(slice(x[0], 1, -4, 5, 2)), AT(LIST(3, 2), x[0].at({i[0], 1 + 2 * i[1]}))},
      {"index", {box}, OP(x[0][-1][1]), AT(LIST(4), x[0].at({1, 1, i[0]}))},
      {"split", {matrix}, OP(split(x[0], {1, 3, 1}, 1)[1]), AT(LIST(3, 3), x[0].at({i[0], i[1] + 1}))},
      {"concatenate",
       {matrix, {{3, 2}}},
       OP(concatenate({x[0], x[1]}, 1)),
       AT(LIST(3, 7), i[1] < 5 ? x[0].at(i) : x[1].at({i[0], i[1] - 5}))},
      {"stack", {matrix, matrix}, OP(stack({x[0], x[1]}, 1)), AT(LIST(3, 2, 5), x[i[1]].at({i[0], i[2]}))},
      {"gather",
       {matrix, indices},
       OP(gather(x[0], 1, x[1])),
       AT(LIST(3, 7), x[0].at({i[0], whole(x[1].at(i))}))},
      {"scatter_add",
       {matrix, indices, {{3, 7}}},
       OP(scatter_add(x[0], 1, x[1], x[2])),
       AT(LIST(3, 5), scattered(x, i))},
      {"take rows",
       {{{5, 2}}, indices},
       OP(take(x[0], x[1])),
       AT(LIST(3, 7, 2), x[0].at({whole(x[1].at({i[0], i[1]})), i[2]}))},
      {"take columns",
       {matrix, indices},
       OP(take(x[0], x[1], 1)),
       AT(LIST(3, 3, 7), x[0].at({i[0], whole(x[1].at(i))}))},
      {"flip", {matrix}, OP(flip(x[0], -2)), AT(LIST(3, 5), x[0].at({2 - i[0], i[1]}))},
      {"unbind", {box}, OP(unbind(x[0], 1)[2]), AT(LIST(2, 4), x[0].at({i[0], 2, i[1]}))},
      {"pad with a constant",
       {matrix, {{}}},
       OP(pad(x[0], {{1, 0}, {0, 2}}, PadMode::constant, x[1])),
       AT(LIST(4, 7), i[0] < 1 || i[1] > 4 ? x[1].values[0] : x[0].at({i[0] - 1, i[1]}))},
      {"pad by reflection",
       {{{3, 2}}},
       OP(padded_by(x[0], PadMode::reflect)),
       AT(LIST(8, 5), padded_at(x[0], i, {0, 1, 2, 1, 0, 1, 2, 1}, {0, 1, 0, 1, 0}))},
      {"pad with the edge",
       {{{3, 2}}},
       OP(padded_by(x[0], PadMode::edge)),
       AT(LIST(8, 5), padded_at(x[0], i, {0, 0, 0, 0, 0, 1, 2, 2}, {0, 1, 1, 1, 1}))},
      {"pad by wrapping",
       {{{3, 2}}},
       OP(padded_by(x[0], PadMode::wrap)),
       AT(LIST(8, 5), padded_at(x[0], i, {2, 0, 1, 2, 0, 1, 2, 0}, {0, 1, 0, 1, 0}))},
      {"one_hot", {indices}, OP(one_hot(x[0], 5)), AT(LIST(3, 7, 5), whole(x[0].at({i[0], i[1]})) == i[2])},
      {"new tensors",
       {{{3, 3}}},
       OP(x[0] * eye(3) + arange(3) + linspace(1, 2, 3) + full({3, 1}, 4) + ones_like(x[0])),
       AT(LIST(3, 3), (i[0] == i[1] ? x[0].at(i) : 0) + 1.5 * i[1] + 6)},
      {"a custom op", {matrix}, OP(host_cube(x[0])), EACH(std::pow(x[0], 3))},
  };
}

}  // namespace tachy::check
