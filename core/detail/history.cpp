#include <algorithm>
#include <array>
#include <iterator>
#include <mutex>
#include <utility>

#include <tachy/core/detail/history.h>

namespace tachy::detail {
namespace {

/// Guards the bookkeeping in nodes and storages, which threads may share, and the two variables below.
std::mutex history_mutex;
uint64_t marked_weights = 0;
/// A ring buffer of the sequence numbers of the latest weights, indexed by weight number.
std::array<uint64_t, 256> weight_sequence_numbers;

/// The number of backward passes that are running on this thread.
thread_local int backward_passes = 0;

using SharedAncestry = std::shared_ptr<const Ancestry>;

/// The union of two sets, either of which may be null. It is one of the two wherever possible.
std::shared_ptr<const StorageSet> united(const std::shared_ptr<const StorageSet>& a,
                                         const std::shared_ptr<const StorageSet>& b) {
  if (!b || a == b || (a && std::ranges::includes(*a, *b))) return a;
  if (!a || std::ranges::includes(*b, *a)) return b;
  auto both = std::make_shared<StorageSet>();
  std::ranges::set_union(*a, *b, std::back_inserter(*both));
  return both;
}

bool has_level(const Ancestry* ancestry, const Ancestry* level) {
  while (ancestry != nullptr && ancestry != level) ancestry = ancestry->rest.get();
  return ancestry != nullptr;
}

/// The union of two ancestries: the larger one, with a new level for whatever it lacks.
SharedAncestry united(const SharedAncestry& a, const SharedAncestry& b) {
  if (!a || !b) return a ? a : b;
  if (b->size > a->size) return united(b, a);
  Ancestry both{.rest = a, .sources = united(a->sources, b->sources)};
  for (const Ancestry* level = b.get(); level != nullptr && !has_level(a.get(), level);
       level = level->rest.get()) {
    std::ranges::copy_if(level->weights, std::back_inserter(both.weights),
                         [&](const auto& weight) { return !weight.expired() && !a->has(weight); });
  }
  if (both.weights.empty() && both.sources == a->sources) return a;
  constexpr size_t kSmallestLevel = 8;
  while (both.rest && both.rest->weights.size() < std::max(2 * both.weights.size(), kSmallestLevel)) {
    std::ranges::remove_copy_if(both.rest->weights, std::back_inserter(both.weights),
                                &Ancestry::Weight::expired);
    both.rest = both.rest->rest;
  }
  std::ranges::sort(both.weights, std::owner_less());
  both.size = both.weights.size() + (both.rest ? both.rest->size : 0);
  return std::make_shared<Ancestry>(std::move(both));
}

/// An ancestry goes out of date when a tensor that is older than its node is marked as a weight.
bool is_up_to_date(Node& node) {
  if (node.released) return true;
  if (!node.ancestry_as_of || marked_weights - *node.ancestry_as_of > weight_sequence_numbers.size())
    return false;
  for (uint64_t& number = *node.ancestry_as_of; number < marked_weights; ++number) {
    if (weight_sequence_numbers[(number + 1) % weight_sequence_numbers.size()] < node.sequence_number)
      return false;
  }
  return true;
}

/// Computes a node's ancestry from those of its inputs, which must be up to date.
void inherit_ancestry(Node& node) {
  std::shared_ptr<const Ancestry> ancestry;
  for (const Tensor& input : node.inputs) {
    const std::shared_ptr<TensorImpl>& impl = TensorAccess::pointer(input);
    if (!is_floating(impl->layout.dtype)) continue;
    if (impl->weight_number > 0 || impl->sources) {
      auto own = std::make_shared<Ancestry>();
      if (impl->weight_number > 0) own->weights.emplace_back(impl);
      own->size = own->weights.size();
      own->sources = impl->sources;
      ancestry = united(ancestry, own);
    }
    // With TACHY_COMPILE=off, nothing is known of what a compiled function's result came from.
    if (impl->origin == Origin::compiled && !impl->sources) node.complete_up_to = 0;
    if (!impl->node) continue;
    ancestry = united(ancestry, impl->node->ancestry);
    node.complete_up_to = std::min(node.complete_up_to, impl->node->complete_up_to);
  }
  node.ancestry = std::move(ancestry);
  node.ancestry_as_of = marked_weights;
}

/// Calls `update` on `root` and its ancestors that are not current, inputs first.
void update_ancestors(Node& root, bool (*is_current)(Node&), void (*update)(Node&)) {
  static std::vector<Node*> pending;
  pending.assign(1, &root);
  while (!pending.empty()) {
    Node& node = *pending.back();
    if (is_current(node)) {
      pending.pop_back();
      continue;
    }
    const size_t waiting = pending.size();
    for (const Tensor& input : node.inputs) {
      const TensorImpl& impl = impl_of(input);
      if (impl.node && is_floating(impl.layout.dtype) && !is_current(*impl.node))
        pending.push_back(impl.node.get());
    }
    if (pending.size() == waiting) update(node);
  }
}

void update_ancestry(Node& root) { update_ancestors(root, is_up_to_date, inherit_ancestry); }

/// Whether the tensor's gradient may still be requested: it has not been overwritten, and it is trainable or
/// has a handle besides the node's.
bool is_pending(const Node::Awaited& awaited) {
  const std::shared_ptr<TensorImpl> impl = awaited.tensor.lock();
  return impl && impl->storage->version == awaited.version && (impl->is_trainable || impl.use_count() > 2);
}

bool knows_awaited(Node& node) { return node.is_spent || (node.awaited && is_pending(*node.awaited)); }

/// Finds an ancestor whose gradient is pending, or else marks the node as spent. In a history without
/// weights, such as a sum of detached losses, any leaf tensor counts. In other histories only trainable
/// tensors do, or each step's batch would keep its history alive.
void inherit_awaited(Node& node) {
  const bool has_weights = !node.watched[0].expired();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const std::shared_ptr<TensorImpl>& impl = TensorAccess::pointer(node.inputs[i]);
    if (!is_floating(impl->layout.dtype)) continue;
    if (impl->is_trainable || (!has_weights && !impl->node && impl->source_weight.expired()))
      node.awaited = {impl, node.input_versions[i]};
    else if (impl->node && !impl->node->is_spent && has_weights != impl->node->watched[0].expired())
      node.awaited = impl->node->awaited;
    if (knows_awaited(node)) return;
  }
  node.is_spent = true;
}

void release(Node& node) {
  // These are destroyed after the lock is released, because the attributes may hold a user's function.
  std::vector<Tensor> inputs;
  Attrs attrs;
  const std::lock_guard lock(history_mutex);
  update_ancestry(node);
  node.complete_up_to = std::min(node.complete_up_to, marked_weights);
  node.released = true;
  if (node.readers > 0) return;
  std::swap(inputs, node.inputs);
  std::swap(attrs, node.attrs);
}

/// Adds `node` to the dependents of `weight`, and returns the dependents from earlier training steps. The
/// caller releases those that are spent; the others are kept in `Dependents::spared`.
std::vector<std::shared_ptr<Node>> add_dependent(Storage& weight, const std::shared_ptr<Node>& node) {
  std::vector<std::shared_ptr<Node>> outdated;
  const std::lock_guard lock(history_mutex);
  if (!weight.dependents) weight.dependents = std::make_unique<Dependents>();
  auto& [recent, older, version, spared, spared_before] = *weight.dependents;
  const bool is_new_step = backward_passes == 0 && std::exchange(version, weight.version) != weight.version;
  if (is_new_step || recent.size() == recent.capacity()) {
    std::erase_if(recent, [](const auto& dependent) { return dependent.expired(); });
    if (!is_new_step) recent.reserve(2 * recent.size());
  }
  const auto examine = [&](const std::vector<std::weak_ptr<Node>>& dependents) {
    for (const std::weak_ptr<Node>& dependent : dependents) {
      const std::shared_ptr<Node> held = dependent.lock();
      if (!held) continue;
      outdated.push_back(held);
      update_ancestors(*held, knows_awaited, inherit_awaited);
      if (!held->is_spent) weight.dependents->spared.push_back(held);
    }
  };
  if (is_new_step && !recent.empty()) {
    if (spared.size() > 2 * spared_before) {  // so that the cost stays linear
      examine(std::exchange(spared, {}));
      spared_before = spared.size();
    }
    examine(std::exchange(older, std::exchange(recent, {})));
  }
  recent.push_back(node);
  return outdated;
}

}  // namespace

