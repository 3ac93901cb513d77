// Runs a RowProgram: the steps' own kernels, bound for one block of rows.

#include <fmt/ranges.h>

#include <atomic>
#include <map>

#include <tachy/core/compiler/arena.h>
#include <tachy/kernels/cpu/row_program.h>
#include <tachy/kernels/cpu/thread_pool.h>

const tachy::detail::OpDef tachy::detail::ops::by_rows{"by_rows"};

namespace tachy::cpu {
namespace {

using detail::Value;

class RowProgramKernel final : public detail::Kernel {
 public:
  explicit RowProgramKernel(const RowProgram& program)
      : program_(program),
        blocks_(divide_up(program.rows, program.rows_per_block)),
        seats_(std::min<int64_t>(num_threads(), blocks_)) {
    place_scratch();
    for (const RowStep& step : program.steps) place_operands(step);
    for (Seat& seat : seats_) {
      seat.kernels = bind_block(program.rows_per_block);
      seat.addresses.resize(places_.size());
    }
    if (const int64_t left = program.rows % program.rows_per_block; left > 0)
      last_kernels_ = bind_block(left);
  }

  size_t workspace_bytes() const override { return partial_bytes_ + seats_.size() * seat_bytes(); }

  void run(void* const* operands, void* workspace) override {
    auto* const partials = static_cast<std::byte*>(workspace);
    const auto count = std::ssize(seats_);
    const auto run_block = [&](int64_t block) {
      // A thread finds its usual seat free, unless it is stealing.
      int64_t own = block * count / blocks_;
      while (seats_[own].is_taken.exchange(true, std::memory_order_acquire)) own = (own + 1) % count;
      Seat& seat = seats_[own];
      std::byte* const scratch = partials + partial_bytes_ + own * seat_bytes();
      for (size_t i = 0; i < places_.size(); ++i) {
        const auto [base, offset, step] = places_[i];
        void* const start = base == kScratch ? scratch : base == kPartials ? partials : operands[base];
        seat.addresses[i] = static_cast<std::byte*>(start) + offset + block * step;
      }
      const bool is_short = block + 1 == blocks_ && !last_kernels_.empty();
      for (size_t i = 0; i < firsts_.size(); ++i)
        (is_short ? last_kernels_ : seat.kernels)[i]->run(&seat.addresses[firsts_[i]],
                                                          scratch + scratch_bytes_);
      seat.is_taken.store(false, std::memory_order_release);
    };
    parallel_for(blocks_, run_block, static_cast<int>(count));
    for (const Ending& ending : endings_) {
      void* const own[] = {partials + ending.partial, operands[ending.output]};
      ending.kernel->run(own, partials + partial_bytes_);
    }
  }

 private:
  static constexpr int kScratch = -1;
  static constexpr int kPartials = -2;

  /// Where an operand of a step lies for block i: `offset + i * step` bytes into one of the op's operands,
  /// the thread's scratch, or the partial results of reductions across the rows.
  struct Place {
    int base;
    int64_t offset;
    int64_t step;
  };

  /// What one thread needs. Each has its own kernels, since a kernel may keep state while it runs.
  struct alignas(128) Seat {
    std::atomic<bool> is_taken = false;
    std::vector<KernelPtr> kernels;
    std::vector<void*> addresses;
  };

  /// The stages after the first of a reduction across the rows.
  struct Ending {
    KernelPtr kernel;
    size_t partial;
    int output;
  };

  size_t seat_bytes() const { return scratch_bytes_ + kernel_bytes_; }
  int64_t own_rows(const RowStep& step, int64_t rows) const { return step.rows / program_.rows * rows; }
  int64_t block_bytes(const RowStep& step, const Layout& x) const {
    return own_rows(step, program_.rows_per_block) * x.strides[0] * static_cast<int64_t>(size_of(x.dtype));
  }

  /// The first of the op's operands in the value's buffer, or kScratch.
  int base_of(const Value& value) const {
    const auto found = std::ranges::find(program_.operands, value.buffer, &Value::buffer);
    return found == program_.operands.end() ? kScratch : static_cast<int>(found - program_.operands.begin());
  }

