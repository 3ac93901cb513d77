#include <algorithm>
#include <utility>

#include <tachy/core/compiler/passes.h>
#include <tachy/core/compiler/sources.h>

namespace tachy::detail {

std::vector<std::vector<size_t>> find_sources(Graph recorded, const Graph& optimised) {
  // Work that is not done at all belongs to no kernel.
  merge_repeats(recorded);
  drop_dead(recorded);
  const Usage before(recorded);
  const Usage after(optimised);
  const auto is_fused_away = [&](int buffer) {
    return optimised.buffers[buffer].kind == Buffer::Kind::temporary && after.writers(buffer).empty();
  };

  std::vector<std::vector<size_t>> sources(optimised.code.size());
  std::vector<bool> is_claimed(recorded.code.size());
  const auto claim = [&](size_t kernel, size_t source) {
    if (!is_claimed[source]) sources[kernel].push_back(source);
    is_claimed[source] = true;
  };
  // The writers of a buffer correspond one to one, unless a pass has added or merged some.
  for (int buffer = 0; buffer < std::ssize(recorded.buffers); ++buffer) {
    const std::span<const size_t> kernels = after.writers(buffer);
    const std::span<const size_t> writers = before.writers(buffer);
    for (size_t i = 0; i < writers.size() && (kernels.size() == 1 || kernels.size() >= writers.size()); ++i)
      claim(kernels[std::min(i, kernels.size() - 1)], writers[i]);
    // A concatenation may have become a kernel for each part.
    for (size_t i = writers.size(); i < kernels.size() && !writers.empty(); ++i)
      sources[kernels[i]].push_back(writers.back());
  }
  for (size_t kernel = 0; kernel < sources.size(); ++kernel) {
    for (size_t next = 0; next < sources[kernel].size(); ++next) {
      for (const Value& input : recorded.code[sources[kernel][next]].inputs) {
        if (is_fused_away(input.buffer) && !before.writers(input.buffer).empty())
          claim(kernel, before.writers(input.buffer).front());
      }
    }
    std::ranges::sort(sources[kernel]);
  }
  return sources;
}

}  // namespace tachy::detail