void mark_weight(const Tensor& tensor) {
  TensorImpl& impl = impl_of(tensor);
  if (impl.weight_number > 0 || impl.storage->recording != 0) return;
  const std::lock_guard lock(history_mutex);
  if (impl.weight_number > 0) return;
  impl.weight_number = ++marked_weights;
  weight_sequence_numbers[marked_weights % weight_sequence_numbers.size()] = impl.sequence_number;
}

bool Ancestry::has(const Weight& weight) const {
  return std::ranges::binary_search(weights, weight, std::owner_less()) || (rest && rest->has(weight));
}

bool Ancestry::has_result_of(const Tensor& weight) const {
  return sources && std::ranges::binary_search(*sources, impl_of(weight).storage.get());
}

std::shared_ptr<const Ancestry> ancestry_of(Node& node) {
  const std::lock_guard lock(history_mutex);
  update_ancestry(node);
  return node.ancestry;
}

bool may_have_come_from(const Node& released, const Tensor& weight) {
  const TensorImpl& impl = impl_of(weight);
  if (impl.sequence_number >= released.sequence_number) return false;
  return impl.weight_number > released.complete_up_to ||
         (released.ancestry && (released.ancestry->has(weight) || released.ancestry->has_result_of(weight)));
}

bool may_depend_on(Node& node, const std::vector<Tensor>& weights) {
  const std::lock_guard lock(history_mutex);
  update_ancestry(node);
  return std::ranges::any_of(weights, [&](const Tensor& weight) { return may_have_come_from(node, weight); });
}