  void place_scratch() {
    std::vector<detail::Lifetime> lifetimes;
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const RowStep& step = program_.steps[i];
      for (const Value& input : step.op.inputs) {
        if (base_of(input) == kScratch) lifetimes[scratch_of_[input.buffer]].last = i;
      }
      for (const Value& output : step.op.outputs) {
        if (base_of(output) != kScratch) continue;
        scratch_of_[output.buffer] = lifetimes.size();
        lifetimes.push_back({static_cast<size_t>(block_bytes(step, output.layout)), i, i});
      }
    }
    const detail::ArenaPlan plan = detail::plan_arena(lifetimes);
    for (auto& [buffer, place] : scratch_of_) place = plan.offsets[place];
    scratch_bytes_ = plan.bytes;
  }

  void place_operands(const RowStep& step) {
    const auto place = [&](const Value& x, bool has_rows) {
      const int base = base_of(x);
      const auto offset = static_cast<int64_t>(x.layout.offset_bytes());
      if (base == kScratch) return Place{base, offset + static_cast<int64_t>(scratch_of_[x.buffer]), 0};
      return Place{base, offset - static_cast<int64_t>(program_.operands[base].layout.offset_bytes()),
                   has_rows ? block_bytes(step, x.layout) : 0};
    };
    firsts_.push_back(places_.size());
    const auto& inputs = step.op.inputs;
    for (size_t i = 0; i < inputs.size(); ++i)
      places_.push_back(place(inputs[i], i + step.whole_inputs < inputs.size()));
    if (!step.across) {
      for (const Value& output : step.op.outputs) places_.push_back(place(output, true));
      return;
    }
    const SplitReduction& split = *step.across;
    const int64_t chunks = own_rows(step, program_.rows_per_block) / split.stage.chunk;
    const auto chunk_bytes = static_cast<int64_t>(inputs[0].layout.shape[1] * size_of(split.partial.dtype));
    places_.push_back({kPartials, static_cast<int64_t>(partial_bytes_), chunks * chunk_bytes});
    const Value& output = step.op.outputs[0];
    endings_.push_back({noted(bind_kernel({*split.rest, split.rest_attrs, {split.partial}, {output.layout}})),
                        partial_bytes_, base_of(output)});
    partial_bytes_ += detail::aligned(split.partial.extent_bytes());
  }

  std::vector<KernelPtr> bind_block(int64_t rows) {
    std::vector<KernelPtr> kernels;
    for (const RowStep& step : program_.steps) {
      OpCall call = step.op.call();
      for (size_t i = 0; i + step.whole_inputs < call.inputs.size(); ++i)
        call.inputs[i].shape[0] = own_rows(step, rows);
      if (step.across) {
        kernels.push_back(noted(bind_first_stage_of_columns(step.across->stage, call.inputs[0])));
        continue;
      }
      for (Layout& output : call.outputs) output.shape[0] = own_rows(step, rows);
      kernels.push_back(noted(bind_kernel(call)));
    }
    return kernels;
  }

  /// Makes room for the kernel's workspace.
  KernelPtr noted(KernelPtr kernel) {
    kernel_bytes_ = std::max(kernel_bytes_, detail::aligned(kernel->workspace_bytes()));
    return kernel;
  }

  RowProgram program_;
  int64_t blocks_;
  std::vector<Seat> seats_;
  /// For a last block that is shorter.
  std::vector<KernelPtr> last_kernels_;
  std::vector<Ending> endings_;
  /// The operands of all steps, and where those of each step start.
  std::vector<Place> places_;
  std::vector<size_t> firsts_;
  /// The offset of each buffer in the scratch.
  std::map<int, size_t> scratch_of_;
  size_t partial_bytes_ = 0;
  size_t scratch_bytes_ = 0;
  size_t kernel_bytes_ = 0;
};

}  // namespace

std::string RowProgram::label(std::string_view op) const {
  const auto label_of = [](const RowStep& step) { return step.op.attrs.label(step.op.op->name); };
  return fmt::format("{}{{{}}}", op, fmt::join(detail::map_to_vector(steps, label_of), "; "));
}

KernelPtr bind_by_rows(const OpCall& call) {
  return std::make_unique<RowProgramKernel>(call.attrs.as<RowProgram>());
}

}  // namespace tachy::cpu
