#include <algorithm>
#include <array>
#include <iterator>
#include <mutex>
#include <utility>

#include <tachy/core/detail/history.h>

namespace tachy::detail {
namespace {

/// Threads may share weights and histories. This guards what the functions here keep in them, and the marks.
std::mutex history_mutex;
uint64_t marked_weights = 0;
/// The sequence numbers of the latest weights, each at its number modulo the size.
std::array<uint64_t, 256> weight_sequence_numbers;

thread_local int history_keepers = 0;

bool contains(const Ancestry& whole, const Ancestry& part) {
  return std::ranges::includes(whole.weights, part.weights, std::owner_less()) &&
         std::ranges::includes(whole.sources, part.sources);
}

/// One of the two wherever possible, so that a chain of nodes shares one.
std::shared_ptr<const Ancestry> united(const std::shared_ptr<const Ancestry>& a,
                                       const std::shared_ptr<const Ancestry>& b) {
  if (!b || a == b || (a && contains(*a, *b))) return a;
  if (!a || contains(*b, *a)) return b;
  auto both = std::make_shared<Ancestry>();
  both->weights.reserve(std::max(a->weights.size(), b->weights.size()) + 1);
  std::ranges::set_union(a->weights, b->weights, std::back_inserter(both->weights), std::owner_less());
  std::erase_if(both->weights, [](const auto& weight) { return weight.expired(); });
  std::ranges::set_union(a->sources, b->sources, std::back_inserter(both->sources));
  return both;
}

/// An ancestry goes out of date when a tensor that is older than its node becomes a weight.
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

/// The ancestries of its inputs' nodes must be up to date.
void inherit_ancestry(Node& node) {
  std::shared_ptr<const Ancestry> ancestry;
  for (const Tensor& input : node.inputs) {
    const std::shared_ptr<TensorImpl>& impl = TensorAccess::pointer(input);
    if (!is_floating(impl->layout.dtype)) continue;
    if (impl->weight_number > 0 || impl->sources) {
      auto own = std::make_shared<Ancestry>();
      if (impl->weight_number > 0) own->weights.emplace_back(impl);
      if (impl->sources) own->sources = *impl->sources;
      ancestry = united(ancestry, own);
    }
    if (!impl->node) continue;
    ancestry = united(ancestry, impl->node->ancestry);
    node.complete_up_to = std::min(node.complete_up_to, impl->node->complete_up_to);
  }
  node.ancestry = std::move(ancestry);
  node.ancestry_as_of = marked_weights;
}

/// Calls `update` on `root` and the nodes behind it that are not current, each after its inputs' nodes.
void update_behind(Node& root, bool (*is_current)(Node&), void (*update)(Node&)) {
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

void update_ancestry(Node& root) { update_behind(root, is_up_to_date, inherit_ancestry); }

/// Whether its gradient may still be asked for. A tensor that is not trainable counts while someone besides
/// one node holds it.
bool is_pending(const Node::Awaited& awaited) {
  const std::shared_ptr<TensorImpl> impl = awaited.tensor.lock();
  return impl && impl->storage->version == awaited.version && (impl->is_trainable || impl.use_count() > 2);
}

bool knows_awaited(Node& node) { return node.is_spent || (node.awaited && is_pending(*node.awaited)); }

// No weight behind a history of detached values has been overwritten, so there any tensor that the caller
// brought in counts. Elsewhere that would be the data of every step.
void inherit_awaited(Node& node) {
  const bool has_weights = !node.watched[0].expired();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const std::shared_ptr<TensorImpl>& impl = TensorAccess::pointer(node.inputs[i]);
    if (!is_floating(impl->layout.dtype)) continue;
    if (impl->is_trainable || (!has_weights && !impl->node && impl->trained.expired()))
      node.awaited = {impl, node.input_versions[i]};
    else if (impl->node && !impl->node->is_spent && has_weights != impl->node->watched[0].expired())
      node.awaited = impl->node->awaited;
    if (knows_awaited(node)) return;
  }
  node.is_spent = true;
}

void release(Node& node) {
  // Destroyed once the lock is open: the attributes may hold a user's function.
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

/// Adds `node` to the dependents of `weight`, and returns the outdated ones. The spent among them are to be
/// released, and the others have been spared.
std::vector<std::shared_ptr<Node>> add_dependent(Storage& weight, const std::shared_ptr<Node>& node) {
  std::vector<std::shared_ptr<Node>> outdated;
  const std::lock_guard lock(history_mutex);
  if (!weight.dependents) weight.dependents = std::make_unique<Dependents>();
  auto& [recent, older, version, spared, spared_before] = *weight.dependents;
  const bool is_new_step = history_keepers == 0 && std::exchange(version, weight.version) != weight.version;
  if (is_new_step || recent.size() == recent.capacity()) {
    std::erase_if(recent, [](const auto& dependent) { return dependent.expired(); });
    if (!is_new_step) recent.reserve(2 * recent.size());
  }
  const auto look_over = [&](const std::vector<std::weak_ptr<Node>>& dependents) {
    for (const std::weak_ptr<Node>& dependent : dependents) {
      const std::shared_ptr<Node> held = dependent.lock();
      if (!held) continue;
      outdated.push_back(held);
      update_behind(*held, knows_awaited, inherit_awaited);
      if (!held->is_spent) weight.dependents->spared.push_back(held);
    }
  };
  if (is_new_step && !recent.empty()) {
    if (spared.size() > 2 * spared_before) {  // so that the cost stays linear
      look_over(std::exchange(spared, {}));
      spared_before = spared.size();
    }
    look_over(std::exchange(older, std::exchange(recent, {})));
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

bool Ancestry::has(const Tensor& weight) const {
  return std::binary_search(weights.begin(), weights.end(), TensorAccess::pointer(weight), std::owner_less());
}

bool Ancestry::has_result_of(const Tensor& weight) const {
  return std::ranges::binary_search(sources, impl_of(weight).storage.get());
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

// To watch every weight would cost each op time in proportion to the network. Those that are being trained
// are among the two kinds here, whichever others have been frozen or serve for one step only.
void watch_weights(const std::shared_ptr<Node>& node, const std::vector<Tensor>& outputs, bool are_views) {
  std::shared_ptr<Storage> latest;
  std::shared_ptr<Storage> busiest;
  const auto consider = [&](const std::shared_ptr<Storage>& weight) {
    if (!weight) return;
    if (!latest || weight->written_at > latest->written_at) latest = weight;
    if (!busiest || weight->version > busiest->version) busiest = weight;
  };
  for (const Tensor& input : node->inputs) {
    const TensorImpl& impl = impl_of(input);
    if (impl.weight_number > 0) consider(impl.storage);
    if (!impl.node || impl.node->released) continue;
    for (const std::weak_ptr<Storage>& weight : impl.node->watched) consider(weight.lock());
  }
  if (latest) {
    node->watched = {latest, busiest};
  } else {
    for (const Tensor& input : node->inputs) consider(impl_of(input).trained.lock());
    for (const Tensor& output : outputs) impl_of(output).trained = busiest;
  }
  if (busiest == latest) busiest = nullptr;
  // A view of a weight follows the writes to it, so its history stays right.
  if (are_views) return;
  for (Storage* weight : {latest.get(), busiest.get()}) {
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
    for (const Tensor& output : outputs) impl_of(output).trained = weight;
    return;
  }
}

std::weak_ptr<Storage> weight_behind(const TensorImpl& impl) {
  if (impl.weight_number > 0) return impl.storage;
  return impl.node && !impl.node->watched[1].expired() ? impl.node->watched[1] : impl.trained;
}

HeldNodes::HeldNodes() { ++history_keepers; }

HeldNodes::~HeldNodes() {
  --history_keepers;
  for (const std::shared_ptr<Node>& node : nodes_) --node->readers;
}

// release() sets `released` and then reads `readers`. So it sees this reader, or the reader sees it.
void HeldNodes::add(const std::shared_ptr<Node>& node) { ++nodes_.emplace_back(node)->readers; }

void HeldNodes::sort_by_sequence_number() {
  std::ranges::sort(nodes_, {}, [](const auto& node) { return node->sequence_number; });
}

}  // namespace tachy::detail
