// Chooses how a product is computed, from its sizes and strides alone, and shares it among the threads.

#include <numeric>
#include <utility>

#include <tachy/kernels/cpu/blas.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/ops/matmul.h>
#include <tachy/kernels/cpu/simd/gemm.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::Epilogue;

/// The side of the blocks that OpenBLAS computes. It is fixed, so that the number of threads changes no bit.
constexpr int64_t kBlasBlock = 512;
/// The most terms that one sum in float32 has.
constexpr int64_t kMaxRun = 4096;
/// Less work than this, in cycles, is not worth a second thread.
constexpr double kParallelCycles = 30'000;

/// A factor's strides. That of an axis of size 1 is set to 1, so that the axis counts as contiguous.
template <class T>
Matrix<T> matrix_of(const Layout& x) {
  return {nullptr, x.shape[-2] > 1 ? x.strides[-2] : 1, x.shape[-1] > 1 ? x.strides[-1] : 1};
}

int64_t batch_size_of(const Layout& x) {
  int64_t size = 1;
  for (int axis = 0; axis < x.rank() - 2; ++axis) size *= x.shape[axis];
  return size;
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
  /// A block's rows are a multiple of this.
  int64_t rows = 1;
  /// Applies the epilogue, if `multiply` does not.
  void (*finish)(const Product<T>&) = nullptr;
  /// Whether the blocks are squares of `rows` on any number of threads.
  bool has_fixed_blocks = false;
};

/// Runs a Method on blocks of the result, for each product of the batch. If the terms are more than `run`,
/// each `run` of them is a batch of products of its own, and those results follow one another.
template <class T>
class ProductKernel final : public detail::Kernel {
 public:
  ProductKernel(const OpCall& call, const Method<T>& method, int64_t run)
      : a_(call.inputs[0]),
        b_(call.inputs[1]),
        epilogue_(call.attrs.as<Epilogue>()),
        method_(method),
        batch_(batch_size_of(a_)),
        runs_(a_.shape[-1] > run ? divide_up(a_.shape[-1], run) : 1) {
    const int64_t columns = call.outputs.front().shape[-1];
    shape_ = {.m = a_.shape[-2],
              .n = columns,
              .k = std::min(a_.shape[-1], run),
              .a = matrix_of<T>(a_),
              .b = matrix_of<T>(b_),
              .c_stride = columns,
              .activation = epilogue_.activation};
    if (has_packed_factor(call)) shape_.b = {nullptr, b_.shape[-1], b_.shape[-2], true};
    const double m = shape_.m;
    const double n = shape_.n;
    const double k = a_.shape[-1];
    is_parallel_ = batch_ * (m * n * k / 32 + (m * n + m * k + n * k) / 2) >= kParallelCycles;
    // Threads that split the rows keep theirs from layer to layer, but each of them reads and packs all of b.
    splits_columns_ = shape_.k * n > 2 * m * (n + shape_.k);
  }

