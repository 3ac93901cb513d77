#pragma once

#include <tachy/kernels/cuda/kernel.h>

namespace tachy::cuda {

/// Elements that start `skip` bytes after the address of one of a kernel's operands.
struct Place {
  size_t operand;
  Layout layout;
  size_t skip = 0;
};

/// As many formulas as fit the parameters of one launch.
struct FormulaLaunch {
  static constexpr int kThreads = 128;

  /// Each value has a slot of 16 bytes for each thread, in shared memory. Input i starts in slot i.
  struct Step {
    detail::Fn fn;
    uint8_t a, b, c, result;
  };

  struct Job {
    /// The number of packs, one per thread. A pack is the 16 bytes of adjacent elements that a slot holds.
    int64_t packs;
    uint32_t first_block;
    /// Where the job's entries start in the arrays below. Its operands are the inputs and then the output.
    /// Its numbers are the sizes, and then each operand's strides.
    uint8_t first_operand, first_step, first_number;
    uint8_t inputs, steps, rank;
    /// The type in which the job computes.
    DType type;
  };

  void* addresses[128];
  int64_t numbers[176];
  Job jobs[32];
  Step steps[128];
  DType types[128];
  int job_count;
};

/// One function of large, aligned, dense operands of one type, such as a residual addition. It skips the
/// interpreter.
struct DenseLaunch {
  void* addresses[3];
  int64_t packs;
  detail::Fn fn;
  DType dtype;
};

/// Defined in elementwise.cu.
void launch_formulas(const Gpu& gpu, const FormulaLaunch& formulas, int64_t blocks, int slots);
void launch_dense(const Gpu& gpu, const DenseLaunch& dense);

/// Formulas that do not depend on each other, in as few launches as they fit.
class Formulas {
 public:
  explicit Formulas(const Gpu& gpu) : gpu_(&gpu) {}

  /// `places` are the inputs and then the output, all of one shape.
  void add(const detail::Formula& formula, const std::vector<Place>& places);
  void add_copy(const Place& from, const Place& to) {
    add(detail::Formula::single(detail::Fn::copy), {from, to});
  }
  void run(void* const* operands);

 private:
  struct Batch {
    FormulaLaunch launch{};
    std::vector<Place> places;
    size_t steps = 0;
    size_t numbers = 0;
    int64_t blocks = 0;
    int slots = 0;
  };

  const Gpu* gpu_;
  std::vector<Batch> batches_;
  std::vector<std::pair<DenseLaunch, std::vector<Place>>> dense_;
};

}  // namespace tachy::cuda
