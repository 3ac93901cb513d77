#include <algorithm>

#include <tachy/core/compile.h>
#include <tachy/core/compiler/passes.h>

namespace tachy {
namespace detail {
namespace {

std::vector<Pass> passes_for(Device device) {
  std::vector<Pass> passes{{"drop_dead", drop_dead},
                           {"merge_repeats", merge_repeats},
                           {"fold_constants", fold_constants},
                           {"forward_copies", forward_copies}};
  for (Pass& pass : backend_for(device).passes()) passes.push_back(std::move(pass));
  return passes;
}

}  // namespace

void optimise(Graph& graph, const std::vector<std::string>& disabled) {
  for (const Pass& pass : passes_for(graph.device)) {
    if (std::ranges::find(disabled, pass.name) != disabled.end()) continue;
    pass.run(graph);
    std::erase_if(graph.code, [](const Instruction& instruction) { return instruction.op == nullptr; });
  }
}

}  // namespace detail

std::vector<std::string> compiler_passes(Device device) {
  return map_to_vector(detail::passes_for(device), [](const auto& pass) { return std::string(pass.name); });
}

}  // namespace tachy