  void run(void* const* operands, void* /*workspace*/) override {
    const int64_t products = runs_ * batch_;
    if (!is_parallel_ && products == 1) return run_block({operands}, 0, 0, shape_.m, 0, shape_.n);
    const int64_t threads = is_parallel_ ? usable_threads() : 1;
    const auto [rows, columns] = block_size(threads);
    const int64_t down = divide_up(shape_.m, rows);
    const int64_t across = divide_up(shape_.n, columns);
    const int64_t tasks = products * down * across;
    parallel_ranges(tasks, is_parallel_ ? 1 + tasks / (64 * threads) : tasks,
                    [&, height = rows, width = columns](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) {
                        const int64_t row = i / across % down * height;
                        const int64_t column = i % across * width;
                        run_block({operands}, i / across / down, row, std::min(height, shape_.m - row),
                                  column, std::min(width, shape_.n - column));
                      }
                    });
  }

  std::string_view algorithm() const override { return method_.name; }

 private:
  /// The rows and columns of a block.
  std::pair<int64_t, int64_t> block_size(int64_t threads) const {
    if (method_.has_fixed_blocks) return {method_.rows, method_.rows};
    const int64_t products = runs_ * batch_;
    if (threads == 1 || products >= 8 * threads) return {shape_.m, shape_.n};
    // Each thread gets as many blocks.
    const int64_t parts = threads / std::gcd(threads, products);
    const int64_t most_down = std::max<int64_t>(shape_.m / std::max<int64_t>(method_.rows, 32), 1);
    const int64_t most_across = divide_up(shape_.n, kMaxColumns);
    int64_t down = std::min(most_down, splits_columns_ ? divide_up(parts, most_across) : parts);
    int64_t across = divide_up(parts, down);
    // Large blocks are cut further, so that a thread that is ahead can take some from one that lags. At
    // these sizes that costs little more packing.
    if (std::min(shape_.m, shape_.n) > 16) {
      across *= std::max<int64_t>(shape_.n / across / 512, 1);
      down *= std::clamp<int64_t>(shape_.m / down / 256, 1, divide_up(8 * threads, products * down * across));
    }
    return {round_up(divide_up(shape_.m, down), method_.rows),
            round_up(divide_up(shape_.n, across), kMaxColumns)};
  }

  void run_block(Operands x, int64_t product, int64_t row, int64_t rows, int64_t column,
                 int64_t columns) const {
    Product<T> p = shape_;
    p.a.data = x.at<T>(0);
    p.b.data = x.at<T>(1);
    if (product > 0) {
      const int64_t first_term = product / batch_ * p.k;
      p.k = std::min(p.k, a_.shape[-1] - first_term);
      p.a.data += offset_of(a_, product % batch_) + first_term * p.a.column_stride;
      p.b.data += offset_of(b_, product % batch_) + first_term * p.b.row_stride;
    }
    set_operands(p, epilogue_, x, product * p.m * p.n);
    if (rows < p.m || columns < p.n) p = p.block(row, rows, column, columns);
    method_.multiply(p);
    if (method_.finish != nullptr) method_.finish(p);
  }

  Layout a_;
  Layout b_;
  Epilogue epilogue_;
  Method<T> method_;
  int64_t batch_;
  int64_t runs_;
  Product<T> shape_;
  bool is_parallel_;
  bool splits_columns_;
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

/// The method for float32 factors of which at most `run` terms are summed at a time.
Method<float> own_method(const OpCall& call, int64_t run) {
  const Layout& a = call.inputs[0];
  const Layout& b = call.inputs[1];
  const GemmKernels& gemm = gemm_kernels();
  const int64_t m = a.shape[-2];
  const int64_t k = std::min(a.shape[-1], run);
  const int64_t n = b.shape[-1];
  const Matrix<float> left = matrix_of<float>(a);
  const Matrix<float> right = matrix_of<float>(b);
  if (left.column_stride == 1 && k > 1) {
    const bool thin = n <= 4 && k >= 16 && (right.row_stride == 1 || n * k <= kPackedFloats);
    // Tiles would transpose b for too few rows. A wide b is worth that, since a program may keep it packed.
    const bool has_few_rows = m <= (k >= 32 ? 4 : 2) || (n <= 2 * gemm.lanes && m <= 32 && 16 * m <= k);
    if (thin || (has_few_rows && right.row_stride == 1)) return {"dots", gemm.dots, 16, gemm.finish};
  }
  // A swapped product has fuller or wider tiles if n is small, and transposes c in place of a larger b.
  const bool is_narrow = m > n && (n < gemm.lanes || (n == gemm.lanes && m >= gemm.panel && k >= n));
  const bool has_smaller_c =
      right.column_stride != 1 && m % gemm.lanes == 0 && m <= 32 && 4 * m <= k && n <= kMaxColumns;
  if (left.row_stride == 1 && k > 1 && (is_narrow || has_smaller_c))
    return {"swapped tiles", gemm.swapped, gemm.panel, gemm.finish};
  // In tiles, the last columns cost m * k multiply-adds of vectors, however few they are. Beside many
  // columns that is little.
  const int64_t rest = n < 32 * gemm.lanes ? n % gemm.lanes : 0;
  const auto is_cheaper = [&](int64_t cost) { return rest > 0 && cost + 200 < m * k; };
  if (left.column_stride == 1 && (right.row_stride == 1 || rest * k <= kPackedFloats) &&
      is_cheaper(rest * (m * (2 * divide_up(k, gemm.lanes) + 5) + k)))
    return {"tiles and dots", tiles_and<&GemmKernels::dots>};
  if (left.row_stride == 1 && is_cheaper((rest + 4) * divide_up(m, gemm.lanes) * k + 2 * m * rest))
    return {"tiles and swapped tiles", tiles_and<&GemmKernels::swapped>};
  return {"tiles", gemm.tiles};
}

