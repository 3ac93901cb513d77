// Evaluates a formula one tile of elements at a time, so that its terms stay in the first-level cache.

#include <array>
#include <span>

#include <tachy/kernels/cpu/kernel.h>
#include <tachy/kernels/cpu/map_functions.h>
#include <tachy/kernels/cpu/ops/formulas.h>
#include <tachy/kernels/cpu/strided.h>
#include <tachy/kernels/cpu/thread_pool.h>

namespace tachy::cpu {
namespace {

using detail::Fn;
using detail::Formula;
using detail::JoinedFormula;

constexpr size_t kMaxValues = JoinedFormula::kMaxInputs + JoinedFormula::kMaxTerms;
/// A tile of all the values that are not in an operand's memory takes this much, unless it gets too small.
constexpr int64_t kFormulaCacheBytes = 20 << 10;
/// The elements in a tile of such values.
constexpr int64_t kFormulaArea = 1024;
/// The work of a task of the thread pool, in additions and accesses of floats.
constexpr int64_t kFormulaTaskWork = 1 << 16;

/// The strides of the inputs and then of the outputs.
std::vector<Shape> operand_strides(const OpCall& call) {
  std::vector<Shape> strides;
  strides.reserve(call.inputs.size() + call.outputs.size());
  for (const auto* part : {&call.inputs, &call.outputs}) {
    for (const Layout& layout : *part) strides.push_back(layout.strides);
  }
  return strides;
}

/// A formula's values are its inputs and its terms. A tile of one lies in an operand's own memory if that has
/// long enough rows of T, and otherwise in a slot on the stack, which is copied from or to the operand.
template <class T>
class FormulaKernel final : public detail::Kernel {
 public:
  FormulaKernel(const OpCall& call, const Formula& formula, std::span<const int> results)
      : tiles_(call.outputs.front().shape, operand_strides(call)), input_count_(call.inputs.size()) {
    operands_.reserve(input_count_ + results.size());
    for (size_t i = 0; i < input_count_; ++i) add_operand(call.inputs[i].dtype, static_cast<int>(i));
    for (size_t i = 0; i < results.size(); ++i) add_operand(call.outputs[i].dtype, results[i]);
    const int64_t slots = assign_slots(formula);

    auto work = static_cast<int64_t>(operands_.size());
    for (const detail::Term& term : formula.terms) work += relative_cost(term.fn);
    const int64_t task_area = std::max(Tiles::kWholeRows, kFormulaTaskWork / work * 4 / int64_t{sizeof(T)});
    const bool is_streamed = slots == 0 && formula.terms.size() == 1;
    const int64_t fitting = kFormulaCacheBytes / int64_t{sizeof(T)} / std::max<int64_t>(slots, 1);
    tiles_.cut(is_streamed ? task_area
                           : std::clamp(fitting / kMaxLanes * kMaxLanes, Tiles::kWholeRows, kFormulaArea));
    if (tiles_.count() == 0) return;
    slot_size_ = round_up(tiles_.rows() * tiles_.columns(), kMaxLanes);
    grain_ = call.outputs.front().numel() < 2 * task_area ? tiles_.count() : divide_up(task_area, slot_size_);
    bind_terms(formula);
  }

  void run(void* const* operands, void* /*workspace*/) override {
    parallel_ranges(tiles_.count(), grain_,
                    [&](int64_t begin, int64_t end) { run_tiles(operands, begin, end); });
  }

 private:
  static constexpr int8_t kInOperand = -1;

  struct BoundOperand {
    int value;
    int64_t element_size;
    MatrixStrides strides;
    /// Null if it is used in place.
    TileCopy copy;
  };

  struct BoundTerm {
    MapFunction<T> function;
    /// The arguments and the result, and the strides of their rows.
    std::array<int, 4> values;
    std::array<int64_t, 4> strides;
    /// Whether in all of them the rows of a whole tile follow each other, so that one call serves.
    bool is_flat;
  };

  /// The part of an input that its slot holds.
  struct Held {
    const void* from;
    int64_t rows;
    int64_t columns;
  };

  void add_operand(DType dtype, int value) {
    const bool is_input = operands_.size() < input_count_;
    const MatrixStrides strides = tiles_.strides(operands_.size());
    const bool is_in_place = std::max(dtype, DType::uint8) == dtype_of<T> && strides.column == 1 &&
                             (strides.row == tiles_.width() || tiles_.width() >= Tiles::kWholeRows);
    const TileCopy copy = is_in_place ? nullptr
                          : is_input  ? tile_copy(dtype, dtype_of<T>)
                                      : tile_copy(dtype_of<T>, dtype);
    operands_.push_back({value, static_cast<int64_t>(size_of(dtype)), strides, copy});
    if (is_in_place) slot_of_[value] = kInOperand;
  }

