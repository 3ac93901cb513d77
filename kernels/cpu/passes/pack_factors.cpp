#include <algorithm>
#include <utility>

#include <tachy/core/compiler/packed_weights.h>
#include <tachy/kernels/cpu/ops/matmul.h>
#include <tachy/kernels/cpu/passes/passes.h>
#include <tachy/kernels/cpu/simd/gemm.h>

namespace tachy::cpu {

using namespace detail;

namespace {

/// With more rows, a product spends too little of its time on packing.
constexpr int64_t kMaxRowsToPack = 128;
/// The floats that all products of one factor must read, for an op that packs it to pay.
constexpr int64_t kMinFloatsToPack = 32 * 1024;
/// The floats of the smallest factor that is worth keeping between calls.
constexpr int64_t kMinKeptFloats = 2048;
/// The most packed factors, in bytes, that a program keeps between calls. It also bounds any one of them.
constexpr size_t kMaxPackedBytes = size_t{32} << 20;

/// The positions of products that have the same values as their right factor.
using SameFactor = std::vector<size_t>;

std::vector<SameFactor> products_by_factor(const Graph& graph) {
  std::vector<SameFactor> groups;
  // For each buffer, the latest groups that read it since it was written. A loop may read many parts of it.
  constexpr size_t kMaxOpen = 8;
  std::vector<std::vector<size_t>> open(graph.buffers.size());
  for (size_t i = 0; i < graph.code.size(); ++i) {
    const Instruction& op = graph.code[i];
    if (op.is(ops::matmul) && op.inputs[0].layout.shape[-2] <= kMaxRowsToPack && can_pack_factor(op.call())) {
      std::vector<size_t>& candidates = open[op.inputs[1].buffer];
      const auto same = std::ranges::find(candidates, op.inputs[1], [&](size_t group) -> const Value& {
        return graph.code[groups[group].front()].inputs[1];
      });
      if (same != candidates.end()) {
        groups[*same].push_back(i);
      } else {
        if (candidates.size() == kMaxOpen) candidates.erase(candidates.begin());
        candidates.push_back(groups.size());
        groups.push_back({i});
      }
    }
    for (const Value& output : op.outputs) open[output.buffer].clear();
  }
  return groups;
}

}  // namespace

void pack_factors(Graph& graph) {
  const Usage usage(graph);
  const int64_t panel = gemm_kernels().panel;
  std::vector<Instruction> packs(graph.code.size());
  size_t kept_bytes = 0;
  for (const SameFactor& products : products_by_factor(graph)) {
    const Value factor = graph.code[products.front()].inputs[1];
    const Layout& b = factor.layout;
    const bool is_one_panel = b.strides[1] == 1 && b.strides[0] <= kMaxColumns;
    const bool is_kept = is_read_only(graph, usage, factor.buffer);
    const bool pays = is_kept ? b.numel() >= kMinKeptFloats
                              : products.size() > 1 && b.numel() * std::ssize(products) >= kMinFloatsToPack;
    if (is_one_panel || !pays) continue;
    const Layout panels = Layout::dense({(b.shape[1] + panel - 1) / panel, b.shape[0], panel}, b.dtype);
    const size_t bytes = panels.extent_bytes();
    if ((is_kept ? kept_bytes : 0) + bytes > kMaxPackedBytes) continue;
    if (is_kept) kept_bytes += bytes;
    const Value packed = graph.add_buffer({.bytes = bytes}, panels);
    packs[products.front()] = {&ops::pack_panels, {}, {factor}, {packed}};
    for (const size_t i : products) graph.code[i].inputs[1] = packed;
  }
  std::vector<Instruction> code;
  for (size_t i = 0; i < packs.size(); ++i) {
    if (packs[i].op != nullptr) code.push_back(std::move(packs[i]));
    code.push_back(std::move(graph.code[i]));
  }
  graph.code = std::move(code);
}

}  // namespace tachy::cpu
