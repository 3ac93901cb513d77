#include <tachy/core/compiler/passes.h>

namespace tachy::detail {
namespace {

/// The vector that `x` broadcasts to all its rows, if it is such a broadcast.
std::optional<Layout> repeated_row(const Layout& x) {
  Layout first_column = x;
  first_column.shape[-1] = 1;
  if (!first_column.is_scalar() || (x.shape[-1] > 1 && x.strides[-1] != 1)) return std::nullopt;
  return Layout{x.dtype, {x.shape[-1]}, {1}, x.offset};
}

/// The matmul `product` with `next`, which reads all of its result, fused into its epilogue, if it can be.
std::optional<Instruction> extended(Instruction product, const Instruction& next) {
  Epilogue epilogue = product.attrs.as<Epilogue>();
  const Formula& formula = next.attrs.as<Formula>();
  const Fn fn = formula.terms.front().fn;
  Value& output = product.outputs.front();
  if (epilogue.activation != Fn::copy || formula.terms.size() != 1 || info(fn).arity > 2) return std::nullopt;

  const size_t own = next.inputs.front().buffer == output.buffer ? 0 : 1;
  if (!next.inputs[own].layout.is_dense() || next.inputs[own].layout.numel() != output.layout.numel()) {
    return std::nullopt;
  }
  if (fn == Fn::relu || fn == Fn::tanh) {
    epilogue.activation = fn;
  } else if (info(fn).arity == 2) {
    const Value& other = next.inputs[1 - own];
    std::optional<Layout> layout = reshaped(other.layout, output.layout.shape);
    if (!layout || other.buffer == output.buffer) return std::nullopt;
    if (const auto row = repeated_row(*layout); row && fn == Fn::add && !epilogue.bias && !epilogue.addend) {
      epilogue.bias = true;
      layout = row;
    } else if (layout->is_dense() && fn == Fn::add && !epilogue.addend) {
      epilogue.addend = true;
    } else if (layout->is_dense() && (fn == Fn::relu_grad || fn == Fn::tanh_grad) && own == 0) {
      epilogue.activation = fn;
    } else {
      return std::nullopt;
    }
    product.inputs.push_back({other.buffer, *layout});
  } else {
    return std::nullopt;
  }
  product.attrs = epilogue;
  output.buffer = next.outputs.front().buffer;
  return product;
}

}  // namespace

// A fused op replaces the later of its two ops, so the loop reaches it again and may extend it.
void fuse_products(Graph& graph) {
  const Usage usage(graph);
  for (size_t i = 0; i < graph.code.size(); ++i) {
    if (!graph.code[i].is(ops::matmul)) continue;
    const auto& [buffer, layout] = graph.code[i].outputs.front();
    if (layout.dtype != DType::float32 || !usage.is_fixed(buffer) || usage.readers(buffer).size() != 1)
      continue;
    const size_t reader = usage.readers(buffer).front();
    Instruction& next = graph.code[reader];
    if (!next.has(kElementwise) || next.in_place || !usage.can_sink(i, reader)) continue;
    if (std::optional<Instruction> fused = extended(graph.code[i], next)) {
      next = std::move(*fused);
      graph.code[i] = {};
    }
  }
}

}  // namespace tachy::detail
