#include <algorithm>
#include <limits>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/deferred_copy.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/history.h>
#include <tachy/core/detail/pooled_products.h>
#include <tachy/core/detail/shared_memory.h>
#include <tachy/core/detail/sparse_gradients.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/detail/write_history.h>
#include <tachy/core/ops.h>

namespace tachy {

using namespace detail;

namespace detail {

const OpDef& GradContext::op() const { return *node_->op; }

const Attrs& GradContext::attrs() const { return node_->attrs; }

const Layout& GradContext::input_layout(size_t i) const { return layout_of(node_->inputs[i]); }

const Tensor& GradContext::input(size_t i) const {
  const Tensor& tensor = node_->inputs[i];
  const Storage& storage = *impl_of(tensor).storage;
  if (storage.version != node_->input_versions[i] || has_foreign_write(storage, *node_)) {
    refuse(
        "grad: an input of {} with shape {} was overwritten after its use; take the gradient before the "
        "write",
        node_->op->name, to_string(tensor.shape()));
  }
  return tensor;
}

Tensor GradContext::output(size_t i) const {
  if (has_foreign_write(*node_->outputs[i].storage, *node_))
    refuse("grad: the result of {} was overwritten by another library", node_->op->name);
  if (node_->output_has_changed) {
    if (!op().is_pure())
      refuse("grad: the result of {} was overwritten; write to a clone() of it", op().name);
    return apply_many(op(), inputs(), attrs(), map_to_vector(node_->outputs, &Node::Output::layout))[i];
  }
  Tensor tensor = make_tensor(node_->outputs[i].storage, node_->outputs[i].layout);
  TensorImpl& impl = impl_of(tensor);
  impl.node = node_;
  impl.output_index = i;
  impl.sequence_number = node_->sequence_number;
  return tensor;
}

Tensor GradContext::grad(size_t i) const {
  const auto& [storage, layout] = node_->outputs[i];
  return grads_[i].defined() ? grads_[i] : zeros(layout.shape, layout.dtype, storage->device);
}

std::vector<Tensor> GradContext::inputs() const {
  return map_to_vector(std::views::iota(size_t{0}, input_count()), [&](size_t i) { return input(i); });
}

std::vector<Tensor> GradContext::outputs() const {
  return map_to_vector(std::views::iota(size_t{0}, grads_.size()), [&](size_t i) { return output(i); });
}

std::vector<Tensor> GradContext::grads() const {
  return map_to_vector(std::views::iota(size_t{0}, grads_.size()), [&](size_t i) { return grad(i); });
}

}  // namespace detail

namespace {

/// One backward pass. Nothing in it recurses, so a history may be of any depth.
class Backward {
 public:
  Backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& wrt) {
    for (const Tensor& tensor : wrt) {
      entry_of(tensor).wanted[impl_of(tensor).output_index] = true;
      oldest_ = std::min(oldest_, impl_of(tensor).sequence_number);
      if (impl_of(tensor).is_parameter) impl_of(tensor).is_trainable = trains_ = true;
    }
    collect_nodes(outputs, wrt);
    for (const auto& node : held_.nodes) {
      entries_[node.get()].leads_to_wrt =
          node->released
              ? std::ranges::any_of(wrt, [&](const Tensor& x) { return may_have_come_from(*node, x); })
              : std::ranges::any_of(node->inputs, [&](const Tensor& x) { return needs_gradient(x); });
    }
    if (met_no_grad_ && std::ranges::none_of(outputs, [&](const Tensor& x) { return needs_gradient(x); })) {
      refuse(
          "grad: the output has no history that leads to wrt, and a part of it was computed under NoGrad or "
          "no_grad()");
    }
    plan_sparse_gradients();
    plan_pooled_products();
  }

  void add(const Tensor& tensor, const Tensor& gradient) {
    add_to(entry_of(tensor).grads[impl_of(tensor).output_index], gradient);
  }

  void run() {
    for (size_t i = held_.nodes.size(); i-- > 0;) pass_through(held_.nodes[i]);
  }

  /// Undefined if no gradient reached `tensor`.
  Tensor gradient_of(const Tensor& tensor) {
    Tensor& total = entry_of(tensor).grads[impl_of(tensor).output_index];
    add_to(total, sparse_.finish(gradient_key(impl_of(tensor))));
    add_to(total, products_.finish(gradient_key(impl_of(tensor))));
    return total;
  }

 private:
  /// The gradients so far of a node's outputs, or of a leaf tensor, and which of them were requested.
  struct Entry {
    std::vector<Tensor> grads;
    std::vector<bool> wanted;
    bool visited = false;
    bool leads_to_wrt = false;
  };

  static void add_to(Tensor& total, const Tensor& gradient) {
    if (gradient.defined()) total = total.defined() ? total + gradient : gradient;
  }

  static const void* key_of(const TensorImpl& impl) {
    return impl.node ? static_cast<const void*>(impl.node.get()) : &impl;
  }

