// Chooses how a product is computed, from its sizes and strides alone, and shares it among the threads.

#include <tachy/kernels/cpu/blas.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/gemm.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::Epilogue;

/// From this many rows, columns and terms on, OpenBLAS takes over float32.
constexpr int64_t kBlasSide = 1280;
/// The side of the blocks that OpenBLAS computes. It is fixed, so that the number of threads changes no bit.
constexpr int64_t kBlasBlock = 512;
/// The terms that a long product sums at a time in float32.
constexpr int64_t kRun = 1024;
/// Less work than this, in cycles, is not worth a second thread.
constexpr double kParallelCycles = 30'000;

/// A factor's strides. That of an axis of size 1 is set to 1, so that the axis counts as contiguous.
template <class T>
Matrix<T> matrix_of(const Layout& x) {
  return {nullptr, x.shape[-2] > 1 ? x.strides[-2] : 1, x.shape[-1] > 1 ? x.strides[-1] : 1};
}

/// The offset, in elements, of matrix `index` of a batch.
int64_t offset_of(const Layout& layout, int64_t index) {
  int64_t offset = 0;
  for (int axis = layout.rank() - 3; axis >= 0 && index > 0; --axis) {
    offset += index % layout.shape[axis] * layout.strides[axis];
    index /= layout.shape[axis];
  }
  return offset;
}

/// Sets the result of `p` and the operands of its epilogue, whose matrices start at element `corner`.
template <class T>
void set_operands(Product<T>& p, const Epilogue& epilogue, Operands x, int64_t corner = 0) {
  size_t next = 2;
  if (epilogue.bias) p.bias = x.at<T>(next++);
  if (epilogue.addend) p.addend = x.at<T>(next++) + corner;
  if (info(p.activation).arity == 2) p.y = x.at<T>(next++) + corner;
  p.c = x.at<T>(next) + corner;
}

template <class T>
struct Method {
  std::string_view name;
  void (*multiply)(const Product<T>&);
  /// The size of a block if `fixed`. If not, its rows are a multiple of `rows`, and `columns` is a limit.
  int64_t rows;
  int64_t columns;
  bool fixed = false;
  /// Applies the epilogue, if `multiply` does not.
  void (*finish)(const Product<T>&) = nullptr;
};

/// Runs a Method on blocks of the result, for each product of the batch.
template <class T>
class ProductKernel final : public detail::Kernel {
 public:
  ProductKernel(const Layout& a, const Layout& b, const Epilogue& epilogue, const Method<T>& method)
      : a_(a), b_(b), epilogue_(epilogue), method_(method) {
    shape_ = {.m = a.shape[-2],
              .n = b.shape[-1],
              .k = a.shape[-1],
              .a = matrix_of<T>(a),
              .b = matrix_of<T>(b),
              .c_stride = b.shape[-1],
              .activation = epilogue.activation};
    for (int axis = 0; axis < a.rank() - 2; ++axis) batch_ *= a.shape[axis];
    const double m = shape_.m;
    const double n = shape_.n;
    const double k = shape_.k;
    is_parallel_ = batch_ * (m * n * k / 32 + (m * n + m * k + n * k) / 2) >= kParallelCycles;
  }

