// Evaluates a formula one block of elements at a time, so that its terms stay in the first-level cache.

#include <array>

#include <tachy/kernels/common/scalar_functions.h>
#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/simd/map.h>
#include <tachy/kernels/cpu/strided.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::Fn;
using detail::Formula;

constexpr int64_t kBlock = 512;
/// Elements per task of the thread pool, for a formula of one term.
constexpr int64_t kElementwiseGrain = 64 * kBlock;

template <Fn kFn, class T>
void map_scalars(const Stream<T>& a, const Stream<T>& b, const Stream<T>& c, T* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    out[i] = evaluate<kFn>(a.data[i & a.mask], b.data[i & b.mask], c.data[i & c.mask]);
}

template <class T>
MapFunction<T> map_function(Fn fn) {
  if constexpr (std::is_same_v<T, float>) {
    if (const MapFunction<float> vector = map_kernels().functions[static_cast<size_t>(fn)]) return vector;
  }
#define TACHY_ENTRY(name, arity) map_scalars<Fn::name, T>,
  static constexpr MapFunction<T> kFunctions[] = {TACHY_FUNCTIONS(TACHY_ENTRY)};
#undef TACHY_ENTRY
  return kFunctions[static_cast<size_t>(fn)];
}

template <class T>
class FormulaKernel final : public detail::Kernel {
 public:
  FormulaKernel(const OpCall& call, const Formula& formula) : count_(call.outputs.front().numel()) {
    const Layout dense = Layout::dense(call.outputs.front().shape, dtype_of<T>);
    const auto is_direct = [&](const Layout& x) { return x.dtype == dense.dtype && x.is_dense(); };
    inputs_.reserve(call.inputs.size());
    for (const Layout& x : call.inputs) {
      Input& input = inputs_.emplace_back();
      if (is_direct(x)) continue;
      if (x.is_scalar()) {
        input.scalar = with_type(x.dtype, []<class From>(From) {
          return +[](const void* at) { return convert<T>(*static_cast<const From*>(at)); };
        });
      } else {
        input.copy = std::make_unique<StridedCopy>(x, dense);
      }
    }
    if (!is_direct(call.outputs.front())) store_ = std::make_unique<StridedCopy>(dense, call.outputs.front());
    for (auto [fn, args] : formula.terms) {
      std::fill(args.begin() + info(fn).arity, args.end(), args[0]);
      terms_.push_back({map_function<T>(fn), args});
    }
    grain_ = kElementwiseGrain / std::bit_floor(terms_.size());
  }

  void run(void* const* operands, void* /*workspace*/) override {
    if (count_ < 2 * grain_) return run_range(operands, 0, count_);
    parallel_ranges(count_, grain_, [&](int64_t begin, int64_t end) { run_range(operands, begin, end); });
  }

 private:
  /// How to read an input. If neither member is set, it is read in place.
  struct Input {
    T (*scalar)(const void*) = nullptr;
    std::unique_ptr<StridedCopy> copy;
  };

  struct BoundTerm {
    MapFunction<T> function;
    std::array<int, 3> args;
  };

  void run_range(void* const* operands, int64_t begin, int64_t end) const {
    constexpr size_t kValues = Formula::kMaxInputs + Formula::kMaxTerms;
    alignas(64) T scratch[kValues * kBlock];
    Stream<T> values[kValues];
    void* const output = operands[inputs_.size()];
    for (int64_t first = begin; first < end; first += kBlock) {
      const int64_t count = std::min(kBlock, end - first);
      const int64_t room = round_up(count, kMaxLanes);
      T* free = scratch;
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (inputs_[i].scalar != nullptr) {
          std::fill_n(free, kMaxLanes, inputs_[i].scalar(operands[i]));
          values[i] = {std::exchange(free, free + kMaxLanes), 0};
        } else if (inputs_[i].copy) {
          inputs_[i].copy->gather(operands[i], free, first, count);
          values[i] = {std::exchange(free, free + room), -1};
        } else {
          values[i] = {static_cast<const T*>(operands[i]) + first, -1};
        }
      }
      Stream<T>* next = values + inputs_.size();
      for (const auto& [function, args] : terms_) {
        const bool is_final = &function == &terms_.back().function && !store_;
        T* out = is_final ? static_cast<T*>(output) + first : std::exchange(free, free + room);
        function(values[args[0]], values[args[1]], values[args[2]], out, count);
        *next++ = {out, -1};
      }
      if (store_) store_->scatter(next[-1].data, output, first, count);
    }
  }

  int64_t count_;
  int64_t grain_;
  std::vector<Input> inputs_;
  std::vector<BoundTerm> terms_;
  std::unique_ptr<StridedCopy> store_;
};

}  // namespace

KernelPtr bind_elementwise(const OpCall& call) {
  const Formula formula = call.attrs.as<Formula>();
  const Layout& output = call.outputs.front();
  if (formula.terms.size() == 1 && formula.terms.front().fn == Fn::copy) {
    return make_kernel([copy = StridedCopy(call.inputs.front(), output)](Operands x) { copy(x[0], x[1]); });
  }
  // All operands that are not bool have the same type.
  DType dtype = output.dtype;
  for (const Layout& input : call.inputs) dtype = std::max(dtype, input.dtype);
  return with_compute_type(dtype == DType::boolean ? DType::float32 : dtype, [&]<class T>(T) -> KernelPtr {
    return std::make_unique<FormulaKernel<T>>(call, formula);
  });
}

}  // namespace tachy::cpu
