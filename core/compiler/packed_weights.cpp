#include <algorithm>

#include <tachy/core/compiler/packed_weights.h>
#include <tachy/core/cpu.h>
#include <tachy/core/precision.h>

namespace tachy::detail {
namespace {

std::string kernel_settings() { return instruction_set() + std::string(to_string(current_precision())); }

std::vector<std::shared_ptr<Storage>> input_storages(const Graph& graph, const Instruction& instruction) {
  return map_to_vector(instruction.inputs, [&](const Value& x) { return graph.buffers[x.buffer].storage; });
}

}  // namespace

PackedWeights::PackedWeights(const Graph& graph, const Instruction& instruction)
    : instruction_(instruction),
      settings_(kernel_settings()),
      kernel_(backend_for(graph.device).bind(instruction.call())),
      inputs_(input_storages(graph, instruction)),
      packed_(Storage::allocate(graph.buffers[instruction.outputs.front().buffer].bytes, graph.device)) {
  for (size_t i = 0; i < inputs_.size(); ++i)
    operands_.push_back(inputs_[i]->at(instruction.inputs[i].layout.offset_bytes()));
  operands_.push_back(packed_->at(instruction.outputs.front().layout.offset_bytes()));
}

bool PackedWeights::serves(const Graph& graph, const Instruction& instruction) const {
  const OpCall own = instruction_.call();
  const OpCall other = instruction.call();
  return &own.op == &other.op && own.attrs == other.attrs && own.inputs == other.inputs &&
         own.outputs == other.outputs && inputs_ == input_storages(graph, instruction) &&
         settings_ == kernel_settings();
}

void PackedWeights::refresh(void* workspace) {
  uint64_t version = 0;
  bool is_shared = false;  // another library's write leaves the version as it is
  for (const std::shared_ptr<Storage>& input : inputs_) {
    version += input->version;
    is_shared |= input->sharing != nullptr;
  }
  if (version == version_ && !is_shared) return;
  backend_for(packed_->device).run({kernel_.get(), operands_.data(), workspace});
  version_ = version;
}

std::shared_ptr<PackedWeights> PackedWeightsCache::find_or_add(const Graph& graph,
                                                               const Instruction& instruction) {
  const auto& [buffer, layout] = instruction.inputs.front();
  const void* key = graph.buffers[buffer].storage->at(layout.offset_bytes());
  for (auto [entry, last] = entries_.equal_range(key); entry != last; ++entry) {
    std::shared_ptr<PackedWeights> found = entry->second.lock();
    if (found && found->serves(graph, instruction)) return found;
  }
  if (entries_.size() > 2 * live_count_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    live_count_ = entries_.size();
  }
  auto added = std::make_shared<PackedWeights>(graph, instruction);
  entries_.emplace(key, added);
  return added;
}

}  // namespace tachy::detail