  void run(void* const* operands, void* /*workspace*/) override {
    if (!is_parallel_ && batch_ == 1) return run_block({operands}, 0, 0, shape_.m, 0, shape_.n);
    const int64_t threads = is_parallel_ ? usable_threads() : 1;
    int64_t rows = method_.rows;
    int64_t columns = method_.columns;
    if (!method_.fixed) {
      // Split by rows first: each thread then keeps its rows of the activations from layer to layer.
      const int64_t parts = divide_up(threads, batch_);
      const int64_t row_parts = std::clamp<int64_t>(shape_.m / std::max<int64_t>(rows, 32), 1, parts);
      rows = round_up(divide_up(shape_.m, row_parts), rows);
      // Then by columns, as far as it takes to give each thread a block.
      const int64_t column_parts = divide_up(parts, row_parts);
      columns = threads == 1 ? shape_.n : std::min(columns, round_up(divide_up(shape_.n, column_parts), 64));
    }
    const int64_t down = divide_up(shape_.m, rows);
    const int64_t across = divide_up(shape_.n, columns);
    const int64_t tasks = batch_ * down * across;
    parallel_ranges(tasks, is_parallel_ ? 1 + tasks / (64 * threads) : tasks,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) {
                        const int64_t row = i / across % down * rows;
                        const int64_t column = i % across * columns;
                        run_block({operands}, i / across / down, row, std::min(rows, shape_.m - row), column,
                                  std::min(columns, shape_.n - column));
                      }
                    });
  }

  std::string_view algorithm() const override { return method_.name; }

 private:
  void run_block(Operands x, int64_t entry, int64_t row, int64_t rows, int64_t column,
                 int64_t columns) const {
    Product<T> p = shape_;
    p.a.data = x.at<T>(0) + offset_of(a_, entry);
    p.b.data = x.at<T>(1) + offset_of(b_, entry);
    set_operands(p, epilogue_, x, entry * p.m * p.n);
    p = p.block(row, rows, column, columns);
    method_.multiply(p);
    if (method_.finish != nullptr) method_.finish(p);
  }

  Layout a_;
  Layout b_;
  Epilogue epilogue_;
  Method<T> method_;
  Product<T> shape_;
  int64_t batch_ = 1;
  bool is_parallel_;
};

/// Computes the columns that fill whole vectors in tiles, and the rest by kRest. Blocks start at whole
/// vectors, so the rest are the same columns on any number of threads.
template <auto kRest>
void tiles_and(const Product<float>& p) {
  const GemmKernels& gemm = gemm_kernels();
  const int64_t whole = p.n & -gemm.lanes;
  if (whole > 0) gemm.tiles(p.block(0, p.m, 0, whole));
  if (whole == p.n) return;
  const Product<float> rest = p.block(0, p.m, whole, p.n - whole);
  (gemm.*kRest)(rest);
  gemm.finish(rest);
}

Method<float> own_method(const Layout& a, const Layout& b) {
  const GemmKernels& gemm = gemm_kernels();
  const int64_t m = a.shape[-2];
  const int64_t k = a.shape[-1];
  const int64_t n = b.shape[-1];
  const Matrix<float> left = matrix_of<float>(a);
  const Matrix<float> right = matrix_of<float>(b);
  if (left.column_stride == 1 && k > 1) {
    const bool thin = n <= 4 && k >= 16 && (right.row_stride == 1 || n * k <= kPackedFloats);
    if (thin || (m <= (k >= 32 ? 4 : 2) && right.row_stride == 1))
      return {"dots", gemm.dots, 16, 256, false, gemm.finish};
  }
  if (left.row_stride == 1 && n < gemm.lanes && m > n && k > 1) {
    return {"swapped tiles", gemm.swapped, gemm.panel, n, false, gemm.finish};
  }
  const int64_t columns = gemm.packed_columns({.m = m, .n = n, .k = k, .a = left, .b = right});
  // In tiles, the last columns cost m * k multiply-adds of vectors, however few they are.
  const int64_t rest = n % gemm.lanes;
  const auto is_cheaper = [&](int64_t cost) { return rest > 0 && cost + 200 < m * k; };
  if (left.column_stride == 1 && (right.row_stride == 1 || rest * k <= kPackedFloats) &&
      is_cheaper(rest * (m * (2 * divide_up(k, gemm.lanes) + 5) + k)))
    return {"tiles and dots", tiles_and<&GemmKernels::dots>, 1, columns};
  if (left.row_stride == 1 && is_cheaper((rest + 4) * divide_up(m, gemm.lanes) * k + 2 * m * rest))
    return {"tiles and swapped tiles", tiles_and<&GemmKernels::swapped>, 1, columns};
  return {"tiles", gemm.tiles, 1, columns};
}

