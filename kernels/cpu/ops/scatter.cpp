// Kernels that write elements by index.

#include <cmath>
#include <numeric>

#include <tachy/kernels/cpu/ops/indices.h>
#include <tachy/kernels/cpu/simd/simd.h>
#include <tachy/kernels/cpu/strided.h>

namespace tachy::cpu {
namespace {

/// A sum whose error does not grow with an index that repeats often. float32 is added in float64.
template <class T>
struct ScatterSum {
  void add(T term) { total = plus<decltype(total)>(total, term); }

  std::conditional_t<std::is_same_v<T, float>, double, T> total;
};

/// Kahan summation.
template <>
struct ScatterSum<double> {
  void add(double value) {
    const double term = value + lost;
    const double next = total + term;
    const double rest = term - (next - total);
    lost = std::isfinite(rest) ? rest : 0;
    total = next;
  }

  double total;
  double lost = 0;
};

/// Each element adds its terms in the order of the index, whichever method runs.
template <class T>
class ScatterAddKernel final : public detail::Kernel {
 public:
  ScatterAddKernel(const ElementIndex& index, int64_t size, bool has_scalar_base)
      : index_(index),
        size_(size),
        has_scalar_base_(has_scalar_base),
        by_rows_(index.inner_stride == 0 && index.outer_stride == 0 && index.inner >= 8),
        columns_(std::min(index.inner, by_rows_ ? kRowColumns : kSliceColumns)),
        strips_(divide_up(index.inner, columns_)),
        grain_(std::max(divide_up(index.outer * strips_, kMaxTasks),
                        divide_up(kIndexGrain, (size + index.size) * columns_))) {}

  size_t workspace_bytes() const override {
    if (by_rows_) return (size_ + 1 + index_.size) * sizeof(int64_t);
    return index_.size <= 1
               ? 0
               : divide_up(index_.outer * strips_, grain_) * size_ * columns_ * sizeof(ScatterSum<T>);
  }

  void run(void* const* operands, void* workspace) override {
    const Operands x{operands};
    if (by_rows_) return add_rows(x, static_cast<int64_t*>(workspace));
    index_.run_checked("scatter_add", x.at<int64_t>(1), size_, index_.outer * strips_, grain_,
                       [&](int64_t begin, int64_t end) {
                         for (int64_t item = begin; item < end; ++item) {
                           if (!add_strip(x, item, static_cast<ScatterSum<T>*>(workspace), begin / grain_))
                             return false;
                         }
                         return true;
                       });
  }

 private:
  static constexpr int64_t kRowColumns = 512;
  static constexpr int64_t kSliceColumns = 32;
  /// Rows lie in random order, so the start of each is prefetched this many terms before its turn.
  static constexpr int64_t kTermsAhead = 8;
  /// Each task has its own sums, so this bounds the workspace.
  static constexpr int64_t kMaxTasks = 32;

  /// Sets `count` sums or results to the elements of the first operand from `at` on.
  template <class To>
  void start(Operands x, int64_t at, int64_t count, To* to) const {
    const T* base = x.at<T>(0);
    if (has_scalar_base_) return void(std::fill_n(to, count, To{*base}));
    for (int64_t j = 0; j < count; ++j) to[j] = To{base[at + j]};
  }

  /// Computes some columns of one outer position. Returns false if an index is out of range.
  bool add_strip(Operands x, int64_t item, ScatterSum<T>* workspace, int64_t task) const {
    const int64_t inner = index_.inner;
    const int64_t size = size_;
    const int64_t outer = item / strips_;
    const int64_t column = item % strips_ * columns_;
    const int64_t width = std::min(columns_, inner - column);
    const int64_t corner = outer * size * inner + column;
    const int64_t* entries = x.at<int64_t>(1) + outer * index_.outer_stride + column * index_.inner_stride;
    const T* values = x.at<T>(2) + outer * index_.size * inner + column;
    T* out = x.at<T>(3) + corner;
    const auto each_run = [&](const auto& body) {
      if (width == inner) return body(0, 0, size * inner);
      for (int64_t row = 0; row < size; ++row) body(row * inner, row * width, width);
    };
    const auto each_term = [&, count = index_.size, stride = index_.stride,
                            step = index_.inner_stride](const auto& add) {
      for (int64_t j = 0; j < width; ++j) {
        for (int64_t k = 0; k < count; ++k) {
          const int64_t entry = entries[k * stride + j * step];
          if (!is_within(entry, size)) return false;
          add(entry, j, values[k * inner + j]);
        }
      }
      return true;
    };
    const bool is_sparse = index_.size <= std::max<int64_t>(size / 16, 1);
    if (is_sparse)
      each_run([&](int64_t at, int64_t /*sum*/, int64_t count) { start(x, corner + at, count, out + at); });
    if (index_.size <= 1) {
      return each_term(
          [=](int64_t row, int64_t j, T value) { out[row * inner + j] = plus(out[row * inner + j], value); });
    }
    ScatterSum<T>* sums = workspace + task * size * columns_;
    const auto add = [=](int64_t row, int64_t j, T value) { sums[row * width + j].add(value); };
    if (is_sparse) {
      // Only the elements that the index selects get a sum.
      return each_term([=](int64_t row, int64_t j, T) { sums[row * width + j] = {out[row * inner + j]}; }) &&
             each_term(add) && each_term([=](int64_t row, int64_t j, T) {
               out[row * inner + j] = static_cast<T>(sums[row * width + j].total);
             });
    }
    each_run([&](int64_t at, int64_t sum, int64_t count) { start(x, corner + at, count, sums + sum); });
    if (!each_term(add)) return false;
    each_run([=](int64_t at, int64_t sum, int64_t count) {
      for (int64_t j = 0; j < count; ++j) out[at + j] = static_cast<T>(sums[sum + j].total);
    });
    return true;
  }