  /// Returns the number of slots. A term's is reused after its last read, and an operand keeps its own.
  int assign_slots(const Formula& formula) {
    value_count_ = input_count_ + formula.terms.size();
    std::array<uint8_t, kMaxValues> last_read{};
    for (size_t i = input_count_; i < value_count_; ++i) {
      const auto& [fn, args] = formula.terms[i - input_count_];
      for (int k = 0; k < info(fn).arity; ++k) last_read[args[k]] = static_cast<uint8_t>(i);
    }
    for (const BoundOperand& operand : operands_) last_read[operand.value] = UINT8_MAX;
    std::array<uint8_t, kMaxValues> free_from{};
    int slots = 0;
    for (size_t i = 0; i < value_count_; ++i) {
      if (slot_of_[i] == kInOperand) continue;
      int slot = 0;
      while (free_from[slot] > i) ++slot;
      free_from[slot] = last_read[i];
      slot_of_[i] = static_cast<int8_t>(slot);
      slots = std::max(slots, slot + 1);
    }
    return slots;
  }

  void bind_terms(const Formula& formula) {
    const auto stride_of = [&](int value) {
      if (slot_of_[value] != kInOperand) return tiles_.columns();
      return std::ranges::find(operands_, value, &BoundOperand::value)->strides.row;
    };
    terms_.reserve(formula.terms.size());
    for (const auto& [fn, args] : formula.terms) {
      BoundTerm term{map_function<T>(fn), {}, {}, true};
      for (int k = 0; k < 4; ++k) {
        term.values[k] =
            k == 3 ? static_cast<int>(input_count_ + terms_.size()) : args[k < info(fn).arity ? k : 0];
        term.strides[k] = stride_of(term.values[k]);
        term.is_flat &= term.strides[k] == tiles_.columns();
      }
      terms_.push_back(term);
    }
  }

  void run_tiles(void* const* addresses, int64_t begin, int64_t end) const {
    alignas(64) T slots[std::max<size_t>(kFormulaCacheBytes / sizeof(T), kMaxValues * Tiles::kWholeRows)];
    T* at[kMaxValues];
    Held held[JoinedFormula::kMaxInputs];
    for (size_t i = 0; i < value_count_; ++i) at[i] = slots + std::max<int>(slot_of_[i], 0) * slot_size_;
    std::fill_n(held, input_count_, Held{});
    const MatrixStrides slot_strides{tiles_.columns(), 1};

    tiles_.for_each(begin, end, [&](const Tiles::Tile& tile) {
      const auto start_of = [&](size_t i) -> void* {
        return static_cast<std::byte*>(addresses[i]) + tiles_.offset(tile, i) * operands_[i].element_size;
      };
      for (size_t i = 0; i < operands_.size(); ++i) {
        const BoundOperand& x = operands_[i];
        void* const start = start_of(i);
        if (x.copy == nullptr) {
          at[x.value] = static_cast<T*>(start);
        } else if (i < input_count_ &&  // a broadcast input is often in its slot already
                   (held[i].from != start || held[i].rows < tile.rows || held[i].columns < tile.columns)) {
          x.copy(start, x.strides, at[i], slot_strides, tile.rows, tile.columns);
          held[i] = {start, tile.rows, tile.columns};
        }
      }
      for (const auto& [function, v, strides, is_flat] : terms_) {
        if (is_flat && tile.columns == slot_strides.row) {
          function(at[v[0]], at[v[1]], at[v[2]], at[v[3]], tile.rows * tile.columns);
          continue;
        }
        for (int64_t row = 0; row < tile.rows; ++row) {
          function(at[v[0]] + row * strides[0], at[v[1]] + row * strides[1], at[v[2]] + row * strides[2],
                   at[v[3]] + row * strides[3], tile.columns);
        }
      }
      for (size_t i = input_count_; i < operands_.size(); ++i) {
        const BoundOperand& x = operands_[i];
        if (x.copy != nullptr)
          x.copy(at[x.value], slot_strides, start_of(i), x.strides, tile.rows, tile.columns);
      }
    });
  }

  Tiles tiles_;
  size_t input_count_;
  size_t value_count_ = 0;
  std::vector<BoundOperand> operands_;
  std::vector<BoundTerm> terms_;
  std::array<int8_t, kMaxValues> slot_of_{};
  int64_t slot_size_ = 0;
  /// Tiles per task of the thread pool.
  int64_t grain_ = 1;
};

KernelPtr bind_formula(const OpCall& call, const Formula& formula, std::span<const int> results) {
  // All operands that are not bool have the same type.
  DType dtype = DType::uint8;
  for (const auto* part : {&call.inputs, &call.outputs}) {
    for (const Layout& layout : *part) dtype = std::max(dtype, layout.dtype);
  }
  const auto make = [&]<class T>(T) -> KernelPtr {
    return std::make_unique<FormulaKernel<T>>(call, formula, results);
  };
  return dtype == DType::uint8 ? make(uint8_t{}) : with_compute_type(dtype, make);
}

}  // namespace

KernelPtr bind_elementwise(const OpCall& call) {
  const Formula& formula = call.attrs.as<Formula>();
  if (formula.terms.size() == 1 && formula.terms.front().fn == Fn::copy) {
    return make_kernel(
        [copy = StridedCopy(call.inputs.front(), call.outputs.front())](Operands x) { copy(x[0], x[1]); });
  }
  const auto last = static_cast<int>(call.inputs.size() + formula.terms.size() - 1);
  return bind_formula(call, formula, {&last, 1});
}

KernelPtr bind_joined_elementwise(const OpCall& call) {
  const auto& [formula, results] = call.attrs.as<JoinedFormula>();
  return bind_formula(call, formula, results);
}

}  // namespace tachy::cpu