KernelPtr bind_product(const OpCall& call) {
  std::vector<Layout> wanted = call.inputs;
  const Layout& output = call.outputs.front();
  const DType dtype = compute_type(output.dtype);
  wanted.push_back(Layout::dense(output.shape, dtype));
  Layout& a = wanted[0];
  Layout& b = wanted[1];
  const bool uses_blas =
      dtype == DType::float64 || std::min({a.shape[-2], a.shape[-1], b.shape[-1]}) >= kBlasSide;
  for (Layout* x : {&a, &b}) {
    if (x->dtype != dtype || (uses_blas && !blas_can_read(matrix_of<float>(*x), x->shape[-2], x->shape[-1])))
      *x = Layout::dense(x->shape, dtype);
  }
  const auto bind = [&]<class T>(const Method<T>& method) {
    return staged(call, wanted, std::make_unique<ProductKernel<T>>(a, b, call.attrs.as<Epilogue>(), method));
  };
  if (dtype == DType::float64)
    return bind(Method<double>{"OpenBLAS", blas_multiply, kBlasBlock, kBlasBlock, true});
  if (!uses_blas) return bind(own_method(a, b));
  return bind(Method<float>{"OpenBLAS", blas_multiply, kBlasBlock, kBlasBlock, true, gemm_kernels().finish});
}

/// A float32 product over so many terms that one running sum would drift. Each `run` of the terms is a
/// product of its own, and those are added in float64.
KernelPtr bind_long_product(const OpCall& call, int64_t run) {
  const Layout& a = call.inputs[0];
  const Layout& b = call.inputs[1];
  const Layout output = Layout::dense(call.outputs.front().shape, DType::float32);
  const auto bind_run = [&, plain = detail::Attrs(Epilogue())](int64_t terms) {
    OpCall part{call.op, plain, {a, b}, {output}};
    part.inputs[0].shape[-1] = part.inputs[1].shape[-2] = terms;
    return std::shared_ptr(bind_product(part));
  };
  const int64_t runs = divide_up(a.shape[-1], run);
  const auto whole = bind_run(run);
  const auto last = bind_run(a.shape[-1] - (runs - 1) * run);
  const int64_t count = output.numel();
  const int64_t columns = output.shape[-1];
  const size_t totals_bytes = detail::aligned(count * sizeof(double));
  const size_t a_step = run * a.strides[-1] * size_of(a.dtype);
  const size_t b_step = run * b.strides[-2] * size_of(b.dtype);
  const auto multiply = [=, epilogue = call.attrs.as<Epilogue>(), finish = gemm_kernels().finish](
                            Operands x, void* workspace) {
    Product<float> p{
        .m = count / columns, .n = columns, .c_stride = columns, .activation = epilogue.activation};
    set_operands(p, epilogue, x);
    auto* totals = static_cast<double*>(workspace);
    for (int64_t i = 0; i < runs; ++i) {
      void* const operands[] = {x.at<std::byte>(0) + i * a_step, x.at<std::byte>(1) + i * b_step, p.c};
      (i + 1 < runs ? whole : last)->run(operands, static_cast<std::byte*>(workspace) + totals_bytes);
      parallel_ranges(count, 1 << 14, [&](int64_t begin, int64_t end) {
        if (i == 0) std::fill(totals + begin, totals + end, 0);
        for (int64_t j = begin; j < end; ++j) totals[j] += p.c[j];
        for (int64_t j = begin; i + 1 == runs && j < end; ++j) p.c[j] = static_cast<float>(totals[j]);
      });
    }
    finish(p);
  };
  std::vector<Layout> wanted = call.inputs;
  wanted.push_back(output);
  const size_t bytes = totals_bytes + std::max(whole->workspace_bytes(), last->workspace_bytes());
  return staged(call, wanted, make_kernel(bytes, multiply, whole->algorithm()));
}

}  // namespace

KernelPtr bind_matmul(const OpCall& call) {
  const Layout& output = call.outputs.front();
  // OpenBLAS sums in blocks of its own, so it can take longer runs.
  const int64_t run = std::min(output.shape[-2], output.shape[-1]) >= kBlasSide ? 16 * kRun : kRun;
  const bool is_long = output.dtype != DType::float64 && call.inputs[0].shape[-1] > 4 * run;
  return is_long ? bind_long_product(call, run) : bind_product(call);
}

}  // namespace tachy::cpu
