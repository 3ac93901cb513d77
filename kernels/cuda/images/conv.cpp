// Chooses a convolution's layout and method.

#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/images/convolution.h>

namespace tachy::cuda {
namespace {

/// In the order in which they are tried.
std::vector<ConvAlgorithm> families_of(ConvAlgorithm named) {
  using enum ConvAlgorithm;
  if (named == winograd) return {winograd_fused, winograd_nonfused};
  if (named == gemm) return {gemm, implicit_gemm};
  return {named == direct ? implicit_gemm : named};
}

ConvMethod choose(Gpu& gpu, Convolution& convolution, const OpCall& call, bool channels_last) {
  const ConvAlgorithms algorithms = call.attrs.as<detail::ConvAttrs>().options.algorithms;
  const detail::ConvPass pass = detail::ConvShapes(call).pass;
  const ConvAlgorithm named = named_for(pass, algorithms);
  if (named == ConvAlgorithm::automatic || named == ConvAlgorithm::tune)
    return tuned_method(gpu, convolution, call, channels_last);
  bool fits = false;
  for (const ConvAlgorithm family : families_of(named)) {
    for (const ConvMethod& method : convolution.methods()) {
      if (method.family != family || !convolution.workspace_bytes(method)) continue;
      if (agrees_with_cpu(gpu, convolution, method, call, channels_last)) return method;
      fits = true;
    }
  }
  const std::string algorithm =
      fmt::format("{}{}", is_deterministic() ? "deterministic " : "", to_string(named));
  const std::string misfit = fmt::format(
      "{} for the {} pass of {} in {} and {}",
      fits ? "cuDNN's " + algorithm + " disagrees with the CPU" : "cuDNN has no " + algorithm,
      to_string(pass), layer_name(call), to_string(call.outputs[0].dtype), channels_last ? "NHWC" : "NCHW");
  if (!algorithms.where_it_fits)
    detail::refuse("conv2d: {}; name another algorithm or layout, or auto", misfit);
  ConvMethod method = tuned_method(gpu, convolution, call, channels_last);
  detail::warn_once(fmt::format("{}, so {} runs there", misfit, method.name));
  return method;
}

KernelPtr bind_pass(Gpu& gpu, const OpCall& call) {
  if (call.inputs[0].numel() == 0) {  // only a weight's gradient has elements then
    return make_kernel([&gpu, bytes = call.outputs[0].extent_bytes()](void* const* operands, std::byte*) {
      gpu.fill_bytes(operands[2], 0, bytes);
    });
  }
  // With `automatic` it follows its operands, which compile() has laid out. float64 has few kernels for NHWC.
  const ImageLayout layout = call.attrs.as<detail::ConvAttrs>().options.layout;
  const bool channels_last =
      call.outputs[0].dtype != DType::float64 &&
      (layout == ImageLayout::automatic ? std::ranges::any_of(operands_of(call), detail::is_channels_last)
                                        : layout == ImageLayout::nhwc);
  const auto convolution = std::make_shared<Convolution>(gpu, call, channels_last);
  const ConvMethod method = choose(gpu, *convolution, call, channels_last);
  const size_t bytes = convolution->workspace_bytes(method).value();
  const auto enqueue = [=](void* const* operands, std::byte* workspace) {
    convolution->enqueue(method, operands, workspace, bytes);
  };
  return staged(gpu, call, image_operands_of(call, channels_last), make_kernel(enqueue, bytes, method.name),
                16);
}

}  // namespace

KernelPtr bind_conv2d(Gpu& gpu, const OpCall& call) { return bind_pass(gpu, call); }
KernelPtr bind_conv2d_input_grad(Gpu& gpu, const OpCall& call) { return bind_pass(gpu, call); }
KernelPtr bind_conv2d_weight_grad(Gpu& gpu, const OpCall& call) { return bind_pass(gpu, call); }

}  // namespace tachy::cuda
