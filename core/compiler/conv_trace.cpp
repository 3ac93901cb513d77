#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include <tachy/core/conv_tuning.h>
#include <tachy/core/profile.h>

namespace tachy {
namespace {

/// A convolution layer's forward op, input gradient and weight gradient. A pass that did not run is null.
using Layer = std::array<const OpProfile*, 3>;

/// Gradients run in reverse order, so each joins the last layer of its shape that lacks that pass.
std::vector<Layer> layers_of(const std::vector<OpProfile>& profile) {
  std::vector<Layer> layers;
  for (const OpProfile& op : profile) {
    if (op.layer.empty()) continue;
    const size_t pass = op.name == "conv2d" ? 0 : op.name == "conv2d_input_grad" ? 1 : 2;
    const auto found = std::find_if(layers.rbegin(), layers.rend(), [&](const Layer& layer) {
      return layer[pass] == nullptr && layer[0] != nullptr && layer[0]->layer == op.layer;
    });
    (found == layers.rend() ? layers.emplace_back() : *found)[pass] = &op;
  }
  return layers;
}

}  // namespace

std::string conv_trace(const std::vector<OpProfile>& profile) {
  const std::vector<Layer> layers = layers_of(profile);
  size_t width = 9;
  for (const OpProfile& op : profile) width = std::max(width, op.layer.empty() ? 0 : op.algorithm.size());
  std::string table = fmt::format("{:<30}", "layer");
  for (const char* pass : {"forward", "input grad", "weight grad"})
    table += fmt::format(" | {:<{}}{:>6}{:>8}", pass, width + 2, "ms", "GFLOP/s");
  table += '\n';
  if (layers.empty()) table.clear();
  for (const Layer& layer : layers) {
    table += fmt::format("{:<30}", (*std::ranges::find_if(layer, std::identity()))->layer);
    for (const OpProfile* op : layer) {
      table += op == nullptr ? fmt::format(" | {:<{}}", "-", width + 16)
                             : fmt::format(" | {:<{}}{:8.2f}{:8.0f}", op->algorithm, width, op->seconds * 1e3,
                                           op->seconds > 0 ? op->flops / op->seconds / 1e9 : 0);
    }
    table += '\n';
  }
  std::map<std::string, double> kinds;
  double total = 0;
  for (const OpProfile& op : profile) {
    const bool is_norm = (op.name.starts_with("norm") && op.name != "normal") || op.name == "channel_moments";
    kinds[!op.layer.empty()     ? "convolutions"
          : is_norm             ? "norms"
          : op.name == "matmul" ? "matrix products"
                                : "other ops"] += op.seconds;
    total += op.seconds;
  }
  for (const auto& [kind, seconds] : kinds) table += fmt::format("{}: {:.2f} ms\n", kind, seconds * 1e3);
  return table + fmt::format("all ops: {:.2f} ms\n", total * 1e3);
}

}  // namespace tachy