/// The call with the layouts that a method needs. Operands that differ from these are copied.
OpCall with_wanted_layouts(OpCall call) {
  const DType dtype = compute_type(call.outputs.front().dtype);
  call.outputs.front() = Layout::dense(call.outputs.front().shape, dtype);
  Layout& a = call.inputs[0];
  Layout& b = call.inputs[1];
  for (Layout* x : {&a, &b}) {
    if (x->dtype != dtype ||
        (dtype == DType::float64 && !blas_can_read(matrix_of<float>(*x), x->shape[-2], x->shape[-1])))
      *x = Layout::dense(x->shape, dtype);
  }
  // A few rows are worth a copy if that allows dot products with many columns.
  if (a.shape[-2] <= 4 && a.strides[-1] != 1 && b.strides[-2] == 1 && b.shape[-1] >= 64)
    a = Layout::dense(a.shape, dtype);
  return call;
}

KernelPtr bind_product(const OpCall& call, int64_t run) {
  const OpCall own = with_wanted_layouts(call);
  const auto bind = [&]<class T>(const Method<T>& method) {
    return staged(call, operand_layouts(own), std::make_unique<ProductKernel<T>>(own, method, run));
  };
  if (own.outputs.front().dtype == DType::float64)
    return bind(Method<double>{"OpenBLAS", blas_multiply, kBlasBlock, nullptr, true});
  if (has_packed_factor(call)) return bind(Method<float>{"packed tiles", gemm_kernels().tiles});
  return bind(own_method(own, run));
}

/// The terms of a product that one sum in its compute type takes.
int64_t run_length(const OpCall& call) {
  const Layout& a = call.inputs[0];
  const int64_t terms = a.shape[-1];
  const int64_t size = call.outputs.front().numel();
  if (call.outputs.front().dtype == DType::float64) return terms;
  // The threads can share a small result only by its terms. A weight's gradient is cut even if it is not
  // long, so that each thread reads only its own samples.
  if (size > 1 << 14) return std::min(terms, kMaxRun);
  constexpr int64_t kShortRun = 512;
  const bool is_gradient = a.strides[-2] == 1 && terms >= 2 * kShortRun && size * terms >= 1 << 22;
  return terms > kMaxRun || is_gradient ? kShortRun : terms;
}

/// Adds `count` arrays of `size` floats, one after another in `parts`, to the sums of earlier parts in
/// `earlier`, which may be null. It computes the elements from `begin` up to `end`.
template <class Sum>
void add_parts(const float* parts, int64_t count, int64_t size, const double* earlier, Sum* sums,
               int64_t begin, int64_t end) {
  constexpr int64_t kChunk = 512;
  with_wide_vectors([=] {
    for (int64_t first = begin; first < end; first += kChunk) {
      const int64_t length = std::min(kChunk, end - first);
      double totals[kChunk];
      for (int64_t j = 0; j < length; ++j) totals[j] = earlier == nullptr ? 0 : earlier[first + j];
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t j = 0; j < length; ++j) totals[j] += parts[i * size + first + j];
      }
      for (int64_t j = 0; j < length; ++j) sums[first + j] = static_cast<Sum>(totals[j]);
    }
  });
}

