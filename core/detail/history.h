#pragma once

#include <memory>
#include <vector>

#include <tachy/core/detail/tensor_impl.h>

// Which weights a tensor came from, and when its history can go.
//
// A running total of losses would hold the history of every training step, although a gradient can no longer
// pass through weights that have been overwritten. So a node is released, which drops its inputs, once a
// weight behind it has been overwritten and so has a later history of that weight that is still held. The one
// step of grace lets a loss serve several optimisers in turn. A node is spared while it leads to another
// weight that waits for its gradient, as a loss does that is summed over several updates of a teacher.
namespace tachy::detail {

/// Makes it a weight: a tensor that is trained, or that a gradient has been taken against.
void mark_weight(const Tensor& tensor);

/// What lies behind a node, at any distance.
struct Ancestry {
  /// Whether `weight` is behind the node.
  bool has(const Tensor& weight) const;
  /// Whether the result of a compiled function is, that may have come from `weight`.
  bool has_result_of(const Tensor& weight) const;

  /// Sorted by owner.
  std::vector<std::weak_ptr<TensorImpl>> weights;
  /// The `sources` of the results of compiled functions.
  StorageSet sources;
};

/// Null if there is nothing in it. Nodes remember theirs, so a history that grows costs only its new part.
std::shared_ptr<const Ancestry> ancestry_of(Node& node);

/// Whether `weight` may be behind a node that has been released.
bool may_have_come_from(const Node& released, const Tensor& weight);

/// Call it for each new node. It may release older ones.
void watch_weights(const std::shared_ptr<Node>& node, const std::vector<Tensor>& outputs, bool are_views);

/// Call it for an op without a gradient. It sets TensorImpl::trained of the outputs.
void pass_on_weight(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

/// What TensorImpl::trained is for a copy of this tensor without its history.
std::weak_ptr<Storage> weight_behind(const TensorImpl& impl);

/// The nodes of a backward pass. While it lives this thread releases no node, and other threads leave these
/// nodes their inputs.
class HeldNodes {
 public:
  HeldNodes();
  ~HeldNodes();
  HeldNodes(const HeldNodes&) = delete;
  HeldNodes& operator=(const HeldNodes&) = delete;

  /// After this, the node's inputs may be read unless it is released.
  void add(const std::shared_ptr<Node>& node);
  void sort_by_sequence_number();
  const std::vector<std::shared_ptr<Node>>& all() const { return nodes_; }

 private:
  std::vector<std::shared_ptr<Node>> nodes_;
};

}  // namespace tachy::detail
