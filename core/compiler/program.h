#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tachy/core/compile.h>
#include <tachy/core/compiler/graph.h>
#include <tachy/core/detail/backend.h>

namespace tachy::detail {

/// A graph with its kernels bound and its memory laid out.
class Program {
 public:
  /// It takes `spare` as its arena if that is large enough, so that must belong to programs that never run at
  /// the same time.
  Program(Graph graph, const CompileOptions& options, const std::shared_ptr<Storage>& spare);

  /// Whether the arguments have the layouts that it was recorded with.
  bool accepts(std::span<const Tensor> arguments) const;
  /// Appends the results to `results`.
  void run(std::span<const Tensor> arguments, std::vector<Tensor>& results);

  const StorageSet& captured() const { return captured_; }
  const std::shared_ptr<Storage>& arena() const { return arena_; }
  std::string listing() const;
  std::vector<OpProfile> profile() const;

 private:
  /// An operand that lies `offset` bytes into an argument or a result.
  struct Patch {
    size_t operand;
    size_t offset;
  };

  struct Slot {
    std::vector<Patch> patches;
    /// In their place on a GPU, whose graph freezes addresses: memory that each call copies to or from.
    std::shared_ptr<Storage> own;
    bool written = false;
    /// For a result. With two, `x = f()` in a loop always finds one that the caller has let go of.
    std::array<Tensor, 2> pool;
  };

  /// A GPU's copy of captured memory of the CPU's, as of one of its versions.
  struct Mirror {
    std::shared_ptr<Storage> host;
    std::shared_ptr<Storage> own;
    bool written;
    std::optional<uint64_t> version = std::nullopt;
  };

  void lay_out(const std::shared_ptr<Storage>& spare);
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
  std::shared_ptr<Storage> arena_;
  std::vector<Slot> arguments_;
  std::vector<Slot> results_;
  std::vector<Mirror> mirrors_;
  StorageSet captured_;
  /// Sorted.
  std::vector<Storage*> written_;
  /// Totals per step; empty unless timed.
  std::vector<double> seconds_;
  int64_t runs_ = 0;
};

}  // namespace tachy::detail
