#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include <tachy/core/compile.h>
#include <tachy/core/compiler/arena.h>
#include <tachy/core/compiler/graph.h>
#include <tachy/core/compiler/packed_weights.h>

namespace tachy::detail {

/// A graph with its kernels bound and its memory laid out.
class Program {
 public:
  /// `arena` must outlive the program.
  Program(Graph graph, const CompileOptions& options, Arena& arena, PackedWeightsCache& packed);

  /// Whether the arguments have the layouts and devices that the program was recorded with.
  bool accepts(std::span<const Tensor> arguments) const;
  /// Appends the results to `results`.
  void run(std::span<const Tensor> arguments, std::vector<Tensor>& results);

  const StorageSet& captured() const { return captured_; }
  /// Approximate size of the program, without the arena, its results and packed weights.
  size_t own_bytes() const;
  /// Upper bound on the memory that reuse_results() keeps alive.
  size_t reused_bytes() const;
  /// Pools the results of later calls, and reuses their memory once the caller has dropped them.
  void reuse_results() { reuses_results_ = true; }

  const Graph& graph() const { return graph_; }
  std::string_view algorithm(size_t step) const { return kernels_[step]->algorithm(); }
  /// The time of each step; empty unless profiling. The first run counts only if it is the only one.
  std::vector<double> mean_seconds() const;

 private:
  /// An operand that lies `offset` bytes into an argument, a result or the arena.
  struct Patch {
    size_t operand;
    size_t offset;
  };

  /// Clears TensorImpl::is_pooled before it deletes the handle.
  struct Unpool {
    void operator()(Tensor* tensor) const;
  };
  using Pooled = std::unique_ptr<Tensor, Unpool>;

  /// An argument or a result, whose address differs on each call.
  struct Slot {
    std::vector<Patch> patches;
    /// Staging memory on a GPU, where a CUDA graph fixes addresses. Each call copies to or from it.
    std::shared_ptr<Storage> own;
    bool written = false;
    /// Earlier results, for reuse. With two, `x = f()` in a loop always finds one that is unused.
    std::array<Pooled, 2> pool;
  };

  /// A GPU copy of captured CPU memory, and the version of that memory when it was last copied.
  struct Mirror {
    std::shared_ptr<Storage> host;
    std::shared_ptr<Storage> own;
    bool written;
    std::optional<uint64_t> version = std::nullopt;
  };

  void lay_out();
  /// Resolves arena offsets to addresses and builds the executable, unless the arena has not moved.
  void link();
  void check_aliasing(std::span<const Tensor> arguments);
  Tensor unused_result(size_t index);
  void point(const Slot& slot, const Tensor& tensor);
  void add_mirror(Buffer& buffer, bool written);
  void copy_in(std::span<const Tensor> arguments);
  void copy_out(std::span<const Tensor> arguments, std::span<const Tensor> results);

  Graph graph_;
  Backend& backend_;
  /// Whether each call copies its arguments and results, because the back end freezes addresses.
  bool copies_operands_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<std::shared_ptr<PackedWeights>> packed_;
  std::vector<void*> operands_;
  std::vector<Step> steps_;
  std::unique_ptr<Executable> executable_;
  Arena& arena_;
  size_t arena_bytes_ = 0;
  /// Where the arena was when `executable_` was made.
  std::byte* arena_start_ = nullptr;
  std::vector<Patch> arena_patches_;
  /// The arena offset of each step's workspace.
  std::vector<size_t> workspace_offsets_;
  std::vector<Slot> arguments_;
  std::vector<Slot> results_;
  std::vector<Mirror> mirrors_;
  StorageSet captured_;
  /// The captured memory that the program writes, sorted by address.
  std::vector<Storage*> written_;
  /// Scratch space of check_aliasing(): the positions of the arguments. Empty if the program writes to none.
  std::vector<size_t> by_address_;
  /// Total time of each step; empty unless profiling.
  std::vector<double> seconds_;
  int64_t runs_ = 0;
  bool reuses_results_ = false;
};

}  // namespace tachy::detail
