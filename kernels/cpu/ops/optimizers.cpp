// An optimiser's step for all its parameters, in one pass over each.

#include <tachy/kernels/common/adam.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/map.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// Elements per task of the thread pool.
constexpr int64_t kOptimizerGrain = 1 << 14;

/// A range of the elements of one parameter.
struct Chunk {
  size_t parameter;
  int64_t first;
  int64_t count;
};

/// `start(steps, rate)` gives a step's `update(gradient, target, count)`, where `target(k)` is the parameter
/// for k = 0, and then each part of the optimiser's state.
template <class T, class Start>
KernelPtr bind_update(const OpCall& call, Start start) {
  std::vector<Chunk> chunks;
  int64_t total = 0;
  for (size_t i = 2; i < call.inputs.size(); ++i) {
    const int64_t count = call.inputs[i].numel();
    for (int64_t first = 0; first < count; first += kOptimizerGrain)
      chunks.push_back({i - 2, first, std::min(kOptimizerGrain, count - first)});
    total += count;
  }
  return make_kernel([chunks, start, outputs = call.inputs.size(),
                      targets = call.outputs.size() / (call.inputs.size() - 2),
                      grain = total < 2 * kOptimizerGrain ? std::ssize(chunks) : 1](Operands x) {
    const auto update = start(static_cast<double>(*x.at<int64_t>(0)), *x.at<double>(1));
    parallel_ranges(std::ssize(chunks), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Chunk& p = chunks[i];
        const auto target = [&](size_t k) { return x.at<T>(outputs + targets * p.parameter + k) + p.first; };
        update(x.at<T>(2 + p.parameter) + p.first, target, p.count);
      }
    });
  });
}

void update_doubles(const AdamStep<double>& step, const double* gradient, double* weight, double* mean,
                    double* square, int64_t count) {
  for (int64_t i = 0; i < count; ++i) step.update(gradient[i], weight[i], mean[i], square[i]);
}

template <class T>
KernelPtr bind_adam(const OpCall& call, void (*update)(const AdamStep<T>&, const T*, T*, T*, T*, int64_t)) {
  return bind_update<T>(call,
                        [update, attrs = call.attrs.as<detail::AdamAttrs>()](double steps, double rate) {
                          return [update, step = AdamStep<T>::make(attrs, steps, rate)](
                                     const T* gradient, const auto& target, int64_t count) {
                            update(step, gradient, target(0), target(1), target(2), count);
                          };
                        });
}

/// It rounds as the op's decomposition does. Without momentum, `velocity` is null.
template <class T>
void descend(const detail::SgdAttrs& attrs, T rate, const T* gradient, T* weight, T* velocity,
             int64_t count) {
  with_wide_vectors([=, decay = static_cast<T>(attrs.weight_decay), momentum = static_cast<T>(attrs.momentum),
                     nesterov = attrs.nesterov] {
    for (int64_t i = 0; i < count; ++i) {
      const T old = weight[i];
      T direction = decay > 0 ? gradient[i] + decay * old : gradient[i];
      if (velocity != nullptr) {
        const T next = velocity[i] = momentum * velocity[i] + direction;
        direction = nesterov ? direction + momentum * next : next;
      }
      weight[i] = old - rate * direction;
    }
  });
}

template <class T>
KernelPtr bind_sgd(const OpCall& call) {
  return bind_update<T>(call, [attrs = call.attrs.as<detail::SgdAttrs>()](double /*steps*/, double rate) {
    return [attrs, rate](const T* gradient, const auto& target, int64_t count) {
      descend(attrs, static_cast<T>(rate), gradient, target(0), attrs.momentum > 0 ? target(1) : nullptr,
              count);
    };
  });
}

}  // namespace

KernelPtr bind_adam_update(const OpCall& call) {
  if (call.outputs.front().dtype == DType::float64) return bind_adam<double>(call, update_doubles);
  return bind_adam<float>(call, map_kernels().adam);
}

bool fits_sgd_kernel(const OpCall& call) {
  const DType dtype = call.outputs.front().dtype;
  return dtype >= DType::float32 && call.outputs.back().dtype == dtype;
}

KernelPtr bind_sgd_update(const OpCall& call) {
  return call.outputs.front().dtype == DType::float64 ? bind_sgd<double>(call) : bind_sgd<float>(call);
}

}  // namespace tachy::cpu
