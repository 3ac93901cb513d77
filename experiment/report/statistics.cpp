#include <algorithm>
#include <cmath>
#include <numeric>

#include <tachy/core/random_stream.h>
#include <tachy/experiment/report/statistics.h>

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

}  // namespace

Bootstrap::Bootstrap(size_t count) : indices_(count > 1 ? kResamples * count : 0) {
  RandomStream random(0);
  for (uint32_t& index : indices_) index = random.integer(count);
}

Estimate Bootstrap::operator()(std::span<const double> values) const {
  if (values.size() == 1) return {values[0], values[0], values[0]};
  std::vector<double> sums(kResamples);
  const uint32_t* index = indices_.data();
  for (double& sum : sums) {
    for (size_t i = 0; i < values.size(); ++i) sum += values[*index++];
  }
  const auto ranked = [&](size_t rank) {
    std::ranges::nth_element(sums, sums.begin() + rank);
    return sums[rank] / values.size();
  };
  constexpr size_t kTail = kResamples / 40;
  return {mean(values), ranked(kTail), ranked(kResamples - 1 - kTail)};
}

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / values.size();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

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

}  // namespace tachy::experiment::detail::report