  /// For an index of whole rows, as in an embedding's gradient. It sorts the terms by their row of the
  /// result, which is then written once. The terms of row i are those from `first[i]` up to `first[i + 1]`.
  void add_rows(Operands x, int64_t* first) const {
    const int64_t* entries = x.at<int64_t>(1);
    check_indices("scatter_add", entries, index_.size, 1, size_);
    int64_t* terms = std::fill_n(first, size_ + 1, 0);
    for (int64_t k = 0; k < index_.size; ++k) ++first[entries[k]];
    std::partial_sum(first, terms, first);
    for (int64_t k = index_.size; k-- > 0;) terms[--first[entries[k]]] = k;
    const int64_t inner = index_.inner;
    const int64_t rows = index_.outer * size_;
    const int64_t work = inner * divide_up(size_ + index_.size, size_);
    parallel_ranges(rows, divide_up(2 * kIndexGrain, work), [&](int64_t begin, int64_t end) {
      with_wide_vectors([=, this] {
        ScatterSum<T> sums[kRowColumns];
        for (int64_t row = begin, entry = begin % size_; row < end;
             ++row, entry = entry + 1 == size_ ? 0 : entry + 1) {
          T* out = x.at<T>(3) + row * inner;
          const bool has_terms = first[entry] < first[entry + 1];
          if (!has_terms) start(x, row * inner, inner, out);
          for (int64_t column = 0; has_terms && column < inner; column += columns_) {
            const int64_t width = std::min(columns_, inner - column);
            const T* values = x.at<T>(2) + row / size_ * index_.size * inner + column;
            start(x, row * inner + column, width, sums);
            for (int64_t i = first[entry]; i < first[entry + 1]; ++i) {
              const T* later = values + terms[std::min(i + kTermsAhead, index_.size - 1)] * inner;
              for (int64_t j = 0; j < std::min<int64_t>(width, 128); j += 16) __builtin_prefetch(later + j);
              const T* term = values + terms[i] * inner;
              for (int64_t j = 0; j < width; ++j) sums[j].add(term[j]);
            }
            for (int64_t j = 0; j < width; ++j) out[column + j] = static_cast<T>(sums[j].total);
          }
        }
      });
    });
  }

  ElementIndex index_;
  int64_t size_;
  bool has_scalar_base_;
  bool by_rows_;
  /// The columns that are summed at a time, and the number of such strips.
  int64_t columns_;
  int64_t strips_;
  int64_t grain_;
};

}  // namespace

KernelPtr bind_scatter_add(const OpCall& call) {
  const Layout& base = call.inputs[0];
  const ElementIndex index(call.inputs[1], axis_of(call.attrs));
  const Layout dense = Layout::dense(base.shape, compute_type(base.dtype));
  const bool has_scalar_base = base.is_scalar() && base.dtype == dense.dtype;
  const auto bind = [&]<class T>(T) -> KernelPtr {
    return std::make_unique<ScatterAddKernel<T>>(index, base.shape[axis_of(call.attrs)], has_scalar_base);
  };
  return staged(
      call,
      {has_scalar_base ? base : dense, index.layout, Layout::dense(call.inputs[2].shape, dense.dtype), dense},
      with_compute_type(base.dtype, bind));
}

KernelPtr bind_put(const OpCall& call) {
  const int axis = axis_of(call.attrs);
  const Layout& target = call.outputs.front();
  const Layout from = part_of(call.inputs[1], axis, 1);
  const Layout to = part_of(target, axis, 1);
  return make_kernel([copy = StridedCopy(from, to), size = target.shape[axis], index = call.inputs[0],
                      from_step = from.strides[axis] * size_of(from.dtype),
                      to_step = to.strides[axis] * size_of(to.dtype)](Operands x) {
    // A bad index must leave the target as it was.
    check_indices("put", x.at<int64_t>(0), index.shape[0], index.strides[0], size);
    for (int64_t i = 0; i < index.shape[0]; ++i)
      copy(x.at<std::byte>(1) + i * from_step,
           x.at<std::byte>(2) + x.at<int64_t>(0)[i * index.strides[0]] * to_step);
  });
}

}  // namespace tachy::cpu
