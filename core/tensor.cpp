#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/deferred_copy.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy {

using namespace detail;

namespace {

void refuse_while_recording(std::string_view caller) {
  if (Recorder::current() == nullptr) return;
  refuse(
      "{}: the host cannot touch a tensor's values inside compile(), because a replay would not do it again; "
      "pass tensors in and out as arguments and results",
      caller);
}

const OpDef kTransfer{"transfer", 0,
                      [](const GradContext& c) -> Gradients { return {c.grad().to(c.input().device())}; }};

}  // namespace

Tensor Tensor::from(std::initializer_list<double> values, const Shape& shape, DType dtype) {
  const NoGrad no_history;
  return detach(from_host(values.begin(), values.size(), DType::float64, shape).to(dtype));
}

Tensor Tensor::from_host(const void* values, size_t count, DType dtype, const Shape& shape) {
  check_shape("Tensor::from", shape);
  if (shape.numel() != static_cast<int64_t>(count)) {
    refuse("Tensor::from: shape {} holds {} values, but {} were given", to_string(shape), shape.numel(),
           count);
  }
  Tensor tensor = allocate_tensor(shape, dtype);
  cpu_backend().upload(address_of(tensor), values, count * size_of(dtype));
  Recorder* recorder = Recorder::current();
  if (recorder == nullptr) return tensor;
  // Each replay must start from these values, even if the function goes on to overwrite them.
  recorder->add_constant(tensor);
  return detach(clone(tensor));
}

const Shape& Tensor::shape() const { return layout_of(*this).shape; }
const Shape& Tensor::strides() const { return layout_of(*this).strides; }
int64_t Tensor::size(int axis) const { return shape()[checked_axis("size", axis, shape())]; }
DType Tensor::dtype() const { return layout_of(*this).dtype; }
Device Tensor::device() const { return impl_of(*this).storage->device; }
bool Tensor::is_contiguous() const { return layout_of(*this).is_dense(); }

Tensor Tensor::operator[](int64_t index) const& { return Tensor(*this)[index]; }

Tensor Tensor::operator[](int64_t index) && {
  if (rank() == 0 || index < -size(0) || index >= size(0)) {
    refuse_index("index {} is out of range for shape {}", index, to_string(shape()));
  }
  if (index < 0) index += size(0);
  return squeeze(slice(std::move(*this), 0, index, index + 1), 0);
}

Tensor Tensor::to(DType dtype) const& { return dtype == this->dtype() ? *this : convert(*this, dtype); }

// A temporary gives up its handle, so that assign() can detect a write that would be lost.
Tensor Tensor::to(DType dtype) && { return dtype == this->dtype() ? std::move(*this) : to(dtype); }
Tensor Tensor::to(Device device) && { return device == this->device() ? std::move(*this) : to(device); }

Tensor Tensor::to(Device device) const& {
  if (device == this->device()) return *this;
  const bool is_on_host = !is_gpu(this->device());
  if (is_on_host && Recorder::current() != nullptr) return send_in_recording(*this, device);
  refuse_while_recording("to(device)");
  if (!is_on_host && is_gpu(device)) return to(Device()).to(device);
  Tensor result = allocate_tensor(shape(), dtype(), device);
  if (is_on_host) {
    const Tensor dense = is_contiguous() ? *this : clone(*this);
    backend_for(device).upload(address_of(result), address_of(dense), numel() * size_of(dtype()));
  } else {
    read("to(device)", address_of(result), numel(), dtype());
  }
  note_history(kTransfer, {*this}, {}, {result});
  return result;
}

void Tensor::read(const char* caller, void* values, size_t count, DType dtype) const {
  refuse_while_recording(caller);
  if (numel() != static_cast<int64_t>(count)) {
    refuse("{}: a tensor of shape {} has {} elements, not {}", caller, to_string(shape()), numel(), count);
  }
  Backend& backend = backend_for(device());
  if (dtype == this->dtype() && is_contiguous()) {
    return backend.download(values, address_of(*this), count * size_of(dtype));
  }
  if (count == 1 && this->dtype() == DType::float32 && dtype == DType::float64) {  // item<double>() of a loss
    float value = 0;
    backend.download(&value, address_of(*this), sizeof value);
    *static_cast<double*>(values) = value;
    return;
  }
  const NoGrad no_history;
  convert(*this, dtype).read(caller, values, count, dtype);
}

void Tensor::write(const void* values, size_t count, DType dtype, int64_t first) const {
  refuse_while_recording("copy_from");
  if (dtype != this->dtype() || !is_contiguous()) {
    refuse("copy_from: needs a contiguous {} tensor, but this is {}{}; use assign(Tensor::from(...))",
           to_string(dtype), is_contiguous() ? "" : "a strided view of ", to_string(this->dtype()));
  }
  if (first < 0 || static_cast<int64_t>(count) > numel() - first) {
    refuse("copy_from: {} values from element {} on do not fit shape {}", count, first, to_string(shape()));
  }
  const size_t size = size_of(dtype);
  make_copies_of(*impl_->storage);
  backend_for(device()).upload(static_cast<std::byte*>(address_of(*this)) + first * size, values,
                               count * size);
  impl_->storage->note_write();
}

}  // namespace tachy