  Entry& entry_of(const Tensor& tensor) {
    const TensorImpl& impl = impl_of(tensor);
    Entry& entry = entries_[key_of(impl)];
    const size_t count = impl.node ? impl.node->outputs.size() : impl.output_index + 1;
    entry.grads.resize(count);
    entry.wanted.resize(count);
    return entry;
  }

  bool needs_gradient(const Tensor& tensor) const {
    const TensorImpl& impl = impl_of(tensor);
    const auto found = entries_.find(key_of(impl));
    if (found == entries_.end() || !is_floating(impl.layout.dtype)) return false;
    return found->second.leads_to_wrt || found->second.wanted[impl.output_index];
  }

  /// Collects the ancestors of `outputs` that were created after the oldest tensor of `wrt`, oldest first.
  void collect_nodes(const std::vector<Tensor>& outputs, const std::vector<Tensor>& wrt) {
    const bool only_parameters =
        std::ranges::all_of(wrt, [](const Tensor& x) { return impl_of(x).is_parameter; });
    std::vector<const Tensor*> pending = map_to_vector(outputs, [](const Tensor& x) { return &x; });
    while (!pending.empty()) {
      const Tensor& tensor = *pending.back();
      pending.pop_back();
      const TensorImpl& impl = impl_of(tensor);
      met_no_grad_ |= impl.origin == Origin::no_grad && impl.sequence_number > oldest_;
      if (Recorder* recorder = Recorder::current()) recorder->note_reached(tensor);
      if (impl.sequence_number <= oldest_ || !is_floating(impl.layout.dtype)) continue;
      if (impl.origin == Origin::compiled && !needs_gradient(tensor)) {
        refuse(
            "grad: the output depends on the result of a compiled function, or on what it wrote, which has "
            "no "
            "history; call grad inside that function, or detach() the value if it is a constant");
      }
      if (!impl.node || std::exchange(entry_of(tensor).visited, true)) continue;
      // A training step that reads from a replay buffer should not walk through all the writes to it.
      if (only_parameters && is_write(*impl.node) && !may_depend_on(*impl.node, wrt)) continue;
      held_.add(impl.node);
      if (impl.node->released) continue;
      for (const Tensor& input : impl.node->inputs) pending.push_back(&input);
    }
    std::ranges::sort(held_.nodes, {}, &Node::sequence_number);
  }

  void plan_sparse_gradients() {
    const auto reads_part = [](const auto& node) { return node->op->has(kReadsPart); };
    if (std::ranges::count_if(held_.nodes, reads_part) <= SparseGradients::kMaxDenseParts) return;
    for (const auto& node : held_.nodes) {
      if (node->released || !needs_gradient(node->inputs.front())) continue;
      const Tensor& input = node->inputs.front();
      sparse_.plan(*node, entry_of(input).wanted[impl_of(input).output_index]);
    }
  }

  void plan_pooled_products() {
    const auto is_product = [](const auto& node) { return node->op == &ops::matmul && !node->released; };
    if (std::ranges::count_if(held_.nodes, is_product) <= PooledProducts::kMaxSeparate) return;
    for (const auto& node : held_.nodes) {
      for (size_t i = 0; is_product(node) && i < node->inputs.size(); ++i) {
        const Tensor& input = original_of(node->inputs[i]);
        if (needs_gradient(input))
          products_.plan(*node, i, entry_of(input).wanted[impl_of(input).output_index]);
      }
    }
  }

  void pass_through(const std::shared_ptr<Node>& node) {
    Entry& entry = entries_[node.get()];
    if (!entry.leads_to_wrt) return;
    bool owns_grad = false;
    for (size_t i = 0; i < entry.grads.size(); ++i) {
      const Tensor of_parts = sparse_.finish(&node->outputs[i]);
      owns_grad = of_parts.defined() && !entry.wanted[i];
      add_to(entry.grads[i], of_parts);
      add_to(entry.grads[i], products_.finish(&node->outputs[i]));
    }
    const bool is_sparse = sparse_.handles(*node);
    if (is_sparse && trains_) node->is_spent = true;  // a bypassed view gets no gradient of its own
    if (std::ranges::none_of(entry.grads, &Tensor::defined)) return;
    if (node->released) {
      check_writes_are_kept(*node);
      refuse(
          "grad: the result of {} came from weights that have been overwritten since, so its history is "
          "gone; take the gradient before the writes, or detach() the result if it is a constant",
          node->op->name);
    }
    if (node->overwritten) {
      refuse("grad: the result of {} was overwritten; detach() it if its history no longer matters",
             node->op->name);
    }
    if (const Recorder* recorder = Recorder::current()) recorder->check_backward_through(*node);
    if (trains_) node->is_spent = true;
    std::vector needed = map_to_vector(node->inputs, [&](const Tensor& x) { return needs_gradient(x); });
    const GradContext context(node, entry.grads, needed);
    for (size_t i = 0; node->op == &ops::matmul && i < needed.size(); ++i) {
      if (products_.accumulate(*node, i, context, trains_)) needed[i] = false;
    }
    if (is_sparse) sparse_.accumulate(*node, context, entry.grads);
    const Gradients gradients = is_sparse         ? Gradients()
                                : is_write(*node) ? through_write(*node, context, owns_grad)
                                                  : node->op->differentiate(context);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (needed[i] && gradients[i].defined()) add(node->inputs[i], gradients[i]);
    }
    for (size_t i = 0; i < entry.grads.size(); ++i) {
      if (!entry.wanted[i]) entry.grads[i] = {};
    }
  }

