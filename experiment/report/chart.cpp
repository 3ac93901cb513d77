// Learning curves as SVG. Ticks and labels are placed in percent, and only the curves are stretched, so text
// keeps its size at any width.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <tachy/experiment/report/output.h>

namespace tachy::experiment::detail::report {
namespace {

constexpr size_t kMaxPoints = 200;

/// One seed's curve, interpolated linearly between its points and constant beyond them.
struct Line {
  /// A longer series is averaged in equal bins, since subsampling would keep all their noise.
  Line(const std::vector<Point>& points, double Point::*axis) {
    const size_t count = std::min(points.size(), kMaxPoints);
    for (size_t i = 0; i < count; ++i) {
      const size_t first = i * points.size() / count, end = (i + 1) * points.size() / count;
      double x_sum = 0, y_sum = 0;
      for (size_t j = first; j < end; ++j) {
        x_sum += points[j].*axis;
        y_sum += points[j].value;
      }
      x.push_back(std::max(x_sum / (end - first), i > 0 ? x.back() : 0));
      y.push_back(y_sum / (end - first));
    }
  }

  double at(double place) const {
    const size_t next = std::ranges::upper_bound(x, place) - x.begin();
    if (next == 0 || next == x.size()) return next == 0 ? y.front() : y.back();
    return std::lerp(y[next - 1], y[next], (place - x[next - 1]) / (x[next] - x[next - 1]));
  }

  std::vector<double> x;
  std::vector<double> y;
};

struct Axis {
  bool is_empty() const { return low > high; }

