#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/history.h>
#include <tachy/core/detail/write_history.h>
#include <tachy/core/ops.h>
#include <tachy/core/ops/internal.h>

namespace tachy::detail {

struct WriteHistory {
  /// The versions before the first write and after the last. Both are undefined until the first.
  Tensor first;
  Tensor latest;
  /// Until then: the nodes that hold the base or a view of it, and are behind a write to another tensor.
  std::vector<std::weak_ptr<Node>> readers;
  /// The writes behind `latest` and their bytes, as estimated to decide when to count them.
  int64_t count = 0;
  size_t bytes = 0;
};

namespace {

/// A tensor keeps the history of this many writes. Unless that leads to a weight, it also keeps at most this
/// many bytes of values beyond twice its own size.
constexpr int64_t kKeptWrites = 8192;
constexpr size_t kKeptWriteBytes = size_t{256} << 20;

/// Guards TensorImpl::writes, Node::rebased and Node::is_behind_write, which threads may share.
std::mutex writes_mutex;

// The ops "set_item" and "read_place" are each other's gradient. They exist only in histories.

struct PlaceAttrs {
  /// The layout of the tensor that `place` is a part of. Both offsets count from its first element.
  Layout whole;
  Place place;
};

Attrs place_in(Layout whole, Place place) {
  place.region.offset -= std::exchange(whole.offset, 0);
  return PlaceAttrs{whole, std::move(place)};
}

Tensor region_of(const Tensor& x, const Attrs& attrs) {
  Layout region = attrs.as<PlaceAttrs>().place.region;
  region.offset += layout_of(x).offset;
  return make_tensor(impl_of(x).storage, region);
}

void store_at(const Tensor& region, const Place& place, const Tensor& values) {
  place.index.defined() ? put(region, place.index, values, place.axis) : region.assign(values);
}

Tensor zeros_with_layout(const Layout& whole, Device device) {
  const auto count = static_cast<int64_t>(whole.extent_bytes() / size_of(whole.dtype));
  return make_tensor(impl_of(zeros({count}, whole.dtype, device)).storage, whole);
}

/// Whether the node was made by the running code: eagerly, or in the current recording.
bool is_of_this_run(const Node& node) {
  const Recorder* recorder = Recorder::current();
  return recorder == nullptr || recorder->has_made(node);
}

const OpDef kSetItem{"set_item", kGradientIgnoresSource,
                     [](const GradContext& c) { return write_gradient(c, false); }};

/// Writes into the memory of `version`, and returns the next version. If the write `replaces_all` elements,
/// that does not depend on `version`.
Tensor next_version(const Tensor& version, const Attrs& attrs, const Tensor& values,
                    bool replaces_all = false) {
  const TensorImpl& impl = impl_of(version);
  const bool stays_valid = impl.node && !impl.node->overwritten && is_of_this_run(*impl.node);
  store_at(region_of(version, attrs), attrs.as<PlaceAttrs>().place, values);
  if (stays_valid) impl.node->output_has_changed |= std::exchange(impl.node->overwritten, false);
  const Tensor previous = replaces_all ? make_tensor(impl.storage, impl.layout) : version;
  Tensor next = make_tensor(impl.storage, impl.layout);
  note_history(kSetItem, {previous, values}, attrs, {next});
  return next;
}

Gradients read_place_gradient(const GradContext& c) {
  return {next_version(zeros_with_layout(c.attrs().as<PlaceAttrs>().whole, c.grad().device()), c.attrs(),
                       c.grad())};
}
const OpDef kReadPlace{"read_place", kGradientIgnoresSource, read_place_gradient};

/// take(), but of repeated indices only the last gets the entry, and the others zeros.
Tensor take_last(const Tensor& x, const Tensor& index, int axis) {
  Tensor taken = take(x, index, axis);
  if (index.numel() == 1) return taken;
  const Tensor order = arange(index.numel(), DType::int64, x.device());
  const Tensor last = zeros({x.size(axis)}, DType::int64, x.device());
  put(last, index, order);
  return where(index_of_each(take(last, index) == order, axis, taken.shape()), taken, 0);
}

Tensor read_place(const Tensor& x, const Attrs& attrs) {
  const Place& place = attrs.as<PlaceAttrs>().place;
  const Tensor region = region_of(x, attrs);
  Tensor result = detach(place.index.defined() ? take_last(region, place.index, place.axis) : clone(region));
  note_history(kReadPlace, {x}, attrs, {result});
  return result;
}

// Bases and their versions.

bool is_view_with_history(const TensorImpl& impl) {
  return impl.node && impl.node->op->has(kView) && impl_of(impl.node->inputs.front()).storage == impl.storage;
}

const Tensor& base_of(const Tensor& tensor) {
  const Tensor* base = &tensor;
  while (is_view_with_history(impl_of(*base))) base = &impl_of(*base).node->inputs.front();
  return *base;
}

bool is_same_tensor(const Tensor& a, const Tensor& b) {
  const TensorImpl& x = impl_of(a);
  const TensorImpl& y = impl_of(b);
  return &x == &y || (x.node && x.node == y.node && x.output_index == y.output_index);
}

/// A tensor with the history of `original` and the memory of `values`.
Tensor with_history_of(const Tensor& original, const Tensor& values) {
  const TensorImpl& from = impl_of(original);
  Tensor result = make_tensor(impl_of(values).storage, layout_of(values));
  TensorImpl& to = impl_of(result);
  to.node = from.node;
  to.output_index = from.output_index;
  to.sequence_number = from.sequence_number;
  to.origin = from.origin;
  to.sources = from.sources;
  to.source_weight = from.source_weight;
  return result;
}

/// Repeats on `version` the views that lead from its base to `tensor`. With `shares_nodes`, all uses of a
/// view get one node, so that a gradient can be taken against it.
Tensor rebased(const Tensor& tensor, Tensor version, bool shares_nodes) {
  std::vector<const TensorImpl*> views;
  for (const TensorImpl* impl = &impl_of(tensor); is_view_with_history(*impl);
       impl = &impl_of(impl->node->inputs.front())) {
    views.push_back(impl);
  }
  for (size_t i = views.size(); i-- > 0;) {
    Node& original = *views[i]->node;
    Tensor view = make_tensor(views[i]->storage, views[i]->layout);
    TensorImpl& impl = impl_of(view);
    impl.node = original.rebased.lock();
    if (!impl.node || !is_same_tensor(impl.node->inputs.front(), version)) {
      impl.node = std::make_shared<Node>();
      impl.node->op = original.op;
      impl.node->attrs = original.attrs;
      impl.node->inputs = {version};
      impl.node->input_versions = original.input_versions;
      impl.node->outputs = original.outputs;
      // A view that replaces the input of an existing node must stay older than that node.
      const bool keeps_order = original.sequence_number > impl_of(version).sequence_number;
      impl.node->sequence_number = keeps_order ? original.sequence_number : tick();
      if (Recorder::current() == nullptr) watch_weights(impl.node, {view}, true);
      if (shares_nodes) original.rebased = impl.node;
    }
    impl.output_index = views[i]->output_index;
    impl.sequence_number = impl.node->sequence_number;
    version = std::move(view);
  }
  return version;
}

/// Undefined if the base has not been written. A recording owns the versions of the tensors that it captured.
Tensor latest_version(const Tensor& base) {
  if (Recorder* recorder = Recorder::current()) {
    const auto found = recorder->versions().find(TensorAccess::pointer(base));
    if (found != recorder->versions().end()) return found->second;
  }
  return impl_of(base).writes ? impl_of(base).writes->latest : Tensor();
}

WriteHistory& writes_of(const Tensor& base) {
  std::shared_ptr<WriteHistory>& writes = impl_of(base).writes;
  if (!writes) writes = std::make_shared<WriteHistory>();
  return *writes;
}

/// Makes an input refer to the first version of its base, if that has been written.
void let_go_of_base(Tensor& input) {
  const std::shared_ptr<WriteHistory> writes = impl_of(base_of(input)).writes;
  if (writes && writes->first.defined()) input = rebased(input, writes->first, false);
}

/// Makes the first version, unless there is one.
WriteHistory& begin_writes(const Tensor& base) {
  HeldNodes held;
  const std::lock_guard lock(writes_mutex);
  WriteHistory& writes = writes_of(base);
  if (writes.first.defined()) return writes;
  writes.first = writes.latest = with_history_of(base, base);
  for (const std::weak_ptr<Node>& reader : std::exchange(writes.readers, {})) {
    const std::shared_ptr<Node> node = reader.lock();
    if (!node) continue;
    held.add(node);
    if (!node->released) std::ranges::for_each(node->inputs, let_go_of_base);
  }
  return writes;
}

void add_reader(const Tensor& base, const std::shared_ptr<Node>& node) {
  std::vector<std::weak_ptr<Node>>& readers = writes_of(base).readers;
  if (readers.size() == readers.capacity()) {
    std::erase_if(readers, [](const std::weak_ptr<Node>& reader) { return reader.expired(); });
    readers.reserve(2 * readers.size());
  }
  readers.push_back(node);
}

/// Has the history of `tensor` let go of every base that is written, now or later. Each node is visited only
/// once in its life, and is then added to `visited`.
void put_behind_write(const Tensor& tensor, HeldNodes& visited) {
  const std::lock_guard lock(writes_mutex);
  const auto visit = [&](const Tensor& base) {
    const std::shared_ptr<Node>& node = impl_of(base).node;
    if (node && !node->op->has(kView) && !std::exchange(node->is_behind_write, true)) visited.add(node);
  };
  size_t next = visited.nodes.size();
  visit(base_of(tensor));
  for (; next < visited.nodes.size(); ++next) {
    const std::shared_ptr<Node> node = visited.nodes[next];
    if (node->released) continue;
    for (Tensor& input : node->inputs) {
      if (!is_floating(input.dtype())) continue;
      let_go_of_base(input);
      const Tensor& base = base_of(input);
      const bool has_other_handle = &base != &input || TensorAccess::pointer(input).use_count() > 1;
      if (has_other_handle && !impl_of(base).is_parameter) add_reader(base, node);
      visit(base);
    }
  }
}

/// Gives `node` copies of the parts of `version` that it saved, as x[0] *= w needs for the gradient of w.
/// Only parts of up to `limit` elements are copied, so that a write costs no more than its own size.
void copy_saved_parts(Node& node, const Tensor& version, int64_t limit) {
  if (node.released || !is_of_this_run(node)) return;
  const std::shared_ptr<Storage>& storage = impl_of(version).storage;
  const NoGrad no_history;
  for (size_t i = node.op->has(kReadsPart | kGradientIgnoresSource) ? 1 : 0; i < node.inputs.size(); ++i) {
    Tensor& input = node.inputs[i];
    if (impl_of(input).storage != storage || node.input_versions[i] != storage->version ||
        input.numel() > limit || !is_same_tensor(base_of(input), version)) {
      continue;
    }
    input = with_history_of(input, clone(input));
    node.input_versions[i] = 0;
  }
}

/// The memory that a write keeps alive, apart from the history of its values.
size_t bytes_kept_for(const Tensor& values) {
  return std::min(layout_of(values).extent_bytes(), values.numel() * size_of(values.dtype()));
}

const OpDef kDroppedWrites{"set_item", kGradientIgnoresSource,
                           [](const GradContext&) { return Gradients(); }};

/// Drops a history that has grown beyond its limits, as a replay buffer's does. What remains is a released
/// node, which knows the tensors that a gradient can still be asked for.
void limit_history(WriteHistory& writes, const Tensor& values) {
  const Tensor latest = writes.latest;
  const std::shared_ptr<Storage>& storage = impl_of(latest).storage;
  const bool has_weights = !impl_of(latest).node->watched[0].expired();
  const size_t kept_bytes = has_weights ? SIZE_MAX : kKeptWriteBytes + 2 * storage->bytes;
  writes.bytes += bytes_kept_for(values);
  if (++writes.count <= kKeptWrites && writes.bytes <= kept_bytes) return;

  // Earlier writes may be gone already: released with their weights, or cut off by a write to all elements.
  int64_t count = 0;
  size_t bytes = 0;
  HeldNodes held;
  std::unordered_set<const Node*> seen;
  std::unordered_map<std::shared_ptr<TensorImpl>, int64_t> uses;
  held.add(impl_of(latest).node);
  for (size_t next = 0; next < held.nodes.size(); ++next) {
    const Node& node = *held.nodes[next];
    if (node.released) continue;
    if (is_write(node) && node.outputs.front().storage == storage) {
      ++count;
      bytes += bytes_kept_for(node.inputs[1]);
    }
    for (const Tensor& input : node.inputs) {
      const std::shared_ptr<TensorImpl>& impl = TensorAccess::pointer(input);
      if (!is_floating(impl->layout.dtype)) continue;
      ++uses[impl];
      if (impl->node && seen.insert(impl->node.get()).second) held.add(impl->node);
    }
  }
  if (count <= kKeptWrites && bytes <= kept_bytes) {
    writes.count = std::min(count, kKeptWrites / 4 * 3);  // so that the cost of counting stays linear
    writes.bytes = std::min(bytes, kept_bytes / 4 * 3);
    return;
  }
  std::vector<Ancestry::Weight> reachable;
  for (const auto& [impl, inside] : uses) {
    if (impl.use_count() > inside + 1) reachable.emplace_back(impl);
  }
  writes.latest = make_tensor(storage, layout_of(latest));
  writes.count = 0;
  writes.bytes = 0;
  note_history(kDroppedWrites, {latest}, {}, {writes.latest});
  release_with_ancestors(*impl_of(writes.latest).node, std::move(reachable));
}

}  // namespace

bool write_needs_history(const Tensor& target, const Operand& values) {
  const Tensor& base = base_of(target);
  const TensorImpl& impl = impl_of(base);
  if (!is_floating(impl.layout.dtype) || impl.is_parameter) return false;
  if (impl.node || !is_same_tensor(with_writes(base), base)) return true;
  const Tensor* tensor = TensorAccess::tensor(values);
  if (tensor == nullptr || !is_floating(tensor->dtype())) return false;
  const std::shared_ptr<TensorImpl>& source = TensorAccess::pointer(*tensor);
  return source->node || source->writes || source->origin == Origin::compiled || source.use_count() > 1;
}

void write_to(const Tensor& target, const Place& place, const Tensor& values) {
  if (values.numel() == 0) return;
  const std::shared_ptr<Storage>& storage = impl_of(target).storage;
  if (!history_enabled()) return store_at(make_tensor(storage, place.region), place, values);
  const Tensor base = base_of(target);
  if (layout_of(base).is_broadcast()) refuse("set_item: the target is a broadcast view; clone() it first");

  Recorder* recorder = Recorder::current();
  WriteHistory* writes = recorder != nullptr && storage->recording == 0 ? nullptr : &begin_writes(base);
  storage->has_write_history = true;
  Tensor version = with_writes(base);
  {
    HeldNodes visited;
    put_behind_write(with_writes(values), visited);
    for (const std::shared_ptr<Node>& node : visited.nodes) copy_saved_parts(*node, version, values.numel());
  }
  const bool replaces_all = !place.index.defined() && values.numel() == base.numel();
  version = next_version(version, place_in(layout_of(base), place), values, replaces_all);
  {
    HeldNodes visited;
    put_behind_write(version, visited);
  }
  (writes != nullptr ? writes->latest : recorder->versions()[TensorAccess::pointer(base)]) = version;
  if (recorder == nullptr) limit_history(*writes, values);
}

void note_compiled_write(const Tensor& target, const std::shared_ptr<const StorageSet>& sources,
                         bool has_new_inputs) {
  const Tensor base = base_of(target);
  const TensorImpl& impl = impl_of(base);
  const Tensor previous = with_writes(base);
  // Updating a weight starts a new step, whose gradients end at it.
  if (impl.is_parameter || impl.weight_number > 0 || impl_of(previous).weight_number > 0) return;
  HeldNodes held;
  if (const std::shared_ptr<Node>& node = impl_of(previous).node;
      node && is_write(*node) && !has_new_inputs) {
    held.add(node);
    if (!node->released && impl_of(node->inputs[1]).sources == sources) return;
  }
  // No gradient passes through a compiled function's result, so the values are never read.
  const Tensor values = make_tensor(impl.storage, Layout::dense({}, base.dtype()));
  impl_of(values).origin = Origin::compiled;
  impl_of(values).sources = sources;
  WriteHistory& writes = begin_writes(base);
  impl.storage->has_write_history = true;
  const Tensor version = make_tensor(impl.storage, impl.layout);
  note_history(kSetItem, {with_writes(base), values}, place_in(impl.layout, {impl.layout}), {version});
  put_behind_write(version, held);
  writes.latest = version;
  limit_history(writes, values);
}

Tensor with_writes(const Tensor& tensor) {
  if (!impl_of(tensor).storage->has_write_history) return tensor;
  const std::lock_guard lock(writes_mutex);
  Tensor latest = latest_version(base_of(tensor));
  return latest.defined() ? rebased(tensor, std::move(latest), true) : tensor;
}

bool is_write(const Node& node) { return node.op == &kSetItem; }

Gradients write_gradient(const GradContext& c, bool owns_grad) {
  const Layout& whole = c.attrs().as<PlaceAttrs>().whole;
  Tensor g = c.grad();
  if (!same_places(layout_of(g), whole) || (c.needs(0) && !owns_grad)) {
    g = whole.is_dense() ? convert(g, whole.dtype)
                         : next_version(zeros_with_layout(whole, g.device()), place_in(whole, {whole}), g);
  }
  const Tensor of_values = c.needs(1) ? read_place(g, c.attrs()) : Tensor();
  if (!c.needs(0)) return {Tensor(), of_values};
  const Tensor zero = broadcast_to(zeros({}, whole.dtype, g.device()), c.input_layout(1).shape);
  return {next_version(g, c.attrs(), zero), of_values};
}

Tensor add_to_region(const Tensor& total, const Layout& region, const Tensor& gradient) {
  const Attrs attrs = PlaceAttrs{Layout::dense(total.shape(), total.dtype()), {region}};
  return next_version(total, attrs, (read_place(total, attrs) + gradient).to(total.dtype()));
}

void check_writes_are_kept(const Node& released) {
  if (released.op != &kDroppedWrites) return;
  refuse(
      "grad: a tensor of shape {} was written in place more than {} times, or with far more than its size, "
      "so its history is gone; if the values need gradients, stack() a list of them or write a = a + b, and "
      "else detach() them",
      to_string(released.outputs.front().layout.shape), kKeptWrites);
}

}  // namespace tachy::detail
