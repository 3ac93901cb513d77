#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tachy/tachy.h>

namespace tachy::bench {

inline constexpr Device kGpu{Device::Kind::cuda, 0};

struct Request {
  /// For each figure.
  double seconds;
  /// Of images; and in units of 128, the scale of the largest products.
  int64_t batch_size;
  std::vector<std::string> workloads;
};

struct Timing {
  double median, low, high;
};

/// The milliseconds of a call of `step`, from five runs of many calls with one wait at the end of each.
Timing time_of(const std::function<void()>& step, double seconds);

/// The depth and width in "wrn-DEPTH-WIDTH".
vision::WideResNetOptions network_named(const std::string& name);

/// Prints it at once, so that a run that is cut short loses nothing.
void print_line(const std::string& line);

/// Each prints Markdown.
void time_convolutions(const Request& request);
void time_products(const Request& request);
void trace_networks(const Request& request);
/// Each prints lines of JSON, as the peers do.
void time_networks(const Request& request);
void time_sac(const Request& request);

}  // namespace tachy::bench