  void cover(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  /// Adds a margin, and gives a single value some room.
  void widen(double below, double above) {
    const double size = std::max(std::abs(low), std::abs(high));
    const double span = high - low > 1e-6 * size + 1e-100 ? high - low : size > 1e-100 ? size : 1;
    low -= below * span;
    high += above * span;
  }

  /// The position of `value`, 0 at `low` and 1 at `high`, clamped to what a browser can draw.
  double place(double value) const {
    const double share =
        is_log ? std::log(std::max(value, low) / low) / std::log(high / low) : (value - low) / (high - low);
    return std::clamp(share, -100.0, 100.0);
  }

  /// At most seven round values within the range.
  std::vector<double> ticks() const {
    std::vector<double> values;
    if (is_log) {
      const int first = std::floor(std::log10(low)), last = std::ceil(std::log10(high));
      for (int power = first; power <= last; power += 1 + (last - first) / 7) {
        values.push_back(std::pow(10, power));
        if (high < 1000 * low) values.push_back(3 * std::pow(10, power));
      }
    } else {
      const double least = (high - low) / 6.5, unit = std::pow(10, std::floor(std::log10(least)));
      const double gap = unit * (least <= 2 * unit ? 2 : least <= 5 * unit ? 5 : 10);
      for (int i = 0; i < 8; ++i) values.push_back((std::ceil(low / gap) + i) * gap);
    }
    std::erase_if(values, [&](double value) { return value < low || value > high; });
    return values;
  }

  double low = INFINITY;
  double high = -INFINITY;
  bool is_log = false;
};

/// A group's mean curve and its partial curves.
struct Drawing {
  Curve mean;
  bool has_band = false;
  /// The curve and the run's name for each seed that stopped early or has gaps.
  std::vector<std::pair<Curve, std::string>> partials = {};
};

Drawing drawing_of(const Group& group, double Point::*axis) {
  std::vector<const Series*> whole, unfinished;
  Drawing drawing;
  for (const Seed& seed : group.seeds) {
    if (seed.series == nullptr) continue;
    if (!seed.has_partial_curve()) {
      whole.push_back(seed.series);
      continue;
    }
    if (seed.run->status == Status::unfinished) unfinished.push_back(seed.series);
    drawing.partials.emplace_back(mean_curve({seed.series}, axis, true), seed.run->folder);
  }
  if (whole.empty() && unfinished.size() < 2) return drawing;
  drawing.mean = mean_curve(whole.empty() ? unfinished : whole, axis, !whole.empty());
  drawing.has_band = whole.size() != 1;
  return drawing;
}

using Drawings = std::vector<Drawing>;

Axis x_axis(const Drawings& drawings) {
  Axis x, ends;
  for (const Drawing& drawing : drawings) {
    for (const double value : drawing.mean.x) x.cover(value);
    if (!drawing.mean.x.empty()) ends.cover(drawing.mean.x.back());
    for (const auto& [curve, name] : drawing.partials) {
      for (const double value : curve.x) x.cover(value);
    }
  }
  // Use a log scale if the longest runs would squeeze the shortest.
  x.is_log = x.low > 0 && !ends.is_empty() && ends.high > 8 * ends.low;
  x.low = x.is_log ? std::max(x.low, ends.low / 100) : 0;
  if (!x.is_log) x.widen(0, 0.01);
  return x;
}

Axis y_axis(const Drawings& by_step, const Drawings& by_time, double target) {
  Axis y, partials;
  for (const Drawings* drawings : {&by_step, &by_time}) {
    for (const Drawing& drawing : *drawings) {
      for (const Estimate& value : drawing.mean.y) {
        y.cover(value.low);
        y.cover(value.high);
      }
      for (const auto& [curve, name] : drawing.partials) {
        for (const Estimate& value : curve.y) partials.cover(value.mean);
      }
    }
  }
  if (y.is_empty()) y = partials;
  if (!partials.is_empty()) {
    // A seed that diverged may leave the chart, or it would flatten the others.
    const double reach = y.high - y.low;
    for (const double value : {partials.low, partials.high})
      y.cover(std::clamp(value, y.low - reach, y.high + reach));
  }
  y.cover(target);
  y.widen(0.04, 0.04);
  return y;
}

std::string chart(const Task& task, const Drawings& drawings, const Axis& y, bool is_time) {
  const Axis x = x_axis(drawings);
  const std::string caption =
      fmt::format("{}{}", is_time ? "seconds of training" : "steps", x.is_log ? " (log scale)" : "");

  std::string svg =
      fmt::format(R"(<svg role="img" aria-label="{} against {}">)", escaped(task.curve_metric), caption);
  for (const double tick : y.ticks()) {
    svg += fmt::format(
        R"(<line x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/><text class="y" x="-8" y="{0:.2f}%" dy="4">{1:.7g}</text>)",
        100 - 100 * y.place(tick), tick + 0.0);
  }
  for (const double tick : x.ticks()) {
    svg += fmt::format(
        R"(<line x1="{0:.2f}%" x2="{0:.2f}%" y2="100%"/><text x="{0:.2f}%" y="100%" dy="18">{1}</text>)",
        100 * x.place(tick), is_time ? fmt::format("{:.6g}", tick) : count_text(tick));
  }
  svg += fmt::format(R"(<text x="50%" y="100%" dy="38">{}</text>)", caption);
  svg += fmt::format(
      R"(<line class="target" x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/><text class="target" x="100%" dx="-4" y="{0:.2f}%" dy="14">target</text>)",
      100 - 100 * y.place(*task.target));

  const auto points = [&](const Curve& curve, double Estimate::*which, bool backwards = false) {
    std::string text;
    for (size_t n = 0; n < curve.x.size(); ++n) {
      const size_t i = backwards ? curve.x.size() - 1 - n : n;
      text +=
          fmt::format("{:.0f},{:.0f} ", 2000 * x.place(curve.x[i]), 2000 - 2000 * y.place(curve.y[i].*which));
    }
    return text;
  };
  const auto line = [&](const Curve& curve, const char* kind, const std::string& title) {
    if (curve.x.empty()) return std::string();
    const bool is_dot = curve.x.size() == 1;
    return fmt::format(R"(<path class="{}" d="M{}{}"><title>{}</title></path>)", is_dot ? "dot" : kind,
                       points(curve, &Estimate::mean), is_dot ? "h0" : "", escaped(title));
  };
  svg += R"(<svg viewBox="0 0 2000 2000" preserveAspectRatio="none">)";
  for (size_t i = drawings.size(); i-- > 0;) {  // draw the best group last, on top
    const Drawing& drawing = drawings[i];
    svg += fmt::format("\n<g class=\"g{}\">", i);
    if (drawing.has_band && !drawing.mean.x.empty()) {
      svg += fmt::format(R"(<path class="{}" d="M{}{}z"/>)", drawing.mean.x.size() == 1 ? "mean" : "band",
                         points(drawing.mean, &Estimate::low), points(drawing.mean, &Estimate::high, true));
    }
    for (const auto& [curve, name] : drawing.partials) svg += line(curve, "partial", name);
    svg += line(drawing.mean, "mean", task.groups[i].name) + "</g>";
  }
  return "<figure>" + svg + "</svg></svg></figure>\n";
}

}  // namespace

Curve mean_curve(const std::vector<const Series*>& seeds, double Point::*axis, bool have_ended) {
  if (seeds.empty()) return {};
  std::vector<Line> lines;
  std::vector<double> places;
  for (const Series* seed : seeds) {
    const Line& line = lines.emplace_back(seed->points, axis);
    places.insert(places.end(), line.x.begin(), line.x.end());
  }
  for (const Line& line : lines) {
    std::erase_if(places, [&](double x) { return x < line.x.front() || (!have_ended && x > line.x.back()); });
  }
  std::ranges::sort(places);
  places.erase(std::unique(places.begin(), places.end()), places.end());

  Curve curve;
  const Bootstrap bootstrap(lines.size());
  std::vector<double> values(lines.size());
  const size_t count = std::min(places.size(), kMaxPoints);
  for (size_t i = 0; i < count; ++i) {
    const double x = places[i == 0 ? 0 : i * (places.size() - 1) / (count - 1)];
    std::ranges::transform(lines, values.begin(), [&](const Line& line) { return line.at(x); });
    curve.x.push_back(x);
    curve.y.push_back(bootstrap(values));
  }
  return curve;
}

std::string charts(const Task& task) {
  Drawings by_step, by_time;
  for (const Group& group : task.groups) {
    by_step.push_back(drawing_of(group, &Point::step));
    by_time.push_back(drawing_of(group, &Point::seconds));
  }
  const Axis y = y_axis(by_step, by_time, *task.target);
  return chart(task, by_step, y, false) + chart(task, by_time, y, true);
}

}  // namespace tachy::experiment::detail::report
