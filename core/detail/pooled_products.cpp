#include <algorithm>
#include <utility>

#include <tachy/core/detail/pooled_products.h>
#include <tachy/core/detail/shared_memory.h>
#include <tachy/core/detail/sparse_gradients.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/views.h>

namespace tachy::detail {
namespace {

/// A pool is multiplied once it has this many rows, which bounds the memory that it keeps.
constexpr int64_t kPooledRows = 1024;

bool is_plain_transpose(const Node* node) {
  return node != nullptr && node->op == &ops::permute && !node->released && !node->overwritten &&
         node->attrs.as<PermuteAttrs>().inverse[0] == 1;
}

}  // namespace

void PooledProducts::plan(const Node& product, size_t input, bool input_is_requested) {
  const TensorImpl& saved = impl_of(product.inputs[input]);
  const TensorImpl& factor = impl_of(original_of(product.inputs[input]));
  const Shape& shape = factor.layout.shape;
  if (shape.rank() != 2) return;
  // Stacking copies the factors, which pays only if they are smaller than the gradient.
  const int64_t rows = product.outputs.front().layout.shape[input == 0 ? 1 : 0];
  if (rows * (shape[0] + shape[1]) > shape.numel()) return;
  Node* const transpose =
      !input_is_requested && is_plain_transpose(factor.node.get()) ? factor.node.get() : nullptr;
  Pool& pool = pools_[gradient_key(transpose != nullptr ? impl_of(transpose->inputs.front()) : factor)];
  ++pool.products;
  uses_.emplace(std::pair(&product, input),
                Use{&pool, &saved != &factor ? saved.node.get() : nullptr, transpose});
}

bool PooledProducts::accumulate(const Node& node, size_t input, const GradContext& c, bool trains) {
  const auto use = uses_.find({&node, input});
  if (use == uses_.end() || use->second.pool->products <= kMaxSeparate) return false;
  Pool& pool = *use->second.pool;
  Tensor left = input == 0 ? transpose(c.grad()) : c.input(0);
  Tensor right = input == 0 ? transpose(c.input(1)) : c.grad();
  if (use->second.transpose != nullptr) std::swap(left, right);
  for (Node* bypassed : {use->second.saved_copy, use->second.transpose}) {
    if (trains && bypassed != nullptr) bypassed->is_spent = true;
  }
  pool.rows += left.size(0);
  pool.left.push_back(std::move(left));
  pool.right.push_back(std::move(right));
  if (pool.rows >= kPooledRows) pool.multiply();
  return true;
}

Tensor PooledProducts::finish(const void* key) {
  const auto found = pools_.find(key);
  if (found == pools_.end()) return {};
  found->second.multiply();
  return std::exchange(found->second.sum, {});
}

void PooledProducts::Pool::multiply() {
  if (left.empty()) return;
  // In the order of the forward pass, the parts may already lie side by side in a compiled program.
  std::ranges::reverse(left);
  std::ranges::reverse(right);
  const Tensor product = matmul(transpose(concatenate(left, 0)), concatenate(right, 0));
  sum = sum.defined() ? product + sum : product;
  left.clear();
  right.clear();
  rows = 0;
}

}  // namespace tachy::detail
