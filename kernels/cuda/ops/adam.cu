// Adam on many parameters in one launch.

#include <tachy/core/detail/op_attrs.h>
#include <tachy/kernels/cuda/device/memory.h>

namespace tachy::cuda {
namespace {

struct Update {
  struct Parameter {
    void* gradient;
    void* weight;
    void* mean;
    void* square;
    int64_t count;
    int64_t first_block;
  };

  /// On the device, where a graph reads them anew at each launch.
  const int64_t* steps;
  const double* rate;
  detail::AdamAttrs attrs;
  int count;
  Parameter parameters[80];
};

template <class T>
struct Factors {
  T step_size, root_scale, weight_scale;
};

template <class T>
__global__ void __launch_bounds__(kThreads) adam(const __grid_constant__ Update p) {
  constexpr int kLanes = kWidest<T>;
  const detail::AdamAttrs& a = p.attrs;
  if (threadIdx.x == 0) {  // most GPUs are slow at float64
    const auto steps = static_cast<double>(*p.steps);
    const double rate = *p.rate;
    *shared_memory<Factors<T>>() = {static_cast<T>(rate / (1 - std::pow(a.beta1, steps))),
                                    static_cast<T>(1 / std::sqrt(1 - std::pow(a.beta2, steps))),
                                    static_cast<T>(a.decoupled ? 1 - rate * a.weight_decay : 1)};
  }
  __syncthreads();
  const Factors<T> factors = *shared_memory<Factors<T>>();

  int index = 0;
  while (index + 1 < p.count && p.parameters[index + 1].first_block <= blockIdx.x) ++index;
  const Update::Parameter& own = p.parameters[index];
  const int64_t first = (thread_in_grid() - own.first_block * kThreads) * kLanes;
  if (first >= own.count) return;
  const int count = static_cast<int>(own.count - first < kLanes ? own.count - first : kLanes);
  const auto at = [&](void* data) { return static_cast<T*>(data) + first; };
  const auto gradient = load_lanes<T, kLanes>(at(own.gradient), 1, count);
  auto weight = load_lanes<T, kLanes>(at(own.weight), 1, count);
  auto mean = load_lanes<T, kLanes>(at(own.mean), 1, count);
  auto square = load_lanes<T, kLanes>(at(own.square), 1, count);
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    const T g = gradient[i] + static_cast<T>(a.decoupled ? 0 : a.weight_decay) * weight[i];
    mean[i] += static_cast<T>(1 - a.beta1) * (g - mean[i]);
    square[i] = static_cast<T>(a.beta2) * square[i] + static_cast<T>(1 - a.beta2) * g * g;
    const T spread = std::sqrt(square[i]) * factors.root_scale + static_cast<T>(a.epsilon);
    weight[i] = factors.weight_scale * weight[i] - factors.step_size * (mean[i] / spread);
  }
  store_lanes(at(own.weight), 1, count, weight);
  store_lanes(at(own.mean), 1, count, mean);
  store_lanes(at(own.square), 1, count, square);
}

template <class T>
KernelPtr bind_update(Gpu& gpu, const OpCall& call) {
  return make_kernel([&gpu, inputs = call.inputs, attrs = detail::AdamAttrs::from(call.attrs)](
                         void* const* operands, std::byte*) {
    Update p{static_cast<int64_t*>(operands[0]), static_cast<double*>(operands[1]), attrs, 0, {}};
    int64_t blocks = 0;
    for (size_t i = 2; i < inputs.size(); ++i) {
      void* const* own = operands + inputs.size() + 3 * (i - 2);
      p.parameters[p.count++] = {operands[i], own[0], own[1], own[2], inputs[i].numel(), blocks};
      blocks += divided_up(inputs[i].numel(), kThreads * kWidest<T>);
      if (p.count < std::ssize(p.parameters) && i + 1 < inputs.size()) continue;
      launch(gpu, adam<T>, {std::exchange(blocks, 0), 1, sizeof(Factors<T>)}, p);
      p.count = 0;
    }
  });
}

}  // namespace

KernelPtr bind_adam_update(Gpu& gpu, const OpCall& call) {
  return (call.outputs[0].dtype == DType::float64 ? bind_update<double> : bind_update<float>)(gpu, call);
}

}  // namespace tachy::cuda
