#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <sstream>

#include <tachy/core/conv_tuning.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/selected_algorithms.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops/image_schema.h>
#include <tachy/core/precision.h>

namespace tachy {

using namespace detail;

namespace {

/// Memory for each operand, full of ordinary numbers: untouched zeros would all be one page of the cache.
std::vector<std::shared_ptr<Storage>> operands_for(const OpCall& call, Device device) {
  std::vector<std::shared_ptr<Storage>> operands;
  for (const auto* layouts : {&call.inputs, &call.outputs}) {
    for (const Layout& layout : *layouts) {
      const std::vector<uint8_t> bytes(layout.extent_bytes(), 0x3C);
      operands.push_back(Storage::allocate(bytes.size(), device));
      backend_for(device).upload(operands.back()->data, bytes.data(), bytes.size());
    }
  }
  return operands;
}

/// The least of a few runs, or of two if that is far above `to_beat`.
double seconds_of(const OpCall& call, void* const* operands, Device device, double to_beat) {
  Backend& backend = backend_for(device);
  const std::unique_ptr<Kernel> kernel = backend.bind(call);
  const auto workspace = Storage::allocate(kernel->workspace_bytes(), device);
  double least = std::numeric_limits<double>::infinity();
  for (int turn = 0; turn < 4 && (turn < 2 || least < 1.3 * to_beat); ++turn) {
    const auto start = std::chrono::steady_clock::now();
    backend.run({kernel.get(), operands, workspace->data});
    backend.synchronize();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

ConvAlgorithm fastest(const OpCall& call, const std::vector<ConvAlgorithm>& candidates, Device device) {
  const auto operands = operands_for(call, device);
  std::vector<void*> addresses;
  addresses.reserve(operands.size());
  for (const auto& operand : operands) addresses.push_back(operand->data);
  std::pair best(std::numeric_limits<double>::infinity(), candidates.front());
  for (const ConvAlgorithm algorithm : candidates) {
    ConvAttrs named = call.attrs.as<ConvAttrs>();
    named.options.algorithms = algorithm;
    best = std::min(
        best, {seconds_of({call.op, named, call.inputs, call.outputs}, addresses.data(), device, best.first),
               algorithm});
  }
  return best.second;
}

}  // namespace

SelectedAlgorithms& detail::selected_algorithms() {
  thread_local SelectedAlgorithms picks;
  return picks;
}

ConvAlgorithm detail::tuned_algorithm(const OpCall& call, const std::vector<ConvAlgorithm>& candidates,
                                      Device device) {
  const ConvShapes shapes(call);
  const ConvOptions options = call.attrs.as<ConvAttrs>().options;
  std::vector<ConvAlgorithm> fitting = candidates;
  std::erase_if(fitting, [&](ConvAlgorithm each) {
    return !fits(each, options, shapes.weight, call.outputs.front().dtype);
  });
  if (fitting.size() == 1) return fitting.front();

  const std::string key = fmt::format("{}:{}{}", to_string(shapes.pass), layer_name(call),
                                      current_precision() == Precision::bf16 ? ",bf16" : "");
  SelectedAlgorithms& picks = selected_algorithms();
  if (!picks.contains(key)) picks[key] = to_string(fastest(call, fitting, device));
  const ConvAlgorithm pick = parse_conv_algorithm(picks[key]);
  if (std::ranges::count(fitting, pick) == 0) refuse("the stored pick {} does not fit {}", picks[key], key);
  return pick;
}

std::string conv_picks() {
  std::vector<std::string> entries;
  for (const auto& [key, algorithm] : selected_algorithms())
    entries.push_back(fmt::format("{}={}", key, algorithm));
  return fmt::format("{}", fmt::join(entries, " "));
}

void set_conv_picks(const std::string& picks) {
  SelectedAlgorithms parsed;
  std::istringstream entries(picks);
  for (std::string entry; entries >> entry;) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos)
      refuse("a pick of a convolution's algorithm looks like PASS:SHAPE=NAME, not '{}'", entry);
    const std::string& name = parsed[entry.substr(0, equals)] = entry.substr(equals + 1);
    if (!entry.starts_with(kGpuKeyPrefix)) parse_conv_algorithm(name);
  }
  selected_algorithms() = std::move(parsed);
}

}  // namespace tachy
