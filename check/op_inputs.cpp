#include <tachy/check/op_inputs.h>
#include <tachy/core/autodiff.h>
#include <tachy/core/ops.h>
#include <tachy/core/random_stream.h>
#include <tachy/core/rng.h>

namespace tachy::check {
namespace {

Tensor stored(const Tensor& x, Storage storage) {
  if (storage == Storage::dense || x.rank() == 0) return x;
  if (storage == Storage::spaced && x.rank() < Shape::kMaxRank)
    return squeeze(slice(stack({zeros_like(x), x}, -1), -1, 1), -1);
  return transpose(clone(transpose(x, 0, -1)), 0, -1);
}

}  // namespace

std::vector<Array> draw(const OpCase& op, uint64_t seed) {
  RandomStream random(seed);
  std::vector<Array> arrays;
  arrays.reserve(op.inputs.size());
  for (const Input& input : op.inputs) {
    arrays.push_back(build(input.shape, [&](const Index&) {
      return static_cast<float>(input.choices > 0 ? random.integer(input.choices)
                                                  : random.uniform(input.low, input.high));
    }));
  }
  return arrays;
}

Tensors tensors_of(const OpCase& op, const std::vector<Array>& arrays, DType dtype, Storage storage,
                   Device device) {
  Tensors tensors;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Tensor values = Tensor::from(arrays[i].values, Shape(arrays[i].shape));
    tensors.push_back(
        detach(stored(values.to(op.inputs[i].choices > 0 ? DType::int64 : dtype).to(device), storage)));
  }
  return tensors;
}

Tensor score(const Tensor& y) {
  return sum(Rng(1).uniform(y.shape(), 0.5, 1.5).to(y.dtype()) * (y + 0.25 * square(y)));
}

Tensors floating(const Tensors& inputs) {
  Tensors result = inputs;
  std::erase_if(result, [](const Tensor& x) { return !is_floating(x.dtype()); });
  return result;
}

bool is_differentiable(const OpCase& op) {
  const Tensors inputs = tensors_of(op, draw(op, 0), DType::float32);
  return !floating(inputs).empty() && is_floating(op.op(inputs).dtype());
}

}  // namespace tachy::check
