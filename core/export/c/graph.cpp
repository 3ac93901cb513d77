#include <algorithm>
#include <map>
#include <numeric>

#include <tachy/core/compiler/passes.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/export/c/graph.h>
#include <tachy/core/export/c/ops.h>
#include <tachy/core/export/recording.h>
#include <tachy/core/ops.h>

namespace tachy::detail::c99 {
namespace {

void check_types(const Graph& graph) {
  const auto check = [](const std::vector<Value>& values) {
    for (const Value& value : values) {
      if (value.layout.dtype == DType::bfloat16)
        refuse(
            "export_c: C has no bfloat16; convert the inputs and the weights to float32, and turn mixed "
            "precision off");
      // The code indexes by a long, which may have 32 bits.
      if (value.layout.numel() > INT32_MAX)
        refuse("export_c: a tensor may have {} elements, and shape {} has more", INT32_MAX,
               to_string(value.layout.shape));
    }
  };
  check(graph.arguments);
  check(graph.results);
  for (const Instruction& op : graph.code) {
    check(op.inputs);
    check(op.outputs);
  }
}

/// The elements of a view without repeats, in the order of memory. A view and its transpose have the same.
struct Footprint {
  explicit Footprint(const Layout& view) : source{view.dtype, {}, {}, view.offset}, packed(view) {
    std::vector<int> axes(view.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::stable_sort(axes, {}, [&](int axis) { return view.strides[axis]; });
    packed.offset = 0;
    for (const int axis : axes) {
      if (view.shape[axis] == 1 || view.strides[axis] == 0) continue;
      packed.strides[axis] = source.numel();
      if (source.rank() > 0 && source.shape[0] * source.strides[0] == view.strides[axis]) {
        source.shape[0] *= view.shape[axis];
      } else {
        source.shape.insert(0, view.shape[axis]);
        source.strides.insert(0, view.strides[axis]);
      }
    }
  }

  std::vector<int64_t> key() const {
    std::vector<int64_t> numbers{source.offset};
    for (const Shape* list : {&source.shape, &source.strides})
      numbers.insert(numbers.end(), list->begin(), list->end());
    return numbers;
  }

  Layout source;
  /// The view's layout in a contiguous copy of `source`.
  Layout packed;
};

/// Adds a constant that holds just a part of `storage`, contiguously, and returns its buffer.
int add_copy(Graph& graph, const std::shared_ptr<Storage>& storage, const Layout& part) {
  const NoGrad no_history;
  const Tensor view = make_tensor(storage, part);
  const bool is_whole = part.is_dense() && part.extent_bytes() == storage->bytes;
  const std::shared_ptr<Storage> copy = impl_of((is_whole ? view : clone(view)).to(Device())).storage;
  return graph.add_buffer({Buffer::Kind::constant, copy->bytes, copy}, {}).buffer;
}

/// Points the views of one storage at copies of what they read: one for each footprint or, if that is
/// smaller, one of the span that holds them all.
void pack_views(Graph& graph, const std::shared_ptr<Storage>& storage, const std::vector<Value*>& views) {
  const DType dtype = views.front()->layout.dtype;
  std::map<std::vector<int64_t>, int> copies;
  int64_t total = 0;
  int64_t begin = INT64_MAX;
  int64_t end = 0;
  for (const Value* view : views) {
    const Footprint footprint(view->layout);
    if (copies.try_emplace(footprint.key(), -1).second) total += footprint.source.numel();
    begin = std::min(begin, view->layout.offset);
    end = std::max<int64_t>(end, view->layout.offset + view->layout.extent_bytes() / size_of(dtype));
  }
  if (total >= end - begin) {
    const int span = add_copy(graph, storage, {dtype, {end - begin}, {1}, begin});
    for (Value* view : views) {
      view->buffer = span;
      view->layout.offset -= begin;
    }
    return;
  }
  for (Value* view : views) {
    const Footprint footprint(view->layout);
    int& copy = copies.at(footprint.key());
    if (copy < 0) copy = add_copy(graph, storage, footprint.source);
    *view = {copy, footprint.packed};
  }
}

/// Replaces the captured tensors and the constants by constants on the CPU that hold only what is read.
void pack_constants(Graph& graph) {
  std::vector<std::vector<Value*>> views(graph.buffers.size());
  for (Instruction& op : graph.code) {
    for (Value& input : op.inputs) {
      if (input.layout.numel() > 0) views[input.buffer].push_back(&input);
    }
  }
  for (size_t i = 0; i < views.size(); ++i) {
    const std::shared_ptr<Storage> storage = std::move(graph.buffers[i].storage);
    if (storage == nullptr) continue;
    graph.buffers[i] = {};
    if (!views[i].empty()) pack_views(graph, storage, views[i]);
  }
  graph.device = {};
}

/// Whether the result of an op on constants is small, or no larger than they are.
bool keeps_file_small(const Instruction& op) {
  constexpr int64_t kFewElements = 64;
  int64_t read = 0;
  for (const Value& input : op.inputs) read += Footprint(input.layout).source.numel();
  // A convolution may name an algorithm that only a GPU has.
  return !op.has(kConvolution) && has_kernel(op.call(), {}) &&
         op.outputs.front().layout.numel() <= std::max(read, kFewElements);
}

}  // namespace

Graph record_graph(const TensorFunction& function, const std::vector<Tensor>& example_inputs) {
  static constexpr ExportTarget kTarget{[](const OpCall& call) { return has_code(call.op); }, true};
  Graph graph = record_examples("export_c", function, example_inputs, kTarget);
  const auto run = [&](const auto& pass) {
    pass(graph);
    std::erase_if(graph.code, [](const Instruction& op) { return op.op == nullptr; });
  };
  run(drop_dead);
  run(merge_repeats);
  run(pack_constants);
  run([](Graph& g) { fold_constants_if(g, keeps_file_small); });
  run(forward_copies);
  run([](Graph& g) { fuse_elementwise(g, false); });
  run(pack_constants);
  check_types(graph);
  return graph;
}

}  // namespace tachy::detail::c99
