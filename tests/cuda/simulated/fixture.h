#pragma once

#include "cuda/gpu.h"
#include "simulator/control.h"
#include "support/files.h"

namespace tachy::testing {

/// A machine with an empty cache. The simulator's settings are put back afterwards.
struct Simulated : Arithmetic {
  Simulated() { setenv("XDG_CACHE_HOME", cache.path().c_str(), 1); }
  ~Simulated() {
    settings = before;
    setenv("XDG_CACHE_HOME", usual_cache.c_str(), 1);
  }

  simulator::Settings& settings = simulator::settings();
  simulator::Settings before = settings;
  std::string usual_cache = std::getenv("XDG_CACHE_HOME");
  Scratch cache;
};

}  // namespace tachy::testing
