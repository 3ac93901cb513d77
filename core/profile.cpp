#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <tuple>

#include <tachy/core/profile.h>

namespace tachy {
namespace {

double limit_seconds(const OpProfile& op) { return std::max(op.arithmetic_seconds, op.memory_seconds); }
const char* limit_name(const OpProfile& op) {
  return op.arithmetic_seconds > op.memory_seconds ? "arithmetic" : "memory";
}

/// Kernels that share a row of the table, and their totals.
struct ProfileRow {
  void add(const OpProfile& op) {
    ++count;
    seconds += op.seconds;
    flops += op.flops;
    bytes += op.bytes;
    least_seconds += limit_seconds(op);
  }

  const OpProfile* first = nullptr;
  int64_t count = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  double least_seconds = 0;
};

/// A line of a listing without the numbers of its buffers and the offsets into them, as in "t12+64".
std::string without_buffers(std::string_view line) {
  std::string kept;
  for (size_t i = 0; i < line.size();) {
    kept += line[i++];
    const bool starts_word = i == 1 || line[i - 2] == ' ' || line[i - 2] == '(';
    if (starts_word && kept.back() >= 'a' && kept.back() <= 'z') i = line.find_first_not_of("0123456789+", i);
  }
  return kept;
}

std::vector<ProfileRow> slowest_rows_first(const std::vector<OpProfile>& profile) {
  const auto key_of = [](const OpProfile& op) {
    return std::tuple(without_buffers(op.description), op.sources, op.location);
  };
  std::map<decltype(key_of(profile.front())), size_t> positions;
  std::vector<ProfileRow> rows;
  for (const OpProfile& op : profile) {
    const auto [entry, is_new] = positions.try_emplace(key_of(op), rows.size());
    if (is_new) rows.push_back({&op});
    rows[entry->second].add(op);
  }
  std::ranges::sort(rows, {}, [](const ProfileRow& row) { return std::pair(-row.seconds, row.first); });
  return rows;
}

/// Such as "from matmul, add, relu at model.py:12".
std::string origin_of(const OpProfile& op) {
  constexpr size_t kShown = 12;
  if (op.sources.empty()) return "added by a pass";
  const size_t shown = std::min(op.sources.size(), kShown);
  return fmt::format("from {}{}{}{}", fmt::join(op.sources.begin(), op.sources.begin() + shown, ", "),
                     shown < op.sources.size() ? fmt::format(" and {} more", op.sources.size() - shown) : "",
                     op.location.empty() ? "" : " at ", op.location);
}

}  // namespace

std::string to_string(const std::vector<OpProfile>& profile) {
  ProfileRow total;
  for (const OpProfile& op : profile) total.add(op);
  constexpr std::string_view kColumns = "{:>10} {:>6} {:>7} {:>8} {:>6} {:>6} {:<10}  {}\n";
  const auto line = [&](const ProfileRow& row, std::string_view limit, std::string_view text) {
    const auto per_second = [&](double amount, double scale) {
      return amount > 0 && row.seconds > 0 ? fmt::format("{:.0f}", amount / row.seconds * scale) : "";
    };
    return fmt::format(kColumns, fmt::format("{:.2f}", row.seconds * 1e6),
                       fmt::format("{:.1f}", total.seconds > 0 ? 100 * row.seconds / total.seconds : 0),
                       row.count, per_second(row.flops, 1e-9), per_second(row.bytes, 1e-9),
                       per_second(row.least_seconds, 100), row.least_seconds > 0 ? limit : "", text);
  };
  std::string table =
      fmt::format(kColumns, "us", "% time", "kernels", "GFLOP/s", "GB/s", "% of", "limit", "kernel");
  for (const ProfileRow& row : slowest_rows_first(profile))
    table += line(row, limit_name(*row.first), row.first->description + "; " + origin_of(*row.first));
  return table + line(total, "both", "all");
}

std::string chrome_trace(const std::vector<OpProfile>& profile) {
  using Json = nlohmann::ordered_json;
  Json events = Json::array();
  double start = 0;
  for (const OpProfile& op : profile) {
    const Json details{{"kernel", op.description},
                       {"sources", op.sources},
                       {"location", op.location},
                       {"flops", op.flops},
                       {"bytes", op.bytes},
                       {"limit", limit_name(op)},
                       {"share_of_limit", op.seconds > 0 ? limit_seconds(op) / op.seconds : 0}};
    events.push_back({{"name", op.name},
                      {"cat", limit_name(op)},
                      {"ph", "X"},
                      {"ts", start},
                      {"dur", op.seconds * 1e6},
                      {"pid", 0},
                      {"tid", 0},
                      {"args", details}});
    start += op.seconds * 1e6;
  }
  return Json{{"traceEvents", std::move(events)}}.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tachy
