// A GPU's limits for profiles: the rates of a large product, in the current precision, and of a large copy.

#include <algorithm>
#include <chrono>

#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops/schema.h>
#include <tachy/kernels/cuda/peaks.h>

namespace tachy::cuda {
namespace {

/// The shortest time of `op` on square matrices of zeros.
double seconds_on_squares(Device device, const detail::OpDef& op, const detail::Attrs& attrs, size_t inputs,
                          int64_t side) {
  detail::Backend& backend = detail::backend_for(device);
  const auto square = detail::Layout::dense({side, side}, DType::float32);
  const auto kernel = backend.bind({op, attrs, std::vector(inputs, square), {square}});
  const auto input = detail::Storage::allocate(square.extent_bytes(), device, true);
  const auto output = detail::Storage::allocate(square.extent_bytes(), device);
  const auto workspace = detail::Storage::allocate(kernel->workspace_bytes(), device);
  std::vector operands(inputs, input->data);
  operands.push_back(output->data);
  const std::vector steps(3, detail::Step{kernel.get(), operands.data(), workspace->data});
  std::vector<double> seconds(steps.size());
  backend.run_timed(steps, seconds);
  return std::ranges::min(seconds);
}

}  // namespace

detail::Peaks measure_peaks(Device device) {
  static constexpr detail::OpDef kCopy{"copy", detail::kElementwise};
  using Clock = std::chrono::steady_clock;
  detail::Peaks peaks{0, {0}};
  // The sides double until a round is slow, which on the simulator is soon. A library's first calls are slow
  // anyway.
  for (int64_t side = 16, slow_rounds = 0; side <= 4096 && slow_rounds < 2; side *= 2) {
    const auto start = Clock::now();
    const double product = seconds_on_squares(device, detail::ops::matmul, detail::Epilogue(), 2, side);
    const double copy = seconds_on_squares(device, kCopy, detail::Formula::single(detail::Fn::copy), 1, side);
    peaks.flops = std::max(peaks.flops, 2.0 * side * side * side / product);
    peaks.bandwidths.front() = std::max(peaks.bandwidths.front(), 2.0 * side * side * sizeof(float) / copy);
    slow_rounds = Clock::now() - start > std::chrono::milliseconds(50) ? slow_rounds + 1 : 0;
  }
  return peaks;
}

}  // namespace tachy::cuda
