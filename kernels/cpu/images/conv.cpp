// Chooses a convolution's algorithm, and gives it its operands in the layouts of conv.h.

#include <tachy/core/cpu.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/selected_algorithms.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/common/elements.h>
#include <tachy/kernels/cpu/images/conv.h>

namespace tachy::cpu {
namespace {

using detail::ConvAttrs;

ConvAlgorithm choose(const OpCall& call, const Conv& conv, const Shape& weight, DType dtype) {
  const ConvAlgorithm wanted = named_for(conv.pass, conv.options.algorithms);
  if (wanted == ConvAlgorithm::tune)
    return detail::tuned_algorithm(
        call, {ConvAlgorithm::winograd, ConvAlgorithm::direct, ConvAlgorithm::gemm}, Device());
  if (wanted != ConvAlgorithm::automatic) return wanted;
  // The transforms of the image need channels to pay for them, and those of the weights need tiles.
  const bool pays = std::min(conv.inputs, conv.outputs) >= 16 * conv.options.stride.height &&
                    std::min(conv.y.height, conv.y.width) >= 3 && conv.batch * conv.y_pixels() >= 256;
  if (pays && detail::fits(ConvAlgorithm::winograd, conv.options, weight, dtype))
    return ConvAlgorithm::winograd;
  // The band of a dilated kernel is mostly pixels that it passes over.
  return dtype == DType::float32 && conv.options.dilation == 1 ? ConvAlgorithm::direct : ConvAlgorithm::gemm;
}

template <class T>
KernelPtr bind_method(const Conv& conv, const ConvAttrs& attrs, ConvAlgorithm algorithm,
                      std::shared_ptr<ConvMethod<T>> method) {
  const size_t bytes = method->workspace_size() * sizeof(T);
  Normaliser<T> first_normaliser(attrs.normalises_x ? conv.inputs : 0, attrs.x_epsilon);
  Normaliser<T> normaliser(attrs.normalises ? conv.outputs : 0, attrs.epsilon);
  return make_kernel(
      bytes,
      [=](Operands x, void* workspace) mutable {
        ConvOperands<T> operands{.first = x.at<T>(0),
                                 .second = x.at<T>(1),
                                 .channels = conv.pass == ConvPass::input_grad ? conv.inputs : conv.outputs,
                                 .relu = attrs.relu};
        size_t next = 2;
        if (attrs.normalises_x) {
          first_normaliser.prepare(x, std::exchange(next, next + 4));
          operands.first_norm = first_normaliser.view();
        }
        if (attrs.addend) operands.addend = x.at<T>(next++);
        if (attrs.normalises) {
          normaliser.prepare(x, std::exchange(next, next + 4));
          operands.norm = normaliser.view();
        }
        operands.result = x.at<T>(next);
        method->run(operands, static_cast<T*>(workspace));
      },
      to_string(algorithm));
}

KernelPtr bind_pass(const OpCall& call) {
  const auto [pass, x, w, y] = detail::ConvShapes(call);
  const ConvAttrs attrs = call.attrs.as<ConvAttrs>();
  const Conv conv{pass,         attrs.options, x[0],
                  x[1],         y[1],          {w[2], w[3]},
                  {x[2], x[3]}, {y[2], y[3]},  current_precision() == Precision::bf16};
  const DType dtype = compute_type(call.outputs.front().dtype);
  if (conv.batch == 0) {  // only a weight's gradient has elements then
    return make_kernel([bytes = call.outputs.front().extent_bytes(), at = call.inputs.size()](Operands out) {
      std::fill_n(out.at<char>(at), bytes, 0);
    });
  }

  std::vector<Layout> wanted;
  for (const auto* layouts : {&call.inputs, &call.outputs}) {
    for (const Layout& each : *layouts) {
      wanted.push_back(each.rank() == 4 ? detail::channels_last(each.shape, dtype)
                                        : Layout::dense(each.shape, DType::float64));  // for a Normaliser
    }
  }
  const ConvAlgorithm algorithm = choose(call, conv, w, dtype);
  if (conv.rounds && algorithm != ConvAlgorithm::gemm && !detail::has_bfloat16_dot())
    detail::warn_once(
        fmt::format("this CPU has no bfloat16 dot product in {}, so bf16 is emulated, and slower than fp32",
                    simd().name));
  Layout& weights = pass == ConvPass::weight_grad ? wanted.back() : wanted[1];
  weights = Layout::dense(w, dtype);
  if (const int64_t tap = w[0] * w[1]; algorithm == ConvAlgorithm::gemm)
    weights.strides =
        pass == ConvPass::input_grad ? Shape(w[1], 1, w[3] * tap, tap) : Shape(1, w[0], w[3] * tap, tap);

  if (dtype == DType::float64)
    return staged(call, wanted, bind_method<double>(conv, attrs, algorithm, gemm_method<double>(conv)));
  const auto make = algorithm == ConvAlgorithm::winograd ? winograd_method
                    : algorithm == ConvAlgorithm::direct ? direct_method
                                                         : gemm_method<float>;
  return staged(call, wanted, bind_method<float>(conv, attrs, algorithm, make(conv)));
}

}  // namespace

KernelPtr bind_conv2d(const OpCall& call) { return bind_pass(call); }
KernelPtr bind_conv2d_input_grad(const OpCall& call) { return bind_pass(call); }
KernelPtr bind_conv2d_weight_grad(const OpCall& call) { return bind_pass(call); }

}  // namespace tachy::cpu
