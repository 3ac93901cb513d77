#include <algorithm>
#include <utility>

#include <tachy/core/compiler/cache.h>
#include <tachy/core/compiler/passes.h>
#include <tachy/core/detail/fail.h>

namespace tachy::detail {
namespace {

size_t hash_of_shapes(const CallArguments& arguments) {
  size_t hash = 0;
  for (const Tensor& tensor : arguments.tensors) {
    for (const int64_t size : tensor.shape()) hash = hash * 1'000'003 + size;
  }
  return hash;
}

/// Moves the constants, which are recorded on the CPU, to the graph's device.
void upload_constants(Graph& graph) {
  for (Buffer& buffer : graph.buffers) {
    if (buffer.kind != Buffer::Kind::constant || buffer.storage->device == graph.device) continue;
    const std::shared_ptr<Storage> host =
        std::exchange(buffer.storage, Storage::allocate(buffer.bytes, graph.device));
    backend_for(graph.device).upload(buffer.storage->data, host->data, buffer.bytes);
  }
}

}  // namespace

bool Variant::has_signature(const CallArguments& arguments) const {
  return std::ranges::equal(lengths, arguments.lengths) && precision == current_precision() &&
         deterministic == is_deterministic() && shard == current_shard() &&
         program.accepts(arguments.tensors) &&
         std::ranges::all_of(recording.switches,
                             [](const SwitchUse& use) { return *use.value == use.before; });
}

void Variant::run(std::span<const Tensor> arguments, std::vector<Tensor>& results) {
  recording.boundary.check(arguments, program.captured());
  program.run(arguments, results);
  recording.boundary.label(results, arguments, program.captured());
  recording.boundary.label_writes(arguments);
  for (const SwitchUse& use : recording.switches) {
    if (use.after != use.before) *use.value = use.after;
  }
}

bool ProgramCache::Budget::admits(size_t bytes) {
  largest = std::max(largest, bytes);
  return used + bytes <= std::max(floor, 4 * largest);
}

Variant* ProgramCache::find(const CallArguments& arguments) {
  if (const uint64_t moves = move_count(); moves != std::exchange(moves_seen_, moves)) drop_outdated();
  if (!variants_.empty() && variants_.front().serves(arguments)) return &variants_.front();
  const auto [first, last] = by_hash_.equal_range(hash_of_shapes(arguments));
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second->serves(arguments); });
  if (found == last) return nullptr;
  variants_.splice(variants_.begin(), variants_, found->second);
  return &variants_.front();
}

Variant& ProgramCache::add(Recording recording, const CallArguments& arguments,
                           const CompileOptions& options) {
  Graph graph = recording.graph;
  upload_constants(graph);
  optimise(graph, options.disabled_passes);
  variants_.push_front({std::move(recording),
                        Program(std::move(graph), options, arena_, packed_),
                        {arguments.lengths.begin(), arguments.lengths.end()}});
  Variant& variant = variants_.front();
  variant.hash = hash_of_shapes(arguments);
  by_hash_.emplace(variant.hash, variants_.begin());
  if (by_hash_.count(variant.hash) > kMostPerSignature) {
    int count = 0;
    drop_if(
        [&](const Variant& each) { return each.has_signature(arguments) && ++count > kMostPerSignature; });
  }

  variant.bytes = sizeof(Variant) + variant.recording.graph.bytes() + variant.program.own_bytes();
  while (!programs_.admits(variant.bytes)) {
    drop(std::prev(variants_.end()));
    warn_once(
        "a compiled function has met more shapes than it has memory to keep programs for, so it compiles "
        "some again, which is slow; pad its arguments to fewer shapes");
  }
  programs_.used += variant.bytes;
  if (const size_t bytes = variant.program.reused_bytes(); reused_results_.admits(bytes)) {
    variant.program.reuse_results();
    variant.reused_bytes = bytes;
    reused_results_.used += bytes;
  }
  return variant;
}

void ProgramCache::drop(std::list<Variant>::iterator variant) {
  programs_.used -= variant->bytes;
  reused_results_.used -= variant->reused_bytes;
  const auto [first, last] = by_hash_.equal_range(variant->hash);
  by_hash_.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second == variant; }));
  variants_.erase(variant);
}

void ProgramCache::drop_if(const std::function<bool(const Variant&)>& condition) {
  for (auto next = variants_.begin(); next != variants_.end();) {
    const auto variant = next++;
    if (condition(*variant)) drop(variant);
  }
}

void ProgramCache::drop_outdated() {
  const auto has_moved = [](const Buffer& buffer) { return buffer.storage && buffer.storage->retired; };
  drop_if([&](const Variant& variant) {
    return std::ranges::any_of(variant.recording.graph.buffers, has_moved);
  });
}

}  // namespace tachy::detail
