#include <algorithm>
#include <cmath>
#include <ostream>

#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/recorder.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>

namespace tachy {
namespace {

constexpr int64_t kMaxShownElements = 200;  // in a larger tensor, long axes show only kEdgeItems at each end
constexpr int64_t kEdgeItems = 3;
constexpr size_t kLineWidth = 100;

/// Formats all values alike, so that the decimal points line up, with up to four decimals.
std::vector<std::string> real_cells(const std::vector<double>& values) {
  double largest = 0;
  int decimals = 1;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    largest = std::max(largest, std::abs(value));
    const std::string text = fmt::format("{:.4f}", value);
    decimals = std::max(decimals, 4 - static_cast<int>(text.size() - 1 - text.find_last_not_of('0')));
  }
  const bool vanishes = std::ranges::any_of(values, [](double x) { return x != 0 && std::abs(x) < 5e-5; });
  const bool scientific = largest >= 1e7 || (largest > 0 && largest < 1e-2) || vanishes;
  return detail::map_to_vector(values, [&](double value) -> std::string {
    if (std::isnan(value)) return "nan";
    return scientific ? fmt::format("{:.3e}", value) : fmt::format("{:.{}f}", value, decimals);
  });
}

std::vector<std::string> cells_of(const Tensor& x) {
  if (is_floating(x.dtype())) return real_cells(x.to_vector<double>());
  return detail::map_to_vector(x.to_vector<int64_t>(), [&](int64_t value) {
    return x.dtype() == DType::boolean ? fmt::format("{}", value != 0) : std::to_string(value);
  });
}

struct Printer {
  void print(int axis) {
    if (axis == shown.rank()) {
      text += fmt::format("{:>{}}", cells[next++], width);
      return;
    }
    text += '[';
    for (int64_t i = 0; i < shown[axis]; ++i) {
      if (i > 0) separate(axis);
      if (i == kEdgeItems && shown[axis] < whole[axis]) {
        text += "...";
        separate(axis);
      }
      print(axis + 1);
    }
    text += ']';
  }

  void separate(int axis) {
    const size_t column = text.size() - (text.rfind('\n') + 1);
    const int breaks = std::clamp(shown.rank() - 1 - axis, column + width + 3 > kLineWidth ? 1 : 0, 2);
    text += ',' + std::string(breaks, '\n') + std::string(breaks > 0 ? axis + 1 : 1, ' ');
  }

  Shape whole;
  Shape shown;
  std::vector<std::string> cells;
  size_t width = 0;
  size_t next = 0;
  std::string text = {};
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "(undefined tensor)";
  const std::string kind =
      fmt::format("{}{}{}", to_string(tensor.dtype()), to_string(tensor.shape()),
                  tensor.device() == Device{} ? "" : " on " + to_string(tensor.device()));
  if (detail::Recorder::current() != nullptr) return "(no value inside compile) " + kind;
  if (tensor.numel() == 0) return "[] " + kind;

  const NoGrad no_history;
  Tensor shown = tensor;
  for (int axis = 0; axis < tensor.rank() && tensor.numel() > kMaxShownElements; ++axis) {
    if (tensor.size(axis) <= 2 * kEdgeItems) continue;
    shown = concatenate({slice(shown, axis, 0, kEdgeItems), slice(shown, axis, -kEdgeItems)}, axis);
  }
  Printer printer{tensor.shape(), shown.shape(), cells_of(shown)};
  for (const std::string& cell : printer.cells) printer.width = std::max(printer.width, cell.size());
  printer.print(0);
  return printer.text + ' ' + kind;
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

std::ostream& operator<<(std::ostream& stream, Device device) { return stream << to_string(device); }

}  // namespace tachy
