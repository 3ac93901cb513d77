#include <algorithm>
#include <cmath>

#include <tachy/core/random_stream.h>
#include <tachy/kernels/cuda/trial.h>

namespace tachy::cuda {
namespace {

/// Calls `function` with a value of the type that a floating-point `dtype` is stored as.
template <class Function>
void with_real_type(DType dtype, const Function& function) {
  dtype == DType::float64   ? function(double{})
  : dtype == DType::float32 ? function(float{})
                            : function(BFloat16{});
}

}  // namespace

Values random_values(int64_t count, DType dtype, uint64_t seed, double centre) {
  RandomStream random(seed);
  Values values(count);
  with_real_type(dtype, [&]<class T>(T) {
    for (double& value : values) value = convert<double>(convert<T>(random.uniform(centre - 1, centre + 1)));
  });
  return values;
}

TrialArray::TrialArray(Gpu& gpu, int64_t count, DType dtype, const Values& pattern)
    : gpu_(gpu), count_(count), dtype_(dtype), memory_(scratch(gpu, count * size_of(dtype), 0xFF)) {
  if (pattern.empty()) return;
  with_real_type(dtype, [&]<class T>(T) {
    std::vector<T> stored(pattern.size());
    std::ranges::transform(pattern, stored.begin(), convert<T, double>);
    auto* first = static_cast<T*>(data());
    gpu.upload(first, stored.data(), stored.size() * sizeof(T));
    for (size_t done = stored.size(); done < count_; done *= 2) {
      TACHY_CHECKED(cudaMemcpyAsync, first + done, first, std::min(done, count_ - done) * sizeof(T),
                    cudaMemcpyDeviceToDevice, gpu.stream());
    }
  });
}

double TrialArray::error(const Values& pattern, double least_scale) const {
  double scale = least_scale;
  for (const double value : pattern) scale = std::max(scale, std::abs(value));
  double largest = 0;
  with_real_type(dtype_, [&]<class T>(T) {
    std::vector<T> part;
    auto expected = pattern.begin();
    for (size_t done = 0; done < count_; done += part.size()) {
      part.resize(std::min(count_ - done, size_t{1} << 20));
      gpu_.download(part.data(), static_cast<T*>(data()) + done, part.size() * sizeof(T));
      for (const T value : part) {
        const double difference = std::abs(convert<double>(value) - *expected);
        largest = is_nan(difference) ? INFINITY : std::max(largest, difference);
        if (++expected == pattern.end()) expected = pattern.begin();
      }
    }
  });
  return largest / scale;
}

double seconds_of(Gpu& gpu, const detail::Step& step, double to_beat) {
  const std::vector steps(4, step);
  std::vector<double> seconds(steps.size());
  step.kernel->run(step.operands, step.workspace);  // the first run loads its code
  gpu.run_timed(std::span(steps).first(1), seconds);
  if (seconds[0] > 2 * to_beat + 1e-4) return seconds[0];
  seconds[0] = 0;
  gpu.run_timed(steps, seconds);
  return std::ranges::min(seconds);
}

}  // namespace tachy::cuda
