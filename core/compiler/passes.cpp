#include <algorithm>

#include <tachy/core/compile.h>
#include <tachy/kernels/cpu/passes/passes.h>
#include <tachy/core/compiler/passes.h>

namespace tachy {
namespace detail {
namespace {

struct Pass {
  const char* name;
  void (*run)(Graph&);
};

constexpr Pass kPasses[] = {
    {"drop_dead", drop_dead},
    {"merge_repeats", merge_repeats},
    {"fold_constants", fold_constants},
    {"forward_copies", forward_copies},
    {"fuse_products", fuse_products},
    {"fuse_image_ops", fuse_image_ops},
    {"inline_norms", inline_norms},
    {"fuse_elementwise", fuse_elementwise},
    {"merge_updates", merge_updates},
    {"channels_last", store_channels_last},
    {"library_norms", use_library_norms},
    {"batch_elementwise", batch_elementwise},
};

}  // namespace

void optimise(Graph& graph, const std::vector<std::string>& disabled) {
  for (const Pass& pass : kPasses) {
    if (std::ranges::find(disabled, pass.name) != disabled.end()) continue;
    pass.run(graph);
    std::erase_if(graph.code, [](const Instruction& instruction) { return instruction.op == nullptr; });
  }
}

}  // namespace detail

std::vector<std::string> compiler_passes() {
  std::vector<std::string> names;
  for (const detail::Pass& pass : detail::kPasses) names.emplace_back(pass.name);
  names.emplace_back(detail::kLanesPass);
  return names;
}

}  // namespace tachy
