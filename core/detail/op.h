#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include <tachy/core/detail/attrs.h>
#include <tachy/core/detail/layout.h>
#include <tachy/core/tensor.h>

// An op is data: an OpDef, attributes, inputs and outputs. Its public function checks shapes and types, and
// ends in one of the apply functions below, which run or record the op and add it to the autodiff graph.
namespace tachy::detail {

struct Node;
struct OpDef;

/// What an op's gradient function may look at.
class GradContext {
 public:
  GradContext(const std::shared_ptr<Node>& node, const std::vector<Tensor>& grads,
              const std::vector<bool>& needed)
      : node_(node), grads_(grads), needed_(needed) {}

  const Attrs& attrs() const;
  size_t input_count() const { return needed_.size(); }
  size_t output_count() const { return grads_.size(); }
  /// Whether the gradient of input i is wanted.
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

/// One entry per input, computed with ops. A missing or undefined entry is zero.
using Gradients = std::vector<Tensor>;

/// An op on operands of known layout and unknown address. Offsets are already added to the addresses.
struct OpCall {
  const OpDef& op;
  const Attrs& attrs;
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
};

/// What passes and back ends may assume about an op, whatever it is called.
enum Trait : uint16_t {
  /// Its attributes are a Formula, and all its operands have one shape.
  kElementwise = 1 << 0,
  /// Its attributes are ReduceAttrs, and its output keeps the reduced axes with size 1.
  kReduction = 1 << 1,
  /// Its outputs share the memory of its input. No kernel runs, and a recording holds no instruction.
  kView = 1 << 2,
  /// It updates existing tensors, and may read them.
  kWrites = 1 << 3,
  /// It draws random numbers, as a pure function of a generator's state, its first input.
  kRandom = 1 << 4,
  /// All ranks must run it, in the same order and on the calling thread.
  kCollective = 1 << 5,
  /// It calls a user's function, on the calling thread.
  kCallsHost = 1 << 6,
  /// Its attributes are ConvAttrs.
  kConvolution = 1 << 7,
  /// An optimiser's step. It reads the step count, the learning rate and one gradient for each parameter.
  kOptimizerStep = 1 << 8,
  /// Its kernels rely on the strides that were recorded, so no pass may give its inputs another layout.
  kFixedLayout = 1 << 9,
};

struct OpDef {
  /// Whether it has any of the traits.
  constexpr bool has(unsigned wanted) const { return (traits & wanted) != 0; }
  /// Whether the compiler may compute it ahead of time, or once for two equal uses.
  constexpr bool is_pure() const { return !has(kWrites | kCollective | kCallsHost); }
  constexpr bool is_differentiable() const { return gradient != nullptr || decomposition != nullptr; }
  /// By `gradient`, or else by differentiating the decomposition.
  Gradients differentiate(const GradContext& context) const;

  /// For errors and listings only.
  std::string_view name;
  unsigned traits = 0;
  /// Without this and without a decomposition, the derivative is zero.
  Gradients (*gradient)(const GradContext&) = nullptr;
  /// The op's outputs in terms of simpler ops, for a back end that has no kernel for it. They are converted
  /// to the outputs' types. An op that writes gets its targets after its inputs, and returns nothing.
  std::vector<Tensor> (*decomposition)(const std::vector<Tensor>& operands, const OpCall& call) = nullptr;
  /// The floating-point operations of a call, for an op that is bound by arithmetic.
  double (*flops)(const OpCall& call) = nullptr;
};

/// Runs `op` into new tensors, which have the types and shapes of `outputs` and are dense.
std::vector<Tensor> apply_many(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                               const std::vector<Layout>& outputs);
Tensor apply(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs, const Shape& shape,
             DType dtype);
/// Runs an op that has no inputs.
Tensor generate(const OpDef& op, const Attrs& attrs, const Shape& shape, DType dtype, Device device);
/// Runs an op that updates `targets`, and may read them. No gradient flows through it.
void apply_in_place(const OpDef& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                    const std::vector<Tensor>& targets);
/// Makes views of the storage of `x`, for an op with the trait kView.
std::vector<Tensor> apply_views(const OpDef& op, const Tensor& x, Attrs attrs,
                                const std::vector<Layout>& views);
Tensor apply_view(const OpDef& op, const Tensor& x, Attrs attrs, const Layout& view);
/// Makes `op` the autodiff node of `outputs`, which must have no history and no other handle yet.
void note_history(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                  const std::vector<Tensor>& outputs);

/// Whether the device runs the call by a kernel, and not by the op's decomposition.
bool has_kernel(const OpCall& call, Device device);

/// While one of these lives, this thread decomposes every op on `device` that is not a primitive, as a back
/// end with no other kernels would.
class PrimitivesOnly {
 public:
  explicit PrimitivesOnly(Device device = {});
  ~PrimitivesOnly();
  PrimitivesOnly(const PrimitivesOnly&) = delete;
  PrimitivesOnly& operator=(const PrimitivesOnly&) = delete;
};

}  // namespace tachy::detail
