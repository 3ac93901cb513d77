// Adam and SGD on many parameters in one launch.

#include <tachy/core/ops/schema.h>
#include <tachy/kernels/common/adam.h>
#include <tachy/kernels/cuda/device/memory.h>

namespace tachy::cuda {
namespace {

template <class Attrs>
struct Update {
  struct Parameter {
    void* gradient;
    /// The weight, and then its optimiser state.
    void* targets[3];
    int64_t count;
    int64_t first_block;
  };

  /// The step count and the learning rate are in device memory, so that a CUDA graph does not freeze them.
  const int64_t* steps;
  const double* rate;
  Attrs attrs;
  int count;
  Parameter parameters[80];
};

/// A thread's few elements of one parameter; none if `count` is not above 0.
template <class T>
struct Share {
  using Values = Pack<T, kWidest<T>>;

  template <class Attrs>
  __device__ explicit Share(const Update<Attrs>& p) {
    int index = 0;
    while (index + 1 < p.count && p.parameters[index + 1].first_block <= blockIdx.x) ++index;
    const auto& own = p.parameters[index];
    gradient = own.gradient;
    targets = own.targets;
    first = (thread_in_grid() - own.first_block * kThreads) * kWidest<T>;
    count = static_cast<int>(own.count - first < kWidest<T> ? own.count - first : kWidest<T>);
  }

  __device__ Values load(const void* data) const {
    return load_lanes<T, kWidest<T>>(static_cast<const T*>(data) + first, 1, count);
  }
  __device__ void store(int target, const Values& values) const {
    store_lanes(static_cast<T*>(targets[target]) + first, 1, count, values);
  }

  const void* gradient;
  void* const* targets;
  int64_t first;
  int count;
};

template <class T>
__global__ void __launch_bounds__(kThreads) adam(const __grid_constant__ Update<detail::AdamAttrs> p) {
  if (threadIdx.x == 0)  // most GPUs are slow at float64
    *shared_memory<AdamStep<T>>() = AdamStep<T>::make(p.attrs, static_cast<double>(*p.steps), *p.rate);
  __syncthreads();
  const AdamStep<T>& step = *shared_memory<AdamStep<T>>();

  const Share<T> own(p);
  if (own.count <= 0) return;
  const auto gradient = own.load(own.gradient);
  auto weight = own.load(own.targets[0]);
  auto mean = own.load(own.targets[1]);
  auto square = own.load(own.targets[2]);
#pragma unroll
  for (int i = 0; i < kWidest<T>; ++i) step.update(gradient[i], weight[i], mean[i], square[i]);
  own.store(0, weight);
  own.store(1, mean);
  own.store(2, square);
}

template <class T>
__global__ void __launch_bounds__(kThreads) sgd(const __grid_constant__ Update<detail::SgdAttrs> p) {
  const Share<T> own(p);
  if (own.count <= 0) return;
  const bool has_velocity = own.targets[1] != nullptr;
  const auto gradient = own.load(own.gradient);
  auto weight = own.load(own.targets[0]);
  auto velocity = has_velocity ? own.load(own.targets[1]) : typename Share<T>::Values{};
  const auto momentum = static_cast<T>(p.attrs.momentum);
  const auto decay = static_cast<T>(p.attrs.weight_decay);
  const auto rate = static_cast<T>(*p.rate);
#pragma unroll
  for (int i = 0; i < kWidest<T>; ++i) {
    const T direction = gradient[i] + decay * weight[i];
    velocity[i] = momentum * velocity[i] + direction;
    weight[i] -= rate * (p.attrs.nesterov ? direction + momentum * velocity[i] : velocity[i]);
  }
  own.store(0, weight);
  if (has_velocity) own.store(1, velocity);
}

template <class Attrs>
KernelPtr bind_update(Gpu& gpu, const OpCall& call, void (*kernel)(Update<Attrs>)) {
  const size_t targets = call.outputs.size() / (call.inputs.size() - 2);
  const auto per_block = static_cast<int64_t>(kThreads * (16 / size_of(call.outputs[0].dtype)));
  return make_kernel(
      [=, &gpu, inputs = call.inputs, attrs = call.attrs.as<Attrs>()](void* const* operands, std::byte*) {
        Update<Attrs> p{static_cast<int64_t*>(operands[0]), static_cast<double*>(operands[1]), attrs, 0, {}};
        int64_t blocks = 0;
        for (size_t i = 2; i < inputs.size(); ++i) {
          auto& own = p.parameters[p.count++] = {operands[i], {}, inputs[i].numel(), blocks};
          std::copy_n(operands + inputs.size() + targets * (i - 2), targets, own.targets);
          blocks += divided_up(own.count, per_block);
          if (p.count < std::ssize(p.parameters) && i + 1 < inputs.size()) continue;
          launch(gpu, kernel, {std::exchange(blocks, 0), 1, sizeof(AdamStep<double>)}, p);
          p.count = 0;
        }
      });
}

}  // namespace

KernelPtr bind_adam_update(Gpu& gpu, const OpCall& call) {
  return bind_update(gpu, call, call.outputs[0].dtype == DType::float64 ? adam<double> : adam<float>);
}

KernelPtr bind_sgd_update(Gpu& gpu, const OpCall& call) {
  return bind_update(gpu, call, call.outputs[0].dtype == DType::float64 ? sgd<double> : sgd<float>);
}

}  // namespace tachy::cuda
