#pragma once

#include <memory>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>

// Tracks which weights a tensor was computed from, and frees the autodiff graphs of earlier training steps.
//
// A running total of losses would keep the graph of every step, although no gradient can pass through weights
// that have been overwritten. So a node is released, which drops its inputs, when one of its weights is used
// again two updates later. The one step of delay lets a loss serve several optimisers in turn. A node is kept
// while it leads to another weight whose gradient is still pending, as in a loss that is summed over several
// updates of a teacher.
namespace tachy::detail {

/// Marks `tensor` as a weight: a tensor that is trained, or that a gradient has been taken against.
void mark_weight(const Tensor& tensor);

/// The weights and compiled results among a node's ancestors. The weights form a list of levels, each at
/// least twice as large as the last, so that the nodes of a deep network share most of them.
struct Ancestry {
  using Weight = std::weak_ptr<TensorImpl>;

  bool has(const Weight& weight) const;
  bool has(const Tensor& weight) const { return has(TensorAccess::pointer(weight)); }
  /// Whether an ancestor is a compiled function's result that may have been computed from `weight`.
  bool has_result_of(const Tensor& weight) const;

  /// The weights of this level, sorted by owner; the other levels; and the number of weights in all.
  std::vector<Weight> weights = {};
  std::shared_ptr<const Ancestry> rest = {};
  size_t size = 0;
  /// The union of TensorImpl::sources over the ancestors, or null.
  std::shared_ptr<const StorageSet> sources = {};
};

/// Null if the ancestry is empty. Nodes cache theirs, so a growing history costs only its new nodes.
std::shared_ptr<const Ancestry> ancestry_of(Node& node);

/// Whether `weight` may be an ancestor of a node that has been released.
bool may_have_come_from(const Node& released, const Tensor& weight);

/// Whether any of `weights`, which are marked and have no history, may be an ancestor of `node`.
bool may_depend_on(Node& node, const std::vector<Tensor>& weights);

/// Releases a new node. `reachable` are all its ancestors that have a handle outside its history, so that a
/// gradient against any other tensor is known not to pass through it.
void release_with_ancestors(Node& node, std::vector<Ancestry::Weight> reachable);

/// Registers a new node with the weights that it depends on, which may release nodes of earlier steps.
void watch_weights(const std::shared_ptr<Node>& node, const std::vector<Tensor>& outputs, bool are_views);

/// Propagates TensorImpl::source_weight through an op that has no gradient.
void pass_on_weight(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

/// The value of TensorImpl::source_weight for a detached copy of this tensor.
std::weak_ptr<Storage> weight_behind(const TensorImpl& impl);

/// The nodes of a backward pass. While it exists, this thread releases no node, and other threads do not drop
/// the inputs of these nodes.
struct HeldNodes {
  HeldNodes();
  ~HeldNodes();
  HeldNodes(const HeldNodes&) = delete;
  HeldNodes& operator=(const HeldNodes&) = delete;

  /// After this, the node's inputs may be read unless it is released.
  void add(const std::shared_ptr<Node>& node);

  std::vector<std::shared_ptr<Node>> nodes;
};

}  // namespace tachy::detail