/// A float32 product over so many terms that one running sum would drift, or is slow. Each run of the terms
/// is a product of its own, and those are added in float64. The threads share the runs of one round, whose
/// results fit the cache.
KernelPtr bind_long_product(const OpCall& call, int64_t run) {
  constexpr int64_t kRoundFloats = 1 << 18;
  const Layout output = Layout::dense(call.outputs.front().shape, DType::float32);
  const int64_t size = output.numel();
  const int64_t terms = call.inputs[0].shape[-1];
  // A factor of another type is converted a round at a time, so a round's terms have a limit too.
  const int64_t round_terms = std::clamp<int64_t>(kRoundFloats / size, 1, 128) * run;
  const int64_t rounds = divide_up(terms, round_terms);
  const auto bind_round = [&, plain = detail::Attrs(Epilogue())](int64_t count) {
    OpCall part{call.op, plain, {call.inputs[0], call.inputs[1]}, {output}};
    part.inputs[0].shape[-1] = part.inputs[1].shape[-2] = count;
    return std::shared_ptr(bind_product(part, run));
  };
  const auto last = bind_round(terms - (rounds - 1) * round_terms);
  const auto whole = rounds > 1 ? bind_round(round_terms) : last;
  const size_t totals_bytes = rounds > 1 ? detail::aligned(size * sizeof(double)) : 0;
  // One run at a time can go to the result's own memory.
  const size_t parts_bytes =
      round_terms > run ? detail::aligned(divide_up(std::min(terms, round_terms), run) * size * sizeof(float))
                        : 0;
  const size_t a_step = round_terms * call.inputs[0].strides[-1] * size_of(call.inputs[0].dtype);
  const size_t b_step = round_terms * call.inputs[1].strides[-2] * size_of(call.inputs[1].dtype);
  const auto multiply = [=, columns = output.shape[-1], epilogue = call.attrs.as<Epilogue>(),
                         finish = gemm_kernels().finish](Operands x, void* workspace) {
    Product<float> p{
        .m = size / columns, .n = columns, .c_stride = columns, .activation = epilogue.activation};
    set_operands(p, epilogue, x);
    auto* const start = static_cast<std::byte*>(workspace);
    auto* const totals = static_cast<double*>(workspace);
    float* const parts = parts_bytes > 0 ? reinterpret_cast<float*>(start + totals_bytes) : p.c;
    for (int64_t i = 0; i < rounds; ++i) {
      void* const operands[] = {x.at<std::byte>(0) + i * a_step, x.at<std::byte>(1) + i * b_step, parts};
      (i + 1 < rounds ? whole : last)->run(operands, start + totals_bytes + parts_bytes);
      const int64_t count = divide_up(std::min(round_terms, terms - i * round_terms), run);
      const double* earlier = i > 0 ? totals : nullptr;
      parallel_ranges(size, divide_up(1 << 15, count), [&](int64_t begin, int64_t end) {
        i + 1 < rounds ? add_parts(parts, count, size, earlier, totals, begin, end)
                       : add_parts(parts, count, size, earlier, p.c, begin, end);
      });
    }
    finish(p);
  };
  std::vector<Layout> wanted = call.inputs;
  wanted.push_back(output);
  const size_t bytes =
      totals_bytes + parts_bytes + std::max(whole->workspace_bytes(), last->workspace_bytes());
  return staged(call, wanted, make_kernel(bytes, multiply, whole->algorithm()));
}

}  // namespace

bool can_pack_factor(const OpCall& call) {
  const Layout& a = call.inputs[0];
  return a.rank() == 2 && a.dtype == DType::float32 && run_length(call) == a.shape[-1] &&
         own_method(with_wanted_layouts(call), kMaxRun).multiply == gemm_kernels().tiles;
}

KernelPtr bind_pack_panels(const OpCall& call) {
  const Layout& b = call.inputs.front();
  return make_kernel([gemm = &gemm_kernels(), strides = matrix_of<float>(b), k = b.shape[0],
                      n = b.shape[1]](Operands x) {
    // Each thread packs the columns that it will multiply by, if the product has few rows.
    const int64_t parts = k * n >= kParallelCycles ? usable_threads() : 1;
    parallel_ranges(n, round_up(divide_up(n, parts), kMaxColumns), [&](int64_t begin, int64_t end) {
      gemm->pack({x.at<float>(0) + begin * strides.column_stride, strides.row_stride, strides.column_stride},
                 k, end - begin, x.at<float>(1) + begin * k);
    });
  });
}

KernelPtr bind_matmul(const OpCall& call) {
  const int64_t run = run_length(call);
  return run < call.inputs[0].shape[-1] ? bind_long_product(call, run) : bind_product(call, run);
}

}  // namespace tachy::cpu

const tachy::detail::OpDef tachy::detail::ops::pack_panels{"pack_panels", kPacks | kFixedLayout};
