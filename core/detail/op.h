#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include <tachy/core/detail/layout.h>
#include <tachy/core/tensor.h>

// An op is data: an OpDef, attributes, inputs and outputs. Its public function holds its shape rule and ends
// in one of the apply functions below, which run or record it and note its history.
namespace tachy::detail {

struct Attrs {
  std::vector<int64_t> ints = {};
  std::vector<double> reals = {};
  /// Anything else, such as a user's function.
  std::shared_ptr<const void> payload = {};
};

struct Node;

/// What an op's gradient function may look at.
class GradContext {
 public:
  GradContext(const std::shared_ptr<Node>& node, const std::vector<Tensor>& grads,
              const std::vector<bool>& needed)
      : node_(node), grads_(grads), needed_(needed) {}

  const Attrs& attrs() const;
  size_t input_count() const { return needed_.size(); }
  size_t output_count() const { return grads_.size(); }
  /// Whether anyone wants the gradient of input i.
  bool needs(size_t i) const { return needed_[i]; }
  const Layout& input_layout(size_t i = 0) const;
  /// Throws if the value has been overwritten since the op ran.
  const Tensor& input(size_t i = 0) const;
  Tensor output(size_t i = 0) const;
  /// The gradient of output i; zeros if it has none.
  Tensor grad(size_t i = 0) const;

 private:
  const std::shared_ptr<Node>& node_;
  const std::vector<Tensor>& grads_;
  const std::vector<bool>& needed_;
};

/// Of an op whose first attribute is its axis.
inline int axis_of(const GradContext& c) { return static_cast<int>(c.attrs().ints[0]); }

/// Throws, naming `op`, unless `index` is int64.
void check_index_type(std::string_view op, const Tensor& index);

/// One entry per input, in the library's own ops. A missing or undefined entry is zero.
using Gradients = std::vector<Tensor>;

struct OpDef {
  /// Back ends find their kernel by it.
  std::string_view name;
  /// Null if the derivative is zero wherever there is one.
  Gradients (*gradient)(const GradContext&) = nullptr;
  /// Whether the attributes hold a Formula, which one kernel of each back end evaluates.
  bool elementwise = false;
};

/// Runs `op` into new tensors, of which `outputs` are the dense layouts.
std::vector<Tensor> apply_many(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                               const std::vector<Layout>& outputs);
Tensor apply(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs, const Shape& shape,
             DType dtype);
/// For an op without inputs.
Tensor generate(const OpDef& op, Attrs attrs, const Shape& shape, DType dtype, Device device);
/// Runs an op that updates `targets`, and may read them. It leaves no history.
void apply_in_place(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                    const std::vector<Tensor>& targets);
/// Views of the storage of `x`. No kernel runs.
std::vector<Tensor> apply_views(const OpDef& op, const Tensor& x, Attrs attrs,
                                const std::vector<Layout>& views);
Tensor apply_view(const OpDef& op, const Tensor& x, Attrs attrs, const Layout& view);
/// Gives `outputs`, which must have no history or other handle yet, that of having come from `op`.
void note_history(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                  const std::vector<Tensor>& outputs, bool are_views);

}  // namespace tachy::detail
