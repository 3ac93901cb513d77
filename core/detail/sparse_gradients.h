#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>

// The gradient of a slice or of a lookup (take, gather) is as large as the tensor that it reads, and mostly
// zeros. Summing one per step would make the gradient of a loop over x[t] quadratic. So when a tensor is read
// in many parts, the gradient of each part goes straight into one buffer, bypassing the views in between.
namespace tachy::detail {

/// The layouts that the outputs of `node` would have if its input had the layout `input`. Empty unless it is
/// a slice, split, permute or reshape that can be a view of that layout.
std::vector<Layout> view_layouts(const Node& node, const Layout& input);

/// The index of a take or a gather, with one entry per element of its output, as scatter_add() takes it.
Tensor scatter_index(const GradContext& c);

/// What identifies a tensor in a backward pass: the address of its Node::Output or, for a leaf, of itself.
const void* gradient_key(const TensorImpl& impl);

/// The gradient of one tensor, accumulated from the gradients of its parts. A `region` is the layout of a
/// part within a contiguous tensor of the full shape.
class GradientBuffer {
 public:
  GradientBuffer(const Shape& shape, DType dtype) : shape_(shape), dtype_(dtype) {}

  void add(Layout region, const Tensor& gradient);
  /// Adds the gradient of a lookup in `region`. Lookups along one axis of one region share a scatter_add().
  void add_lookup(const Layout& region, int axis, const Tensor& index, const Tensor& gradient);
  /// The sum, which can be differentiated again; undefined if nothing was added.
  Tensor finish() &&;

 private:
  struct Lookups {
    Layout region;
    int axis;
    std::vector<Tensor> indices = {};
    std::vector<Tensor> gradients = {};
  };

  /// Keeps the gradient if its region is a slice along the axis of `slices_` that overlaps no other.
  bool add_slice(const Layout& region, const Tensor& gradient);
  Tensor joined_slices() const;

  Shape shape_;
  DType dtype_;
  /// The gradients of slices along one axis, by their starts. They are concatenated, and not added to `sum_`.
  std::map<int64_t, Tensor> slices_;
  int axis_ = 0;
  Tensor sum_;
  std::vector<Layout> regions_;
  std::vector<Tensor> gradients_;
  /// Keyed by the axis and the region's offset, shape and strides.
  std::map<std::vector<int64_t>, Lookups> lookups_;
};

/// The part of a backward pass that finds the tensors read in many parts, and keeps their GradientBuffers.
class SparseGradients {
 public:
  /// With this many slices and lookups of a tensor or fewer, full-size gradients take fewer ops.
  static constexpr int kMaxDenseParts = 4;

  /// Call it for each node that a gradient will pass through, oldest first. An input whose own gradient is
  /// requested cannot be bypassed.
  void plan(const Node& node, bool input_is_requested);
  /// Whether accumulate() replaces the gradient function of `node`.
  bool handles(const Node& node) const;
  /// `grads` are those of the node's outputs, undefined where none arrived.
  void accumulate(const Node& node, const GradContext& c, const std::vector<Tensor>& grads);
  /// Adds the gradient of a tensor that set_item() made. It takes over the memory, to add parts in place.
  void carry(const Tensor& version, const Tensor& gradient);
  /// Removes and returns what was accumulated under a gradient_key(); undefined if nothing was.
  Tensor finish(const void* key);

 private:
  /// A tensor at the start of a chain of views, and the number of slices and lookups below it.
  struct Base {
    GradientBuffer buffer;
    int parts = 0;
    /// Whether set_item() made it. Its slices are then added to `carried`, which all its versions share.
    bool is_version = false;
    Tensor carried = {};
  };
  /// The regions of a base that the input of a view or a lookup covers, and that a view's outputs cover.
  struct Use {
    Base* base;
    Layout source;
    std::vector<Layout> regions;
  };

  std::unordered_map<const void*, Base> bases_;
  std::unordered_map<const Node*, Use> uses_;
};

}  // namespace tachy::detail
