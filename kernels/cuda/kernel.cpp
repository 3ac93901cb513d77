#include <numeric>

#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cuda/kernel.h>
#include <tachy/kernels/cuda/ops/formulas.h>

namespace tachy::cuda {

KernelPtr make_kernel(Enqueue enqueue, size_t workspace_bytes, std::string algorithm) {
  auto kernel = std::make_unique<CudaKernel>();
  kernel->enqueue = std::move(enqueue);
  kernel->bytes = workspace_bytes;
  kernel->name = std::move(algorithm);
  return kernel;
}

KernelPtr staged(Gpu& gpu, const OpCall& call, const std::vector<Layout>& wanted, KernelPtr kernel,
                 size_t alignment) {
  const std::vector<Layout> given = operands_of(call);
  const size_t count = given.size();
  // The copies' operands are the caller's addresses, followed by the addresses that the kernel gets.
  Formulas before(gpu);
  Formulas after(gpu);
  std::vector<std::optional<size_t>> offsets(count);
  size_t bytes = 0;
  for (size_t i = 0; i < count; ++i) {
    if (same_places(given[i], wanted[i]) && alignment_of(given[i]) >= alignment) continue;
    Place stage{count + i, wanted[i]};
    stage.layout.offset = 0;
    i < call.inputs.size() ? before.add_copy({i, given[i]}, stage) : after.add_copy(stage, {i, given[i]});
    offsets[i] = bytes;
    bytes += detail::aligned(wanted[i].extent_bytes(), kGpuAlignment);
  }
  if (bytes == 0) return kernel;
  return make_kernel(
      [=, inner = kernel->enqueue, addresses = std::vector<void*>(2 * count)](void* const* operands,
                                                                              std::byte* workspace) mutable {
        for (size_t i = 0; i < count; ++i) {
          addresses[i] = operands[i];
          addresses[count + i] = offsets[i] ? workspace + *offsets[i] : operands[i];
        }
        before.run(addresses.data());
        inner(&addresses[count], workspace + bytes);
        after.run(addresses.data());
      },
      bytes + kernel->bytes, kernel->name);
}

std::vector<Layout> operands_of(const OpCall& call) {
  std::vector<Layout> layouts = call.inputs;
  layouts.insert(layouts.end(), call.outputs.begin(), call.outputs.end());
  return layouts;
}

std::vector<Layout> dense_operands_of(const OpCall& call, bool channels_last) {
  std::vector<Layout> layouts = operands_of(call);
  for (Layout& x : layouts)
    x = channels_last && x.rank() > 2 ? detail::channels_last(x.shape, x.dtype)
                                      : Layout::dense(x.shape, x.dtype);
  return layouts;
}

size_t alignment_of(const Layout& x) { return std::gcd(x.offset_bytes(), kGpuAlignment); }

std::shared_ptr<void> scratch(Gpu& gpu, size_t bytes, int value) {
  const auto storage = detail::Storage::allocate(bytes, gpu.device());
  gpu.fill_bytes(storage->data, value, bytes);
  return {storage, storage->data};
}

}  // namespace tachy::cuda
