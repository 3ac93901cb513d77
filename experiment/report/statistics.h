#pragma once

#include <span>
#include <vector>

#include <tachy/experiment/report/runs.h>

namespace tachy::experiment::detail::report {

/// A mean and its 95% interval. For a single value, all three are equal.
struct Estimate {
  double mean;
  double low;
  double high;
};

/// The percentile bootstrap of the mean of `count` values. Every estimate uses the same seeded resamples.
class Bootstrap {
 public:
  static constexpr size_t kResamples = 2000;

  explicit Bootstrap(size_t count);
  Estimate operator()(std::span<const double> values) const;

 private:
  std::vector<uint32_t> indices_;
};

/// Both need at least one value.
double mean(std::span<const double> values);
double median(std::vector<double> values);

struct Curve {
  std::vector<double> x;
  std::vector<Estimate> y;
};

/// The mean of the seeds' curves against `axis`, starting where all have a value, in at most 200 points. If
/// they `have_ended`, each keeps its last value until the longest ends; otherwise the curve stops with the
/// shortest.
Curve mean_curve(const std::vector<const Series*>& seeds, double Point::*axis, bool have_ended);

}  // namespace tachy::experiment::detail::report
