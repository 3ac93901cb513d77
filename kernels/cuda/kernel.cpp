#include <numeric>

#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/kernels/cuda/kernel.h>
#include <tachy/kernels/cuda/ops/formulas.h>

namespace tachy::cuda {
namespace {

class Bound final : public detail::Kernel {
 public:
  Bound(Enqueue enqueue, size_t bytes, std::string algorithm)
      : enqueue_(std::move(enqueue)), bytes_(bytes), algorithm_(std::move(algorithm)) {}

  void run(void* const* operands, void* workspace) override {
    enqueue_(operands, static_cast<std::byte*>(workspace));
  }
  size_t workspace_bytes() const override { return bytes_; }
  std::string_view algorithm() const override { return algorithm_; }

 private:
  Enqueue enqueue_;
  size_t bytes_;
  std::string algorithm_;
};

}  // namespace

KernelPtr make_kernel(Enqueue enqueue, size_t workspace_bytes, std::string algorithm) {
  return std::make_unique<Bound>(std::move(enqueue), workspace_bytes, std::move(algorithm));
}

KernelPtr staged(Gpu& gpu, const OpCall& call, const std::vector<Layout>& wanted, KernelPtr kernel,
                 size_t alignment) {
  const std::vector<Layout> given = operands_of(call);
  const size_t count = given.size();
  // The copies see the caller's addresses, and after them those that the kernel gets.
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
  const std::shared_ptr inner(std::move(kernel));
  return make_kernel(
      [=, addresses = std::vector<void*>(2 * count)](void* const* operands, std::byte* workspace) mutable {
        for (size_t i = 0; i < count; ++i) {
          addresses[i] = operands[i];
          addresses[count + i] = offsets[i] ? workspace + *offsets[i] : operands[i];
        }
        before.run(addresses.data());
        inner->run(&addresses[count], workspace + bytes);
        after.run(addresses.data());
      },
      bytes + inner->workspace_bytes(), std::string(inner->algorithm()));
}

std::vector<Layout> operands_of(const OpCall& call) {
  std::vector<Layout> layouts = call.inputs;
  layouts.insert(layouts.end(), call.outputs.begin(), call.outputs.end());
  return layouts;
}

std::vector<Layout> dense_operands_of(const OpCall& call) { return image_operands_of(call, false); }

std::vector<Layout> image_operands_of(const OpCall& call, bool channels_last) {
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
