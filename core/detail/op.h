#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include <tachy/core/detail/attrs.h>
#include <tachy/core/detail/layout.h>
#include <tachy/core/detail/map_to_vector.h>
#include <tachy/core/tensor.h>

// An op is data: an OpDef, attributes, inputs and outputs. Its public function checks shapes and types, and
// ends in one of the apply functions below, which run or record the op and add it to the autodiff graph.
namespace tachy::detail {

struct Node;
struct OpDef;

/// The arguments of an op's gradient function: its autodiff node, and the gradients of its outputs.
class GradContext {
 public:
  GradContext(const std::shared_ptr<Node>& node, const std::vector<Tensor>& grads,
              const std::vector<bool>& needed)
      : node_(node), grads_(grads), needed_(needed) {}

  const OpDef& op() const;
  const Attrs& attrs() const;
  size_t input_count() const { return needed_.size(); }
  /// Whether the gradient of input i is wanted.
  bool needs(size_t i) const { return needed_[i]; }
  const Layout& input_layout(size_t i = 0) const;
  /// Throws if the value has been overwritten since the op ran.
  const Tensor& input(size_t i = 0) const;
  Tensor output(size_t i = 0) const;
  /// The gradient of output i; zeros if it has none.
  Tensor grad(size_t i = 0) const;
  std::vector<Tensor> inputs() const;
  std::vector<Tensor> outputs() const;
  std::vector<Tensor> grads() const;

 private:
  const std::shared_ptr<Node>& node_;
  const std::vector<Tensor>& grads_;
  const std::vector<bool>& needed_;
};

/// The gradient of each input, computed with differentiable ops. A missing or undefined entry is zero.
using Gradients = std::vector<Tensor>;

/// An op on operands of known layout and unknown address. Offsets are already added to the addresses.
struct OpCall {
  const OpDef& op;
  const Attrs& attrs;
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
};

/// The properties of an op that passes, back ends and autodiff may rely on. None of them reads its name.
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
  /// It reads only a part of its first input, as a view (slice, split) or by index (take, gather).
  kReadsPart = 1 << 10,
  /// Its `gradient` pays only beside a kernel. Where the op is decomposed, autodiff goes through that
  /// instead.
  kGradientNeedsKernel = 1 << 11,
  /// Its gradient does not read the values of its first input. kView and kReadsPart imply this.
  kGradientIgnoresSource = 1 << 12,
  /// Its one output is weights, rearranged for another kernel. A program that only reads them keeps that
  /// between calls.
  kPacks = 1 << 13,
};

struct OpDef {
  /// Whether the op has any of the `wanted` traits.
  constexpr bool has(unsigned wanted) const { return (traits & wanted) != 0; }
  /// Whether the op has no side effect, so that the compiler may fold it or merge equal calls.
  constexpr bool is_pure() const { return !has(kWrites | kCollective | kCallsHost); }
  /// Calls `gradient` or, if there is none, differentiates the decomposition.
  Gradients differentiate(const GradContext& context) const;

  /// Used only in errors and listings.
  std::string_view name;
  unsigned traits = 0;
  /// The backward function, on every device. An op with neither this nor a decomposition has a derivative of
  /// zero.
  Gradients (*gradient)(const GradContext&) = nullptr;
  /// The op's outputs in terms of simpler ops, for a back end that has no kernel for it. They are converted
  /// to the outputs' types. An op that writes gets its targets after its inputs, and returns nothing.
  std::vector<Tensor> (*decomposition)(const std::vector<Tensor>& operands, const OpCall& call) = nullptr;
  /// The floating-point operations of a call, for an op that is bound by arithmetic.
  double (*flops)(const OpCall& call) = nullptr;
};

/// Runs `op`, and returns new contiguous tensors with the types and shapes of `outputs`.
std::vector<Tensor> apply_many(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                               std::vector<Layout> outputs);
Tensor apply(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs, const Shape& shape,
             DType dtype);
/// Runs `op` with the attributes of `c`, for a result with the shape and type of input i: its gradient.
Tensor apply_for_input(const OpDef& op, const std::vector<Tensor>& inputs, const GradContext& c,
                       size_t i = 0);
/// Runs an op that has no inputs.
Tensor generate(const OpDef& op, const Attrs& attrs, const Shape& shape, DType dtype, Device device);
/// Runs an op that updates `targets`, and may read them. No gradient flows through it.
void apply_in_place(const OpDef& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                    const std::vector<Tensor>& targets);
/// Makes views of the storage of `x`, for an op with the trait kView.
std::vector<Tensor> apply_views(const OpDef& op, const Tensor& x, Attrs attrs,
                                const std::vector<Layout>& views);
/// Makes `op` the autodiff node of `outputs`, which must have no history and no other handle yet.
void note_history(const OpDef& op, const std::vector<Tensor>& inputs, Attrs attrs,
                  const std::vector<Tensor>& outputs);

/// Whether the device runs the call by a kernel, and not by the op's decomposition.
bool has_kernel(const OpCall& call, Device device);

/// While a PrimitivesOnly exists, this thread decomposes every op on `device` that is not a primitive, as a
/// back end with no other kernels would.
class PrimitivesOnly {
 public:
  explicit PrimitivesOnly(Device device = {});
  ~PrimitivesOnly();
  PrimitivesOnly(const PrimitivesOnly&) = delete;
  PrimitivesOnly& operator=(const PrimitivesOnly&) = delete;
};

}  // namespace tachy::detail
