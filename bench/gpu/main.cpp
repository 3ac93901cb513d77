// Usage: tachy_gpu_bench conv|dense|trace|wrn|sac SECONDS BATCH_SIZE [WORKLOAD...]

#include <chrono>
#include <cstdio>
#include <map>

#include "bench.h"

namespace tachy::bench {

Timing time_of(const std::function<void()>& step, double seconds) {
  const auto run = [&](int64_t count) {
    synchronize(kGpu);
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < count; ++i) step();
    synchronize(kGpu);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  run(2);  // tunes, then captures
  std::vector<double> times(5);
  int64_t count = 1;
  while (run(count) < seconds / 8) count *= 2;
  for (double& time : times) time = 1e3 * run(count) / static_cast<double>(count);
  std::ranges::sort(times);
  return {times[2], times.front(), times.back()};
}

vision::WideResNetOptions network_named(const std::string& name) {
  const size_t dash = name.rfind('-');
  if (!name.starts_with("wrn-") || dash < 5) throw InputError("a network is wrn-DEPTH-WIDTH, not " + name);
  return {.depth = std::stoll(name.substr(4)), .width = std::stoll(name.substr(dash + 1))};
}

}  // namespace tachy::bench

int main(int argc, char** argv) {
  using namespace tachy::bench;
  const std::map<std::string, void (*)(const Request&)> kinds{{"conv", time_convolutions},
                                                              {"dense", time_products},
                                                              {"trace", trace_networks},
                                                              {"wrn", time_networks},
                                                              {"sac", time_sac}};
  if (argc < 4 || !kinds.contains(argv[1])) {
    std::fputs("usage: tachy_gpu_bench conv|dense|trace|wrn|sac SECONDS BATCH_SIZE [WORKLOAD...]\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // so that a killed run loses no finished line
  try {
    tachy::synchronize(kGpu);
    kinds.at(argv[1])({std::stod(argv[2]), std::stoll(argv[3]), {argv + 4, argv + argc}});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tachy_gpu_bench: %s\n", error.what());
    return 1;
  }
}