  /// Hands the gradient's memory on to the previous version, if that came from a write too.
  Gradients through_write(const Node& node, const GradContext& context, bool owns_grad) {
    Gradients gradients = write_gradient(context, owns_grad);
    const Tensor& previous = node.inputs.front();
    if (context.needs(0) && impl_of(previous).node && is_write(*impl_of(previous).node))
      sparse_.carry(previous, std::exchange(gradients.front(), {}));
    return gradients;
  }

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const void*, Entry> entries_{&memory_};
  HeldNodes held_;
  SparseGradients sparse_;
  PooledProducts products_;
  /// Whether `wrt` includes a parameter.
  bool trains_ = false;
  bool met_no_grad_ = false;
  /// The lowest sequence number in `wrt`.
  uint64_t oldest_ = std::numeric_limits<uint64_t>::max();
};

void check_differentiable(const Tensor& tensor, std::string_view role) {
  if (!is_floating(tensor.dtype())) {
    refuse("grad: {} must be floating-point, not {}", role, to_string(tensor.dtype()));
  }
}

/// A gradient is taken against a tensor's latest version, on which an earlier result cannot depend.
void check_not_written_since(const Tensor& wrt, const std::vector<Tensor>& outputs) {
  const Storage& storage = *impl_of(wrt).storage;
  const auto is_older = [&](const Tensor& output) {
    return impl_of(output).sequence_number <= storage.written_at;
  };
  if (!storage.has_write_history || !std::ranges::all_of(outputs, is_older)) return;
  refuse(
      "grad: a tensor of wrt, with shape {}, was written in place after the output was computed; take the "
      "gradient before the write",
      to_string(wrt.shape()));
}

/// vjp() of tensors whose histories include the writes to them.
std::vector<Tensor> vjp_of_versions(const std::vector<Tensor>& outputs, const std::vector<Tensor>& weights,
                                    const std::vector<Tensor>& wrt) {
  if (outputs.size() != weights.size())
    refuse("vjp: {} outputs but {} weights", outputs.size(), weights.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    check_differentiable(outputs[i], "the output");
    if (outputs[i].shape() != weights[i].shape()) {
      refuse("vjp: output and weight shapes differ: {} and {}", to_string(outputs[i].shape()),
             to_string(weights[i].shape()));
    }
  }
  for (const Tensor& tensor : wrt) {
    check_differentiable(tensor, "each tensor of wrt");
    mark_weight(tensor);
    if (Recorder* recorder = Recorder::current()) recorder->note_differentiated(tensor);
  }

  Backward backward(outputs, wrt);
  for (size_t i = 0; i < outputs.size(); ++i) backward.add(outputs[i], weights[i].to(outputs[i].dtype()));
  backward.run();

  // Each result is dense and has a storage of its own, so that the caller may write to it.
  std::unordered_set<const Storage*> taken;
  for (const Tensor& weight : weights) taken.insert(impl_of(weight).storage.get());
  return map_to_vector(wrt, [&](const Tensor& tensor) {
    Tensor gradient = backward.gradient_of(tensor);
    if (!gradient.defined()) {
      check_not_written_since(tensor, outputs);
      gradient = zeros_like(tensor);
      impl_of(gradient).origin = Origin::unreached;
    }
    const bool own = gradient.is_contiguous() && taken.insert(impl_of(gradient).storage.get()).second;
    return own ? gradient : deferred_clone(gradient);
  });
}

}  // namespace

std::vector<Tensor> vjp(const std::vector<Tensor>& outputs, const std::vector<Tensor>& weights,
                        const std::vector<Tensor>& wrt) {
  return vjp_of_versions(map_to_vector(outputs, with_writes), weights, map_to_vector(wrt, with_writes));
}

std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& wrt) {
  if (output.numel() != 1) {
    refuse("grad: the output must have one element, not shape {}; sum() it, or use vjp()",
           to_string(output.shape()));
  }
  return vjp({output}, {ones_like(output)}, wrt);
}

std::vector<Tensor> grad(const Tensor& output, std::initializer_list<Tensor> wrt) {
  return grad(output, std::vector<Tensor>(wrt));
}

Tensor grad(const Tensor& output, const Tensor& wrt) { return grad(output, {wrt}).front(); }

// Consumes the caller's handle, as views do, so that assign() can detect a write to a temporary.
Tensor detach(Tensor x) {
  const Tensor base = std::move(x);
  Tensor result = make_tensor(impl_of(base).storage, layout_of(base));
  impl_of(result).source_weight = weight_behind(impl_of(base));
  return result;
}

NoGrad::NoGrad() : previous_(std::exchange(history_enabled(), false)) {}

NoGrad::~NoGrad() { history_enabled() = previous_; }

}  // namespace tachy
