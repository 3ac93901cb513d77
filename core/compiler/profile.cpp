#include <fmt/core.h>

#include <tachy/core/compile.h>

namespace tachy {

std::string to_string(const std::vector<OpProfile>& profile) {
  OpProfile total{fmt::format("all {} ops", profile.size())};
  for (const OpProfile& op : profile) {
    total.flops += op.flops;
    total.seconds += op.seconds;
  }
  const auto row = [&](const OpProfile& op) {
    const bool has_rate = op.flops > 0 && op.seconds > 0;
    return fmt::format("{:10.2f} {:6.1f} {:>8}  {}\n", op.seconds * 1e6,
                       total.seconds > 0 ? 100 * op.seconds / total.seconds : 0,
                       has_rate ? fmt::format("{:.1f}", op.flops / op.seconds / 1e9) : "", op.description);
  };
  std::string table = fmt::format("{:>10} {:>6} {:>8}  op\n", "us", "%", "GFLOP/s");
  for (const OpProfile& op : profile) table += row(op);
  return table + row(total);
}

}  // namespace tachy
