#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ranks.h>

#include "float64_rule.h"
#include "tensor_group.h"

namespace tachy::python {
namespace {

using namespace nb::literals;

/// The Python class tachy.Shard, which has a C++ Shard inside each of its `with` blocks.
class ShardObject {
 public:
  ShardObject(int64_t total, int axis) : total_(Shard(total, axis).total()), axis_(axis) {}
  ShardObject(const ShardObject&) = delete;
  ShardObject& operator=(const ShardObject&) = delete;
  ~ShardObject() {
    while (innermost_block() != nullptr) exit();
  }

  int64_t total() const { return total_; }
  int axis() const { return axis_; }
  int64_t first() const { return Shard(total_, axis_).first(); }
  int64_t count() const { return Shard(total_, axis_).count(); }

  void enter() { blocks().push_back({id_, std::make_unique<Shard>(total_, axis_)}); }

  /// C++ Shards must end in reverse order, so one that is left early, as by a generator, waits for the
  /// others.
  void exit() noexcept {
    if (Block* const block = innermost_block()) block->owner = 0;
    while (!blocks().empty() && blocks().back().owner == 0) blocks().pop_back();
  }

  Tensor cut(const Tensor& whole, std::optional<int> axis) const {
    const Block* const block = innermost_block();
    if (block == nullptr) detail::refuse("Shard: it can cut a batch only inside its `with` block");
    return (*block->shard)(whole, axis.value_or(axis_));
  }

 private:
  struct Block {
    /// 0 once the block has been left.
    uint64_t owner;
    std::unique_ptr<Shard> shard;
  };

  static std::vector<Block>& blocks() {
    thread_local std::vector<Block> open;
    return open;
  }

  Block* innermost_block() const {
    const auto found = std::ranges::find(blocks().rbegin(), blocks().rend(), id_, &Block::owner);
    return found == blocks().rend() ? nullptr : &*found;
  }

  int64_t total_;
  int axis_;
  uint64_t id_ = detail::tick() + 1;
};

/// Ranks may have built their dicts in different orders, so the tensors are reduced in the order of the
/// names.
TensorGroup mean_of_group(const TensorGroup& group) {
  TensorGroup sorted = group;
  if (sorted.names) std::ranges::sort(*sorted.names);
  const std::vector<Tensor> own = group.in_order_of(sorted, "mean_over_ranks");
  sorted.tensors = mean_over_ranks(own);
  for (size_t i = 0; i < own.size(); ++i) {
    Tensor source = own[i];
    Float64Rule(source).marked(sorted.tensors[i]);
  }
  return group.with(sorted.in_order_of(group, "mean_over_ranks"));
}

void bind_shard(nb::module_& module) {
  nb::class_<ShardObject>(
      module, "Shard",
      "A context manager for this rank's samples of a batch of `total` that all ranks hold. Inside it,\n"
      "mean_over_ranks() weighs each rank by its samples, and a random draw is this rank's part of the "
      "whole\n"
      "batch's draw. `axis` is the batch axis: 1 for [length, batch, ...].")
      .def(nb::init<int64_t, int>(), "total"_a, "axis"_a = 0)
      .def_prop_ro("total", &ShardObject::total, "The number of samples in the whole batch.")
      .def_prop_ro("axis", &ShardObject::axis, "The batch axis.")
      .def_prop_ro("first", &ShardObject::first, "The index of this rank's first sample.")
      .def_prop_ro("count", &ShardObject::count, "The number of this rank's samples.")
      .def(
          "__enter__",
          [](ShardObject& self) {
            self.enter();
            return &self;
          },
          nb::rv_policy::none)
      .def(
          "__exit__", [](ShardObject& self, const nb::args& /*error*/) { self.exit(); },
          nb::sig("def __exit__(self, *error: object) -> None"))
      .def(
          "__call__",
          [](const ShardObject& self, Tensor whole, std::optional<int> axis) {
            const Float64Rule rule(whole);
            return rule.marked(self.cut(whole, axis));
          },
          "whole"_a, "axis"_a = nb::none(), "A view of this rank's samples of `whole`.");
}

}  // namespace

void bind_ranks(nb::module_& module) {
  module.def(
      "join_ranks", join_ranks,
      "Starts MPI if mpirun started several ranks. Call it first in a program; further calls do nothing.");
  module.def("this_rank", this_rank, "This process's rank, from 0.");
  module.def("rank_count", rank_count, "The number of ranks (the world size). It is 1 until join_ranks().");
  bind_shard(module);
  module.def(
      "mean_over_ranks",
      [](nb::handle x) {
        if (PyList_Check(x.ptr()) || PyTuple_Check(x.ptr()) || PyDict_Check(x.ptr()))
          return nb::cast(mean_of_group(Convert<TensorGroup>::from(x)));
        return nb::cast(op<Tensor, const Tensor&>(mean_over_ranks)(Convert<Tensor>::from(x)));
      },
      "x"_a, nb::sig("def mean_over_ranks(x: _TensorOrTensors) -> _TensorOrTensors"),
      "An all-reduce of a tensor, or of a list or a dict of them, that gives every rank the same bits. It "
      "can be\n"
      "compiled and differentiated.");
  module.def("sum_over_ranks", op(sum_over_ranks), "x"_a,
             "An all-reduce for counts and totals. It is not differentiable.");
  module.def(
      "copy_from_first_rank",
      [](const WrittenGroup& tensors) {
        NamedTensors named;
        for (size_t i = 0; i < tensors.tensors.size(); ++i)
          named[tensors.names ? (*tensors.names)[i] : std::to_string(i)] = tensors.tensors[i];
        copy_from_first_rank(named);
      },
      "tensors"_a, "A broadcast: overwrites each tensor of a dict or a list with rank 0's.");
}

}  // namespace tachy::python
