#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tachy/tachy.h>

namespace tachy::bench {

inline constexpr Device kGpu{Device::Kind::cuda, 0};

struct Request {
  /// How long each measurement runs.
  double seconds;
  /// The images in a batch. The largest matrix product has 32 times as many rows.
  int64_t batch_size;
  std::vector<std::string> workloads;
};

struct Timing {
  double median, low, high;
};

/// The milliseconds of a call of `step`, from five runs of many calls with one wait at the end of each.
Timing time_of(const std::function<void()>& step, double seconds);

/// Parses "wrn-DEPTH-WIDTH".
vision::WideResNetOptions network_named(const std::string& name);

/// Benchmarks that print Markdown.
void time_convolutions(const Request& request);
void time_products(const Request& request);
void trace_networks(const Request& request);
/// Benchmarks that print lines of JSON, as the PyTorch scripts do.
void time_networks(const Request& request);
void time_sac(const Request& request);

}  // namespace tachy::bench
