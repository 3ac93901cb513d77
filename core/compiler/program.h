#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/compile.h>
#include <tachy/core/compiler/arena.h>
#include <tachy/core/compiler/graph.h>
#include <tachy/core/detail/backend.h>

namespace tachy::detail {

/// A graph with its kernels bound and its memory laid out.
class Program {
 public:
  /// `arena` must outlive it.
  Program(Graph graph, const CompileOptions& options, Arena& arena);

  /// Whether the arguments have the layouts that it was recorded with.
  bool accepts(std::span<const Tensor> arguments) const;
  /// Appends the results to `results`.
  void run(std::span<const Tensor> arguments, std::vector<Tensor>& results);

  const StorageSet& captured() const { return captured_; }
  /// About the memory that it holds for good, without the arena and its results.
  size_t own_bytes() const;
  /// The most memory that reuse_results() makes it hold.
  size_t reused_bytes() const;
  /// From now on it holds on to its results, and uses their memory again once the caller has let go of them.
  void reuse_results() { reuses_results_ = true; }
  std::string listing() const;
  std::vector<OpProfile> profile() const;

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

  struct Slot {
    std::vector<Patch> patches;
    /// In their place on a GPU, whose graph freezes addresses: memory that each call copies to or from.
    std::shared_ptr<Storage> own;
    bool written = false;
    /// For a result. With two, `x = f()` in a loop always finds one that the caller has let go of.
    std::array<Pooled, 2> pool;
  };

  /// A GPU's copy of captured memory of the CPU's, as of one of its versions.
  struct Mirror {
    std::shared_ptr<Storage> host;
    std::shared_ptr<Storage> own;
    bool written;
    std::optional<uint64_t> version = std::nullopt;
  };

  void lay_out();
  /// Points the steps into the arena, unless they point there already.
  void link();
  void check_aliasing(std::span<const Tensor> arguments) const;
  Tensor unused_result(size_t index);
  void point(const Slot& slot, const Tensor& tensor);
  void add_mirror(Buffer& buffer, bool written);
  void copy_in(std::span<const Tensor> arguments);
  void copy_out(std::span<const Tensor> arguments, std::span<const Tensor> results);

  Graph graph_;
  Backend& backend_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<Lane> lanes_;
  std::vector<void*> operands_;
  std::vector<Step> steps_;
  std::unique_ptr<Executable> executable_;
  Arena& arena_;
  size_t arena_bytes_ = 0;
  /// Where the arena was when `executable_` was made.
  std::byte* arena_start_ = nullptr;
  std::vector<Patch> arena_patches_;
  /// In the arena, one for each step.
  std::vector<size_t> workspace_offsets_;
  std::vector<Slot> arguments_;
  std::vector<Slot> results_;
  std::vector<Mirror> mirrors_;
  StorageSet captured_;
  /// Sorted.
  std::vector<Storage*> written_;
  /// Totals per step; empty unless timed.
  std::vector<double> seconds_;
  int64_t runs_ = 0;
  bool reuses_results_ = false;
};

}  // namespace tachy::detail
