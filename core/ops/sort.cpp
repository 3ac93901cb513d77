#include <algorithm>
#include <bit>
#include <cmath>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/sort.h>

namespace tachy {

using namespace detail;

namespace {

uint64_t sort_key(int64_t value) { return static_cast<uint64_t>(value) ^ (uint64_t{1} << 63); }

/// It reads the bits, so subnormal numbers are ordered even where arithmetic takes them for zero.
template <std::floating_point T>
uint64_t sort_key(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  if (std::isnan(value)) return ~uint64_t{0};
  const auto bits = std::bit_cast<Bits>(value);
  const int64_t magnitude = bits & std::numeric_limits<Bits>::max();
  return sort_key(bits < 0 ? -magnitude : magnitude);
}

/// The decomposition of argsort. No primitive can sort, so it runs on the host.
std::vector<Tensor> argsort_on_host(const std::vector<Tensor>& x, const OpCall& call) {
  const auto run = [sorter = LineSorter(call)](std::span<const HostArray> in, std::span<HostArray> out) {
    std::vector<LineSorter::Entry> scratch(sorter.length());
    const auto sort_all = [&](auto values) {
      sorter.sort(values.data(), out[0].values<int64_t>().data(), 0, sorter.lines(), scratch.data());
    };
    if (in[0].dtype() == DType::int64) return sort_all(in[0].values<int64_t>());
    if (in[0].dtype() == DType::float32) return sort_all(in[0].values<float>());
    sort_all(in[0].values<double>());
  };
  const DType dtype = is_floating(x[0].dtype()) ? std::max(x[0].dtype(), DType::float32) : DType::int64;
  return host_kernel(call.attrs.label("host_argsort"), {x[0].to(dtype)},
                     {{call.outputs[0].shape, DType::int64}}, run);
}

Tensor sorted_indices(const Tensor& x, SortAttrs attrs, int64_t count) {
  Shape shape = x.shape();
  shape[attrs.axis] = count;
  return apply(ops::argsort, {x}, attrs, shape, DType::int64);
}

}  // namespace

const OpDef detail::ops::argsort{.name = "argsort", .decomposition = argsort_on_host};

std::string SortAttrs::label(std::string_view op) const {
  return fmt::format("{} {}{}", op, axis, descending ? " descending" : "");
}

LineSorter::LineSorter(const OpCall& call)
    : input_(call.inputs[0].shape, call.attrs.as<SortAttrs>().axis),
      count_(call.outputs[0].shape[call.attrs.as<SortAttrs>().axis]),
      descending_(call.attrs.as<SortAttrs>().descending) {}

// The index in each entry breaks ties, which makes the standard library's unstable sorts stable.
template <class T>
void LineSorter::sort(const T* values, int64_t* indices, int64_t begin, int64_t end, Entry* scratch) const {
  const auto [outer, size, inner] = input_;
  const uint64_t inversion = descending_ ? ~uint64_t{0} : 0;
  for (int64_t line = begin; line < end; ++line) {
    const T* in = values + line / inner * size * inner + line % inner;
    const auto entry = [&](int64_t i) { return Entry(sort_key(in[i * inner]) ^ inversion, i); };
    const int64_t kept = count_ > 0 && count_ <= size / 32 ? count_ : size;
    for (int64_t i = 0; i < kept; ++i) scratch[i] = entry(i);
    if (kept < size) {
      // A heap of the best so far rejects most elements by one comparison with the worst of those.
      std::make_heap(scratch, scratch + kept);
      T worst = in[scratch->second * inner];
      for (int64_t i = kept; i < size; ++i) {
        if ((descending_ ? in[i * inner] < worst : in[i * inner] > worst) || entry(i) > *scratch) continue;
        std::pop_heap(scratch, scratch + kept);
        scratch[kept - 1] = entry(i);
        std::push_heap(scratch, scratch + kept);
        worst = in[scratch->second * inner];
      }
    }
    std::nth_element(scratch, scratch + count_, scratch + kept);
    std::sort(scratch, scratch + count_);
    int64_t* out = indices + line / inner * count_ * inner + line % inner;
    for (int64_t i = 0; i < count_; ++i) out[i * inner] = scratch[i].second;
  }
}

template void LineSorter::sort(const int64_t*, int64_t*, int64_t, int64_t, Entry*) const;
template void LineSorter::sort(const float*, int64_t*, int64_t, int64_t, Entry*) const;
template void LineSorter::sort(const double*, int64_t*, int64_t, int64_t, Entry*) const;

Tensor argsort(const Tensor& x, int axis) {
  axis = checked_axis("argsort", axis, x.shape());
  return sorted_indices(x, {axis}, x.size(axis));
}

Tensor sort(const Tensor& x, int axis) {
  return gather(x, axis, argsort(x, checked_axis("sort", axis, x.shape())));
}

std::pair<Tensor, Tensor> topk(const Tensor& x, int64_t k, int axis) {
  axis = checked_axis("topk", axis, x.shape());
  if (k < 0 || k > x.size(axis))
    refuse("topk: k must be from 0 to the size of axis {} of shape {}, not {}", axis, to_string(x.shape()),
           k);
  const Tensor indices = sorted_indices(x, {axis, true}, k);
  return {gather(x, axis, indices), indices};
}

}  // namespace tachy
