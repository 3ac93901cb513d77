#pragma once

#include "cli/fixture.h"

namespace tachy::testing {

/// Runs the tachy command under mpirun.
struct Ranks : Vision {
  Process start(int ranks, const std::string& arguments, const std::string& before = "") const {
    return {folder, arguments, before, TACHY_LAUNCHER " " + std::to_string(ranks)};
  }

  Finished on(int ranks, const std::string& arguments) const {
    return ranks == 1 ? run(arguments) : start(ranks, arguments).wait();
  }

  std::string succeed_on(int ranks, const std::string& arguments) const {
    const Finished finished = on(ranks, arguments);
    REQUIRE_MESSAGE(finished.status == 0, arguments, ": ", finished.err);
    return finished.out;
  }

  /// Compares all that two checkpoints hold: weights, moments, statistics, buffers and environments.
  void check_close_runs(const std::string& a, const std::string& b, double tolerance) const {
    const NamedTensors first = load_safetensors(folder / a / "checkpoint.safetensors").tensors;
    const NamedTensors second = load_safetensors(folder / b / "checkpoint.safetensors").tensors;
    REQUIRE(first.size() == second.size());
    for (const auto& [name, tensor] : first) {
      INFO(b, ": ", name);
      check_close(second.at(name), tensor, tolerance);
    }
  }
};

inline int times_in(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace tachy::testing
