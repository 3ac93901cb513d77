// Products by cuBLAS. What cuBLASLt cannot do of an epilogue follows as a formula.

#include <tachy/core/precision.h>
#include <tachy/kernels/cuda/axes.h>
#include <tachy/kernels/cuda/ops/product.h>

namespace tachy::cuda {
namespace {

using detail::Epilogue;
using detail::Fn;

/// Nothing unless cuBLAS can read it where it lies.
std::optional<Product::Factor> as_factor(const Layout& x) {
  const int64_t rows = x.shape[-2];
  const int64_t columns = x.shape[-1];
  // A stride along an axis of one element means nothing.
  const int64_t row_stride = rows > 1 ? x.strides[-2] : columns;
  const int64_t column_stride = columns > 1 ? x.strides[-1] : 1;
  const bool by_rows = column_stride == 1 && row_stride >= columns;
  const bool by_columns = (rows == 1 || row_stride == 1) && column_stride >= rows;
  const int64_t leading = std::max<int64_t>(by_rows ? row_stride : column_stride, 1);

  // The matrices of a batch must be evenly spaced, in the order of the result's.
  Shape batch = x.shape;
  batch[-1] = batch[-2] = 1;
  const std::vector<Axis> axes = merged_axes(batch, {Layout::dense(batch, x.dtype).strides, x.strides});
  if (!(by_rows || by_columns) || axes.size() > 1 || leading > INT32_MAX) return std::nullopt;
  return Product::Factor{by_rows ? CUBLAS_OP_N : CUBLAS_OP_T, static_cast<int>(leading), axes[0].strides[1],
                         alignment_of(x)};
}

cublasComputeType_t compute_type_for(DType dtype) {
  if (dtype == DType::float64) return CUBLAS_COMPUTE_64F;
  if (dtype == DType::bfloat16 || current_precision() == Precision::fp32) return CUBLAS_COMPUTE_32F;
  return current_precision() == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F_FAST_16BF;
}

Enqueue plain(Gpu& gpu, const Product& p, const OpCall& call) {
  const size_t output = call.inputs.size();
  if (p.depth == 0) {
    return [&gpu, output, bytes = call.outputs[0].extent_bytes()](void* const* x, std::byte*) {
      gpu.fill_bytes(x[output], 0, bytes);
    };
  }
  return [handle = gpu.blas(), p, output](void* const* x, std::byte*) {
    const Product::Factor& b = p.first;
    const Product::Factor& a = p.second;
    const cudaDataType type = p.data_type();
    if (p.batch == 1) {
      return TACHY_CHECKED(cublasGemmEx, handle, b.operation, a.operation, p.rows, p.columns, p.depth,
                           factor(true, p.dtype), x[1], type, b.leading, x[0], type, a.leading,
                           factor(false, p.dtype), x[output], type, p.rows, p.compute_type,
                           CUBLAS_GEMM_DEFAULT);
    }
    TACHY_CHECKED(cublasGemmStridedBatchedEx, handle, b.operation, a.operation, p.rows, p.columns, p.depth,
                  factor(true, p.dtype), x[1], type, b.leading, b.batch_stride, x[0], type, a.leading,
                  a.batch_stride, factor(false, p.dtype), x[output], type, p.rows,
                  int64_t{p.rows} * p.columns, p.batch, p.compute_type, CUBLAS_GEMM_DEFAULT);
  };
}

/// The part of `whole` that `done` leaves, on the output in place.
Formulas the_rest(const Gpu& gpu, const OpCall& call, const Epilogue& whole, const Epilogue& done) {
  const Place output{call.inputs.size(), call.outputs[0]};
  std::vector<Place> places{output};
  std::vector<Fn> functions;
  size_t operand = 2;
  const auto then = [&](Fn fn, bool is_done) {
    if (!is_done) functions.push_back(fn);
    if (info(fn).arity == 1) return;
    Layout other = output.layout;
    other.offset = call.inputs[operand].offset;
    for (int axis = 0; call.inputs[operand].rank() == 1 && axis + 1 < other.rank(); ++axis)
      other.strides[axis] = 0;
    if (!is_done) places.push_back({operand, other});
    ++operand;
  };
  if (whole.bias) then(Fn::add, done.bias);
  if (whole.addend) then(Fn::add, done.addend);
  then(whole.activation, done.activation == whole.activation);

  detail::Formula formula{places.size()};
  int value = 0;
  for (const Fn fn : functions) {
    const int index = static_cast<int>(formula.terms.size());
    formula.terms.push_back({fn, {value, index + 1, 0}});
    value = static_cast<int>(places.size()) + index;
  }
  places.push_back(output);
  Formulas rest(gpu);
  if (!functions.empty()) rest.add(formula, places);
  return rest;
}

}  // namespace

KernelPtr bind_matmul(Gpu& gpu, const OpCall& call) {
  std::vector<Layout> wanted = operands_of(call);
  for (Layout* x : {&wanted[0], &wanted[1]}) {
    if (!as_factor(*x)) *x = Layout::dense(x->shape, x->dtype);
  }
  const Layout& c = call.outputs[0];
  const int rows = narrowed("matmul", c.shape[-1]);
  const int columns = narrowed("matmul", c.shape[-2]);
  const int depth = narrowed("matmul", wanted[0].shape[-1]);
  const Product product{as_factor(wanted[1]).value_or(Product::Factor{}),
                        as_factor(wanted[0]).value_or(Product::Factor{}),
                        rows,
                        columns,
                        depth,
                        narrowed("matmul", c.numel() / rows / columns),
                        c.dtype,
                        compute_type_for(c.dtype)};

  const Epilogue whole = call.attrs.as<Epilogue>();
  Epilogue done = whole;
  Enqueue multiply;
  if (product.batch == 1 && depth > 0) {
    if (whole.activation == Fn::relu) multiply = with_epilogue(gpu, product, done, call);
    if (!multiply) done.activation = Fn::copy;
    if (!multiply && (whole.bias || whole.addend)) multiply = with_epilogue(gpu, product, done, call);
  }
  const bool is_fused = static_cast<bool>(multiply);
  if (!is_fused) multiply = plain(gpu, product, call);
  const auto enqueue = [multiply, rest = the_rest(gpu, call, whole, is_fused ? done : Epilogue())](
                           void* const* x, std::byte*) mutable {
    multiply(x, nullptr);
    rest.run(x);
  };
  const bool is_whole = done.activation == whole.activation;
  return staged(gpu, call, wanted,
                make_kernel(enqueue, 0,
                            !is_fused  ? "cuBLAS"
                            : is_whole ? "cuBLASLt"
                                       : "cuBLASLt and a formula"));
}

}  // namespace tachy::cuda
