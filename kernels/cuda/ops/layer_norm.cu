// Layer norm and the gradient of its input, in float32: a group of threads to a row.

#include <cmath>

#include <tachy/kernels/cuda/device/groups.h>

namespace tachy::cuda {
namespace {

struct NormRows {
  const float* x;
  const float* weight;
  /// The bias, or for the gradient that of the result.
  const float* third;
  float* output;
  int64_t rows, size;
  float epsilon;
  Groups groups;
};

template <bool kIsGradient>
__global__ void __launch_bounds__(kThreads, 2) norm_rows(const __grid_constant__ NormRows p) {
  const int64_t size = p.groups.item() < p.rows ? p.size : 0;
  const int64_t row = p.groups.item() * p.size;
  const auto mean_of = [&](const auto& term) {
    float total = 0;
    for (int64_t k = p.groups.first(); k < size; k += p.groups.step()) total += term(k);
    return p.groups.reduce(total, [](float a, float b) { return a + b; }) / static_cast<float>(p.size);
  };
  const float mean = mean_of([&](int64_t k) { return p.x[row + k]; });
  const auto centred = [&](int64_t k) { return p.x[row + k] - mean; };
  const float inverse =
      1 / std::sqrt(mean_of([&](int64_t k) { return centred(k) * centred(k); }) + p.epsilon);
  if constexpr (kIsGradient) {
    const auto pull = [&](int64_t k) { return p.third[row + k] * p.weight[k]; };
    const float shift = mean_of(pull);
    const float slope = mean_of([&](int64_t k) { return pull(k) * centred(k) * inverse; });
    for (int64_t k = p.groups.first(); k < size; k += p.groups.step())
      p.output[row + k] = (pull(k) - shift - centred(k) * inverse * slope) * inverse;
  } else {
    for (int64_t k = p.groups.first(); k < size; k += p.groups.step())
      p.output[row + k] = centred(k) * inverse * p.weight[k] + p.third[k];
  }
}

template <bool kIsGradient>
KernelPtr bind_norm_rows(Gpu& gpu, const OpCall& call) {
  const int64_t size = call.inputs[1].numel();
  const int64_t rows = call.inputs[0].numel() / size;
  const Groups groups = Groups::make(rows, size, false);
  const auto enqueue = [=, &gpu, epsilon = static_cast<float>(call.attrs.reals[0])](void* const* operands,
                                                                                    std::byte*) {
    const auto at = [&](int i) { return static_cast<float*>(operands[i]); };
    launch(gpu, norm_rows<kIsGradient>, groups.grid<float>(rows),
           {at(0), at(1), at(2), at(3), rows, size, epsilon, groups});
  };
  return staged(gpu, call, dense_operands_of(call), make_kernel(enqueue));
}

}  // namespace

KernelPtr bind_layer_norm(Gpu& gpu, const OpCall& call) { return bind_norm_rows<false>(gpu, call); }
KernelPtr bind_layer_norm_grad(Gpu& gpu, const OpCall& call) { return bind_norm_rows<true>(gpu, call); }

}  // namespace tachy::cuda
