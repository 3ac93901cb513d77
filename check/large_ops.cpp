#include <tachy/check/op_inputs.h>
#include <tachy/core/image_ops.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/recurrent.h>
#include <tachy/nn/losses.h>

namespace tachy::check {
namespace {

#define OP(expression) [](const Tensors& x) -> Tensor { return expression; }, nullptr

Tensor with_channels_last(const Tensor& x) { return permute(clone(permute(x, {0, 2, 3, 1})), {0, 3, 1, 2}); }

Tensor normalised(const Tensor& images, const Tensors& x) {
  return batch_norm(images, x[1], x[2], zeros_like(x[1]), ones_like(x[1]));
}

/// When this is compiled, its batch norm may be cuDNN's. The bias keeps the ReLU's input away from zero.
Tensor two_layers(const Tensors& x) {
  const ConvOptions options{.padding = 1, .layout = ImageLayout::nhwc};
  return conv2d(relu(normalised(conv2d(x[0], x[3], options), x)) - 6.5, x[3], options);
}

/// `qkv` is [length, 3, heads, size].
Tensor self_attention(const Tensor& qkv) {
  const Tensors parts = unbind(permute(qkv, {1, 2, 0, 3}), 0);
  return transpose(attention(parts[0], parts[1], parts[2], true), 0, 1) * 2;
}

/// Concatenates more parts than fit in one kernel launch.
Tensor rows_reversed(const Tensor& x) {
  const Tensors rows = split(x, std::vector<int64_t>(x.size(0), 1), 0);
  return concatenate({rows.rbegin(), rows.rend()}, 0);
}

}  // namespace

std::vector<OpCase> large_op_cases() {
  const Input images{{4, 8, 12, 12}};
  const Input odd{{3, 5, 7, 9}};
  return {
      {"dense sum", {{{1 << 16}}, {{1 << 16}}}, OP(x[0] + x[1])},
      {"formula on views",
       {{{9, 131}}, {{131, 9}}},
       OP(tanh(slice(x[0], 1, 1) * transpose(slice(x[1], 0, 0, -1))) + 1)},
      {"eight axes", {{{2, 3, 2, 3, 2, 3, 2, 3}}}, OP(x[0] * permute(x[0], {6, 7, 4, 1, 2, 5, 0, 3}))},
      {"many parts", {{{70, 5}}}, OP(rows_reversed(x[0]))},
      {"long sum", {{{70'000}, 0, 1}}, OP(mean(x[0]))},
      {"long maximum", {{{2, 17'001}}}, OP(max(x[0], 1))},
      {"sums of rows", {{{5, 1100}}}, OP(mean(x[0], 1))},
      {"sums of columns", {{{700, 37}}}, OP(mean(x[0], 0))},
      {"sums of channels", {images}, OP(mean(with_channels_last(x[0]), {2, 3}))},
      {"long argmax", {{{3, 1500}}}, OP(argmax(round(x[0])) + argmin(transpose(x[0]), 0))},
      {"wide layer_norm", {{{3, 700}}, {{700}}}, OP(layer_norm(x[0], x[1], x[1], 1e-5))},
      {"wide rms_norm", {{{3, 700}}, {{700}}}, OP(rms_norm(x[0], x[1]))},
      {"wide softmax", {{{3, 700}}}, OP(softmax(x[0]))},
      {"log_softmax of columns", {{{40, 70}}}, OP(log_softmax(x[0], 0))},
      {"cross_entropy",
       {{{33, 100}}, {.shape = {33}, .choices = 100}},
       OP(nn::cross_entropy(x[0], x[1], nn::Reduction::none))},
      {"smoothed cross_entropy",
       {{{5, 300}}, {.shape = {5}, .choices = 300}},
       OP(nn::cross_entropy(x[0], x[1], 0.2, nn::Reduction::none))},
      {"causal attention of a fused projection", {{{70, 3, 2, 5}}}, OP(self_attention(x[0]))},
      {"attention with padding and broadcast heads",
       {{{2, 1, 33, 35}}, {{67, 35}}, {{67, 66}}},
       OP(attention(x[0], x[1], x[2], false, arange(67) < reshape(arange(2) * 66, {2, 1, 1, 1})))},
      {"attention with a fixed bias",
       {{{66, 3}}, {{32, 3}}, {{32, 4}}, {.shape = {32, 66}, .choices = 3}},
       OP(attention(x[0], x[1], x[2], true, log(transpose(x[3]))))},
      {"take wide rows", {{{50, 24}}, {.shape = {70}, .choices = 50}}, OP(take(x[0], x[1]))},
      {"long scatter_add",
       {{{2, 9}}, {.shape = {2, 300}, .choices = 9}, {{2, 300}}},
       OP(scatter_add(x[0], 1, x[1], x[2]))},
      {"product of views",
       {{{20, 31}}, {{17, 40}}, {{18}}},
       OP(relu(matmul(slice(x[0], 1, 1, 24), transpose(slice(x[1], 1, 3, 26))) + slice(x[2], 0, 1)))},
      {"products with a bias", {{{3, 5, 7}}, {{3, 7, 6}}, {{6}}}, OP(tanh(matmul(x[0], x[1]) + x[2]))},
      {"wide lstm",
       {{{3, 7, 172}}, {{172, 43}, -0.2, 0.2}, {{7, 43}}},
       OP(detail::lstm_states(x[0], x[1], x[2], x[2]).first)},
      {"wide gru",
       {{{3, 7, 129}}, {{129, 43}, -0.2, 0.2}, {{7, 43}}, {{129}}},
       OP(detail::gru_states(x[0], x[1], x[2], x[3]))},
      {"batch_norm in NCHW", {{{9, 2, 48, 48}, 3, 5}, {{2}}, {{2}}}, OP(normalised(x[0], x))},
      {"batch_norm in NHWC",
       {{{9, 8, 24, 24}, 3, 5}, {{8}}, {{8}}},
       OP(normalised(with_channels_last(x[0]), x))},
      {"batch_norm, add, relu", {images, {{8}}, {{8}}, images}, OP(relu(normalised(x[0], x) + x[3]))},
      {"batch_norm of odd sizes",
       {odd, {{5}}, {{5}}},
       OP(relu(normalised(with_channels_last(x[0]), x)) + normalised(x[0], x))},
      {"batch_norm of many channels", {{{6, 300}}, {{300}}, {{300}}}, OP(normalised(x[0], x))},
      {"batch_norm of 80 channels",
       {{{2, 80, 9, 9}}, {{80}}, {{80}}},
       OP(normalised(with_channels_last(x[0]), x))},
      {"conv2d, batch_norm, conv2d",
       {{{4, 8, 6, 6}}, {{8}, 0.5, 1}, {{8}, 6, 7}, {{8, 8, 3, 3}, -0.2, 0.2}},
       OP(two_layers(x))},
      {"conv2d in groups",
       {{{2, 4, 9, 8}}, {{6, 2, 3, 2}}},
       OP(conv2d(x[0], x[1], {.stride = {2, 1}, .padding = {2, 1}, .dilation = {2, 1}, .groups = 2}))},
      {"conv2d in NHWC",
       {{{2, 4, 6, 6}}, {{8, 4, 3, 3}}},
       OP(conv2d(x[0], x[1], {.padding = 1, .layout = ImageLayout::nhwc}))},
      {"pooling", {odd}, OP(avg_pool2d(max_pool2d(with_channels_last(x[0]), 2, {1}), 3, {2, 1}))},
  };
}

}  // namespace tachy::check

#undef OP
