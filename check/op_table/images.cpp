// The rows of convolutions, pooling and the norms of channels.

#include <tachy/check/op_table/rows.h>
#include <tachy/core/image_ops.h>

namespace tachy::check {
namespace {

/// The elements of a channel in a window of 3x2 with stride 2 and padding 1.
Values window(const Array& x, const Index& i, int64_t channel, double padding) {
  return build({3, 2},
               [&](const Index& tap) {
                 const int64_t row = 2 * i[2] + tap[0] - 1;
                 const int64_t column = 2 * i[3] + tap[1] - 1;
                 return row >= 0 && row < x.shape[2] && column >= 0 && column < x.shape[3]
                            ? x.at({i[0], channel, row, column})
                            : padding;
               })
      .values;
}

double convolved(const Arrays& x, const Index& i) {
  double sum = 0;
  for (int64_t channel = 0; channel < x[0].shape[1]; ++channel) {
    const Values patch = window(x[0], i, channel, 0);
    sum = std::inner_product(patch.begin(), patch.end(), along(x[1], {2, 3}, {i[1], channel, 0, 0}).begin(),
                             sum);
  }
  return sum;
}

double normalised(const Arrays& x, const Index& axes, const Index& i) {
  return standardised(x[0].at(i), along(x[0], axes, i), 1e-5) * x[1].values[i[1]] + x[2].values[i[1]];
}

/// A group norm with two channels in each group.
double group_normalised(const Arrays& x, const Index& i) {
  Values group = along(x[0], {2}, {i[0], i[1] / 2 * 2, 0});
  for (const double value : along(x[0], {2}, {i[0], i[1] / 2 * 2 + 1, 0})) group.push_back(value);
  return standardised(x[0].at(i), group, 0.01) * x[1].values[i[1]] + x[2].values[i[1]];
}

Tensor norm_of(const Tensors& x, bool training) {
  return batch_norm(x[0], x[1], x[2], full({3}, 0.5, x[0].dtype()), full({3}, 4, x[0].dtype()),
                    {.training = training});
}

/// A 1-D convolution of 4 channels in 2 groups, with 3 taps, and a stride, padding and dilation of 2.
double convolved_1d(const Arrays& x, const Index& i) {
  return total(
      build({2, 3}, [&](const Index& k) {
        const int64_t position = 2 * (i[2] + k[1] - 1);
        if (position < 0 || position >= x[0].shape[2]) return 0.0;
        return x[0].at({i[0], i[1] / (x[1].shape[0] / 2) * 2 + k[0], position}) * x[1].at({i[1], k[0], k[1]});
      }).values);
}

/// A transposed convolution of that shape: each pixel adds a multiple of the kernel to the output.
OpCase transposed_case(const Index& input, const Index& weight, const ConvOptions& o, Size2 output_padding,
                       const Index& shape) {
  const auto naive = [=](const Arrays& x) {
    Array y = build(shape, [](const Index&) { return 0; });
    build({input[0], input[1], input[2], input[3], weight[1], weight[2], weight[3]}, [&](const Index& k) {
      const int64_t channel = k[1] / (input[1] / o.groups) * weight[1] + k[4];
      const int64_t row = k[2] * o.stride.height + k[5] * o.dilation.height - o.padding.height;
      const int64_t column = k[3] * o.stride.width + k[6] * o.dilation.width - o.padding.width;
      if (row < 0 || row >= shape[2] || column < 0 || column >= shape[3]) return 0.0;
      return y.values[((k[0] * shape[1] + channel) * shape[2] + row) * shape[3] + column] +=
             x[0].at({k[0], k[1], k[2], k[3]}) * x[1].at({k[1], k[4], k[5], k[6]});
    });
    return y;
  };
  return {"conv_transpose2d",
          {{input, -1, 1}, {weight, -1, 1}},
          [=](const Tensors& x) { return conv_transpose2d(x[0], x[1], o, output_padding); },
          naive};
}

}  // namespace

Cases image_cases() {
  const Input images{{2, 3, 5, 4}, -1, 1};
  const Input channels{{3}};
  return {
      {"conv2d",
       {images, {{2, 3, 3, 2}}},
       OP(conv2d(x[0], x[1], {.stride = 2, .padding = 1})),
       AT(LIST(2, 2, 3, 3), convolved(x, i))},
      {"conv1d",
       {{{2, 4, 7}, -1, 1}, {{6, 2, 3}, -1, 1}},
       OP(conv1d(x[0], x[1], {.stride = 2, .padding = 2, .dilation = 2, .groups = 2})),
       AT(LIST(2, 6, 4), convolved_1d(x, i))},
      transposed_case({2, 3, 3, 2}, {3, 2, 3, 3}, {.stride = 2, .padding = 1}, {1, 0}, {2, 2, 6, 3}),
      transposed_case({1, 4, 2, 3}, {4, 1, 2, 2}, {.stride = {1, 2}, .dilation = 3, .groups = 2}, 2,
                      {1, 2, 7, 10}),
      {"max_pool2d",
       {images},
       OP(max_pool2d(x[0], {3, 2}, {2, 1})),
       AT(LIST(2, 3, 3, 3), std::ranges::max(window(x[0], i, i[1], -9)))},
      {"avg_pool2d",
       {images},
       OP(avg_pool2d(x[0], {3, 2}, {2, 1})),
       AT(LIST(2, 3, 3, 3), average(window(x[0], i, i[1], 0)))},
      {"global_avg_pool2d",
       {images},
       OP(global_avg_pool2d(x[0])),
       AT(LIST(2, 3), average(along(x[0], {2, 3}, {i[0], i[1], 0, 0})))},
      {"group_norm",
       {{{2, 6, 17}}, {{6}}, {{6}}},
       OP(group_norm(x[0], 3, x[1], x[2], 0.01)),
       AT(LIST(2, 6, 17), group_normalised(x, i))},
      {"batch_norm",
       {images, channels, channels},
       OP(norm_of(x, true)),
       AT(LIST(2, 3, 5, 4), normalised(x, {0, 2, 3}, i))},
      {"batch_norm, relu",
       {images, channels, channels},
       OP(relu(norm_of(x, true))),
       AT(LIST(2, 3, 5, 4), std::max(normalised(x, {0, 2, 3}, i), 0.0))},
      {"batch_norm of rows",
       {{{9, 3}}, channels, channels},
       OP(norm_of(x, true)),
       AT(LIST(9, 3), normalised(x, {0}, i))},
      {"batch_norm in eval",
       {{{2, 3, 4}}, channels, channels},
       OP(norm_of(x, false)),
       AT(LIST(2, 3, 4), (x[0].at(i) - 0.5) / std::sqrt(4 + 1e-5) * x[1].values[i[1]] + x[2].values[i[1]])},
  };
}

}  // namespace tachy::check
