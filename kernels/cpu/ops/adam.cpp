#include <tachy/kernels/common/adam.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/map.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

/// Elements per task of the thread pool.
constexpr int64_t kAdamGrain = 1 << 14;

void update_doubles(const AdamStep<double>& step, const double* gradient, double* weight, double* mean,
                    double* square, int64_t count) {
  for (int64_t i = 0; i < count; ++i) step.update(gradient[i], weight[i], mean[i], square[i]);
}

/// A range of the elements of one parameter.
struct Chunk {
  size_t parameter;
  int64_t first;
  int64_t count;
};

template <class T>
KernelPtr bind_update(const OpCall& call, void (*update)(const AdamStep<T>&, const T*, T*, T*, T*, int64_t)) {
  std::vector<Chunk> chunks;
  int64_t total = 0;
  for (size_t i = 2; i < call.inputs.size(); ++i) {
    const int64_t count = call.inputs[i].numel();
    for (int64_t first = 0; first < count; first += kAdamGrain)
      chunks.push_back({i - 2, first, std::min(kAdamGrain, count - first)});
    total += count;
  }
  return make_kernel([chunks, update, a = call.attrs.as<detail::AdamAttrs>(), outputs = call.inputs.size(),
                      grain = total < 2 * kAdamGrain ? std::ssize(chunks) : 1](Operands x) {
    const auto step = AdamStep<T>::make(a, static_cast<double>(*x.at<int64_t>(0)), *x.at<double>(1));
    parallel_ranges(std::ssize(chunks), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Chunk& p = chunks[i];
        const auto output = [&](size_t k) { return x.at<T>(outputs + 3 * p.parameter + k) + p.first; };
        update(step, x.at<T>(2 + p.parameter) + p.first, output(0), output(1), output(2), p.count);
      }
    });
  });
}

}  // namespace

KernelPtr bind_adam_update(const OpCall& call) {
  if (call.outputs.front().dtype == DType::float64) return bind_update<double>(call, update_doubles);
  return bind_update<float>(call, map_kernels().adam);
}

}  // namespace tachy::cpu
