// Compares one of cuDNN's algorithms with the CPU in float64, before it is used for a problem.

#include <cmath>
#include <utility>

#include <tachy/core/detail/gpu_cache.h>
#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/images/convolution.h>
#include <tachy/kernels/cuda/trial.h>

namespace tachy::cuda {
namespace {

using detail::ConvPass;

bool allows_tf32(DType dtype) { return dtype == DType::float32 && current_precision() != Precision::fp32; }

/// Wide enough for Winograd and FFT, and for the rounding of a long sum. TF32 does not pass as float32.
double tolerance_for(DType dtype, double terms) {
  if (dtype == DType::float64) return 1e-11;
  return (dtype == DType::bfloat16 ? 3e-2 : allows_tf32(dtype) ? 5e-3 : 1e-4) + 1e-7 * std::sqrt(terms);
}

/// The layout on the host of operand `index`: dense float64, and of images only the distinct ones.
Layout reference_layout(const OpCall& call, size_t index) {
  const size_t weight = detail::ConvShapes(call).pass == ConvPass::weight_grad ? 2 : 1;
  Shape shape = operands_of(call)[index].shape;
  if (index != weight) shape[0] = distinct_images(shape[0]);
  return Layout::dense(shape, DType::float64);
}

Values result_on_cpu(const OpCall& call, Values first, Values second) {
  if (const detail::ConvShapes shapes(call); shapes.pass == ConvPass::weight_grad) {
    const int64_t batch = shapes.y[0];
    for (int64_t i = 0; i < std::ssize(second); ++i)
      second[i] *= static_cast<double>(repeats_of_image(i / (shapes.y.numel() / batch), batch));
  }
  detail::ConvAttrs attrs = call.attrs.as<detail::ConvAttrs>();
  attrs.options.algorithms = ConvAlgorithm::gemm;
  Values result(reference_layout(call, 2).numel());
  void* const operands[] = {first.data(), second.data(), result.data()};
  const struct FullPrecision {
    FullPrecision() { set_precision(Precision::fp32); }
    ~FullPrecision() { set_precision(before); }
    Precision before = current_precision();
  } full_precision;
  detail::run_once(
      {call.op, attrs, {reference_layout(call, 0), reference_layout(call, 1)}, {reference_layout(call, 2)}},
      operands, Device());
  return result;
}

Values with_channels_last(const Values& dense, const Shape& shape) {
  const int64_t channels = shape[1];
  const int64_t pixels = shape[2] * shape[3];
  Values moved(dense.size());
  auto next = dense.begin();
  for (int64_t start = 0; start < std::ssize(dense); start += channels * pixels) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) moved[start + pixel * channels + channel] = *next++;
    }
  }
  return moved;
}

/// Empty if it agrees.
std::string disagreement(Gpu& gpu, Convolution& convolution, const ConvMethod& method, const OpCall& call,
                         bool channels_last) {
  const Layout& output = call.outputs[0];
  const DType dtype = output.dtype;
  const auto arranged = [&](const Values& dense, const Layout& x) {
    return channels_last ? with_channels_last(dense, x.shape) : dense;
  };
  const Values first = random_values(reference_layout(call, 0).numel(), dtype, 0);
  const Values second = random_values(reference_layout(call, 1).numel(), dtype, 1);
  const TrialArray arrays[] = {{gpu, call.inputs[0].numel(), dtype, arranged(first, call.inputs[0])},
                               {gpu, call.inputs[1].numel(), dtype, arranged(second, call.inputs[1])},
                               {gpu, output.numel(), dtype}};
  void* const operands[] = {arrays[0].data(), arrays[1].data(), arrays[2].data()};
  const size_t bytes = convolution.workspace_bytes(method).value();
  const std::shared_ptr<void> workspace = scratch(gpu, bytes, 0);
  convolution.enqueue(method, operands, workspace.get(), bytes);

  const double terms = call.op.flops(call) / 2 / static_cast<double>(output.numel());
  // A sum of that many products is about this large, though a few such sums may all be near zero.
  const double typical = std::sqrt(terms) / 3;
  const double error = arrays[2].error(arranged(result_on_cpu(call, first, second), output), typical);
  return error <= tolerance_for(dtype, terms) ? "" : fmt::format("its relative error is {:.3g}", error);
}

}  // namespace

std::string problem_name(const OpCall& call, bool channels_last) {
  const detail::ConvShapes shapes(call);
  const DType dtype = call.outputs[0].dtype;
  return fmt::format("{}:{}x{},{},{}", to_string(shapes.pass), shapes.x[0], layer_name(call),
                     channels_last ? "nhwc" : "nchw", allows_tf32(dtype) ? "tf32" : to_string(dtype));
}

bool agrees_with_cpu(Gpu& gpu, Convolution& convolution, const ConvMethod& method, const OpCall& call,
                     bool channels_last) {
  const std::string subject = fmt::format("{} for {}", method.name, problem_name(call, channels_last));
  std::optional<std::string> verdict = detail::recall_verdict(gpu.device(), subject);
  if (!verdict) {
    verdict = disagreement(gpu, convolution, method, call, channels_last);
    detail::remember_verdict(gpu.device(), subject, *verdict);
  }
  return verdict->empty();
}

}  // namespace tachy::cuda
