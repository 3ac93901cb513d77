#include <tachy/core/detail/fail.h>
#include <tachy/nn/sequential.h>

namespace tachy::nn {

Sequential::Sequential(std::initializer_list<Layer> layers) {
  for (const Layer& layer : layers) append(layer);
}

void Sequential::append(const Layer& layer) {
  if (!layer.call_) detail::refuse("Sequential: layer {} is a null function", size());
  if (layer.module_ != nullptr) add_member({.name = std::to_string(size()), .child = layer.module_});
  calls_.push_back(layer.call_);
}

Tensor Sequential::operator()(const Tensor& x) const {
  Tensor result = x;
  for (const auto& call : calls_) result = call(result);
  return result;
}

}  // namespace tachy::nn
