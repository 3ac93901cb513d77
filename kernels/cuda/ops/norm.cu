// Norms over rows and the gradient of their input, in float32, with a group of threads for each row. Those
// per channel are in images/batch_norm.cu.

#include <algorithm>
#include <cmath>

#include <tachy/kernels/cuda/device/groups.h>
#include <tachy/kernels/cuda/images/batch_norm.h>

namespace tachy::cuda {
namespace {

struct NormRows {
  const float* x;
  const float* weight;
  /// The bias in the forward pass, and the result's gradient in the backward pass.
  const float* third;
  float* output;
  int64_t rows, size;
  /// Half the root of epsilon.
  float least_size;
  Groups groups;
  /// Whether the mean is subtracted, as in layer norm and not in RMS norm.
  bool centres;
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
  // Halved distances from the row's first value neither overflow nor cancel. They are then scaled to a size
  // of about 1, so that their squares fit.
  const auto distance = [&](int64_t k) { return p.x[row + k] / 2 - (p.centres ? p.x[row] / 2 : 0); };
  float most = p.least_size;
  for (int64_t k = p.groups.first(); k < size; k += p.groups.step())
    most = std::max(most, std::abs(distance(k)));
  most = p.groups.reduce(most, [](float a, float b) { return std::max(a, b); });
  const float scale = 1 / std::min(most, 0x1p100F);
  const float mean = p.centres ? mean_of([&](int64_t k) { return distance(k) * scale; }) : 0;
  const auto centred = [&](int64_t k) { return distance(k) * scale - mean; };
  const float variance = mean_of([&](int64_t k) { return centred(k) * centred(k); });
  const float inverse = 1 / std::sqrt(variance + (p.least_size * scale) * (p.least_size * scale));
  if constexpr (kIsGradient) {
    const auto pull = [&](int64_t k) { return p.third[row + k] * p.weight[k]; };
    const float shift = p.centres ? mean_of(pull) : 0;
    const float slope = mean_of([&](int64_t k) { return pull(k) * centred(k) * inverse; });
    for (int64_t k = p.groups.first(); k < size; k += p.groups.step())
      p.output[row + k] = (pull(k) - shift - centred(k) * inverse * slope) * (inverse * scale / 2);
  } else {
    for (int64_t k = p.groups.first(); k < size; k += p.groups.step())
      p.output[row + k] = centred(k) * inverse * p.weight[k] + p.third[k];
  }
}

template <bool kIsGradient>
KernelPtr bind_direction(Gpu& gpu, const OpCall& call) {
  const auto attrs = call.attrs.as<detail::NormAttrs>();
  if (attrs.is_per_channel())
    return kIsGradient ? bind_batch_norm_grad(gpu, call) : bind_batch_norm(gpu, call);
  const int64_t size = call.inputs[1].numel();
  const int64_t rows = call.inputs[0].numel() / size;
  const Groups groups = Groups::make(rows, size, false);
  const auto enqueue = [=, &gpu, least_size = static_cast<float>(std::sqrt(attrs.epsilon) / 2)](
                           void* const* operands, std::byte*) {
    const auto at = [&](int i) { return static_cast<float*>(operands[i]); };
    launch(gpu, norm_rows<kIsGradient>, groups.grid<float>(rows),
           {at(0), at(1), at(kIsGradient ? 3 : 2), at(kIsGradient ? 4 : 3), rows, size, least_size, groups,
            attrs.kind == detail::NormKind::layer});
  };
  return staged(gpu, call, dense_operands_of(call), make_kernel(enqueue));
}

}  // namespace

KernelPtr bind_norm(Gpu& gpu, const OpCall& call) { return bind_direction<false>(gpu, call); }
KernelPtr bind_norm_grad(Gpu& gpu, const OpCall& call) { return bind_direction<true>(gpu, call); }

}  // namespace tachy::cuda
