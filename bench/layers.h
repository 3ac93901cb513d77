#pragma once

#include <compare>
#include <cstdint>
#include <set>
#include <vector>

namespace tachy::bench {

struct Layer {
  int64_t inputs, outputs, side, kernel, stride;

  auto operator<=>(const Layer&) const = default;
};

/// Every shape of convolution in the Wide ResNets of these widths.
inline std::set<Layer> layers(const std::vector<int64_t>& widths) {
  std::set<Layer> found{{3, 16, 32, 3, 1}};
  for (const int64_t width : widths) {
    for (int64_t group = 0, inputs = 16, side = 32; group < 3; ++group) {
      const int64_t outputs = (16 << group) * width;
      const int64_t stride = group > 0 ? 2 : 1;
      found.insert({{inputs, outputs, side, 3, stride},
                    {inputs, outputs, side, 1, stride},
                    {outputs, outputs, side / stride, 3, 1}});
      inputs = outputs;
      side /= stride;
    }
  }
  return found;
}

}  // namespace tachy::bench
