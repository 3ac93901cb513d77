#include <tachy/core/detail/tensor_impl.h>
#include <tachy/kernels/cuda/kernel.h>

namespace tachy::cuda {

// Downloads the inputs, calls the function and uploads the outputs. It waits, so no CUDA graph can hold it.
KernelPtr bind_host_kernel(Gpu& gpu, const OpCall& call) {
  const std::vector<Layout> dense = dense_operands_of(call);
  std::vector<Tensor> copies;
  copies.reserve(dense.size());
  for (const Layout& x : dense) copies.push_back(detail::allocate_tensor(x.shape, x.dtype));
  const auto enqueue = [&gpu, dense, copies, inputs = call.inputs.size(), attrs = call.attrs](
                           void* const* operands, std::byte*) {
    std::vector<HostArray> arrays;
    arrays.reserve(copies.size());
    for (const Tensor& copy : copies)
      arrays.emplace_back(detail::address_of(copy), copy.shape(), copy.dtype());
    for (size_t i = 0; i < inputs; ++i)
      gpu.download(detail::address_of(copies[i]), operands[i], dense[i].extent_bytes());
    attrs.as<detail::HostKernelAttrs>().function(std::span(arrays).first(inputs),
                                                 std::span(arrays).subspan(inputs));
    for (size_t i = inputs; i < copies.size(); ++i)
      gpu.upload(operands[i], detail::address_of(copies[i]), dense[i].extent_bytes());
  };
  return staged(gpu, call, dense, make_kernel(enqueue));
}

}  // namespace tachy::cuda
