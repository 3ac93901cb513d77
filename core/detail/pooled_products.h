#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>

// A loop over time multiplies one weight by a few rows at each step. Its gradient is a sum of as many thin
// products, each of which would rewrite the whole gradient. So their factors are stacked, and multiplied at
// once.
namespace tachy::detail {

/// The part of a backward pass that finds the matrices in many thin products, and sums their gradients.
class PooledProducts {
 public:
  /// A matrix in this many thin products or fewer gets its gradient from each.
  static constexpr int kMaxSeparate = 4;

  /// Call it for each input of a matmul that needs a gradient. If the input is a transpose whose own gradient
  /// is not requested, the gradient goes straight to the matrix behind it. It always bypasses the copy that
  /// an eager op saves of shared memory, so that a compiled program, which saves none, sums alike.
  void plan(const Node& product, size_t input, bool input_is_requested);
  /// Takes over the gradient of an input of the node, if that is pooled, and returns whether it has.
  bool accumulate(const Node& node, size_t input, const GradContext& c, bool trains);
  /// Removes and returns what was accumulated under a gradient_key(); undefined if nothing was.
  Tensor finish(const void* key);

 private:
  /// The gradient is `sum` plus each transposed `left` times its `right`.
  struct Pool {
    void multiply();

    int products = 0;
    int64_t rows = 0;
    std::vector<Tensor> left;
    std::vector<Tensor> right;
    Tensor sum;
  };
  struct Use {
    Pool* pool;
    /// The nodes between the matrix and the product; either may be null.
    Node* saved_copy;
    Node* transpose;
  };

  std::unordered_map<const void*, Pool> pools_;
  std::map<std::pair<const Node*, size_t>, Use> uses_;
};

}  // namespace tachy::detail
