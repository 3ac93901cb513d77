#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/random_stream.h>
#include <tachy/kernels/cuda/validation.h>

namespace tachy::cuda {
namespace {

Tensor host_tensor(const Layout& layout) {
  return detail::make_tensor(detail::Storage::allocate(layout.extent_bytes(), Device()), layout);
}

}  // namespace

Shape distinct_images(Shape images) {
  images[0] = std::min<int64_t>(images[0], 3);
  return images;
}

Tensor image_counts(int64_t batch) {
  const Shape shape = distinct_images({batch, 1, 1, 1});
  return reshape(ceil((batch - arange(shape[0], DType::float64)) / shape[0]), shape);
}

Tensor random_values(const Shape& shape, DType dtype, uint64_t seed, double centre) {
  RandomStream random(seed);
  std::vector<double> values(shape.numel());
  for (double& value : values) value = random.uniform(centre - 1, centre + 1);
  return Tensor::from(values, shape).to(dtype).to(DType::float64);
}

TestOperand::TestOperand(Gpu& gpu, const Layout& layout, const Tensor& values)
    : gpu_(gpu), layout_(layout), memory_(scratch(gpu, layout.extent_bytes(), 0xFF)) {
  if (!values.defined()) return;
  const Tensor host = host_tensor(layout);
  for (int64_t i = 0; i < host.size(0); ++i) host[i].assign(values[i % values.size(0)].to(layout.dtype));
  gpu.upload(data(), detail::address_of(host), layout.extent_bytes());
}

double TestOperand::relative_error(const Tensor& expected, double least_scale) const {
  const Tensor host = host_tensor(layout_);
  gpu_.download(detail::address_of(host), data(), layout_.extent_bytes());
  double largest = 0;
  for (int64_t i = 0; i < host.size(0); ++i) {
    const auto difference = max(abs(host[i] - expected[i % expected.size(0)])).item<double>();
    largest = is_nan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest / std::max(least_scale, max(abs(expected)).item<double>());
}

double benchmark(Gpu& gpu, const std::function<void()>& enqueue, double to_beat) {
  const KernelPtr kernel = make_kernel([&](void* const*, std::byte*) { enqueue(); });
  const std::vector steps(4, detail::Step{kernel.get(), nullptr, nullptr});
  std::vector<double> seconds(steps.size());
  enqueue();  // the first run loads the kernel's code
  gpu.run_timed(std::span(steps).first(1), seconds);
  if (seconds[0] > 2 * to_beat + 1e-4) return seconds[0];
  seconds[0] = 0;
  gpu.run_timed(steps, seconds);
  return std::ranges::min(seconds);
}

}  // namespace tachy::cuda