void release_with_ancestors(Node& node, std::vector<Ancestry::Weight> reachable) {
  const std::shared_ptr<const Ancestry> marked = ancestry_of(node);
  const uint64_t complete_up_to = node.complete_up_to;
  release(node);
  std::ranges::sort(reachable, std::owner_less());
  const size_t size = reachable.size();
  const std::lock_guard lock(history_mutex);
  node.ancestry = united(marked, std::make_shared<Ancestry>(Ancestry{std::move(reachable), {}, size}));
  // A compiled function's result hides the arguments that it came from.
  if (!node.ancestry->sources) node.complete_up_to = complete_up_to;
}

// Registering with every weight would make each op cost time in proportion to the network. A node registers
// with two: the most recently written and the most often written. One of them is being trained, even if other
// weights are frozen or last for one step.
void watch_weights(const std::shared_ptr<Node>& node, const std::vector<Tensor>& outputs, bool are_views) {
  std::shared_ptr<Storage> latest;
  std::shared_ptr<Storage> most_written;
  const auto consider = [&](const std::shared_ptr<Storage>& weight) {
    if (!weight) return;
    if (!latest || weight->written_at > latest->written_at) latest = weight;
    if (!most_written || weight->version > most_written->version) most_written = weight;
  };
  for (const Tensor& input : node->inputs) {
    const TensorImpl& impl = impl_of(input);
    if (impl.weight_number > 0) consider(impl.storage);
    if (!impl.node || impl.node->released) continue;
    for (const std::weak_ptr<Storage>& weight : impl.node->watched) consider(weight.lock());
  }
  if (latest) {
    node->watched = {latest, most_written};
  } else {
    for (const Tensor& input : node->inputs) consider(impl_of(input).source_weight.lock());
    for (const Tensor& output : outputs) impl_of(output).source_weight = most_written;
  }
  if (most_written == latest) most_written = nullptr;
  // A view of a weight sees the writes to the weight, so its history stays valid.
  if (are_views) return;
  for (Storage* weight : {latest.get(), most_written.get()}) {
    if (weight == nullptr || weight->version == 0) continue;
    for (const std::shared_ptr<Node>& outdated : add_dependent(*weight, node)) {
      if (outdated->is_spent) release(*outdated);
    }
  }
}

void pass_on_weight(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  for (const Tensor& input : inputs) {
    const std::weak_ptr<Storage> weight = weight_behind(impl_of(input));
    if (weight.expired()) continue;
    for (const Tensor& output : outputs) impl_of(output).source_weight = weight;
    return;
  }
}

std::weak_ptr<Storage> weight_behind(const TensorImpl& impl) {
  if (impl.weight_number > 0) return impl.storage;
  return impl.node && !impl.node->watched[1].expired() ? impl.node->watched[1] : impl.source_weight;
}

HeldNodes::HeldNodes() { ++backward_passes; }

HeldNodes::~HeldNodes() {
  --backward_passes;
  for (const std::shared_ptr<Node>& node : nodes) --node->readers;
}

// release() sets `released` and then reads `readers`, so one of the two threads sees the other.
void HeldNodes::add(const std::shared_ptr<Node>& node) { ++nodes.emplace_back(node)->readers; }

}  // namespace tachy::detail
