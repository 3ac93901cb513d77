#pragma once

#include <nlohmann/json.hpp>

#include <thread>

#include <tachy/core/random_stream.h>
#include <tachy/core/safetensors.h>

#include "cli/process.h"
#include "support/tensors.h"

namespace tachy::testing {

using nlohmann::json;

#ifdef TACHY_FAULTY_DISK
/// What to put before a command so that its disk fails; faults/faulty_disk.cpp has the kinds.
inline std::string with_fault(const std::string& kind, int call) {
  return "export ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD='" TACHY_FAULTY_DISK "' " + kind + "=" +
         std::to_string(call) + ";";
}
#endif

/// Runs the command in a folder of its own.
struct Fixture {
  Finished run(const std::string& arguments, const std::string& before = "") const {
    return Process(folder, arguments, before).wait();
  }

  std::string succeed(const std::string& arguments) const {
    const Finished finished = run(arguments);
    REQUIRE_MESSAGE(finished.status == 0, arguments, ": ", finished.err);
    return finished.out;
  }

  void check_refused(const std::string& arguments, const std::string& cause) const {
    const Finished finished = run(arguments);
    CAPTURE(arguments);
    CHECK(finished.status == 2);
    CHECK(std::ranges::count(finished.err, '\n') == (finished.err.starts_with("device: ") ? 2 : 1));
    check_mentions(finished.err, cause);
  }

  /// Checks that two runs have the same state, model and metrics, apart from train_seconds.
  void check_same_runs(const std::string& a, const std::string& b) const {
    const auto state = [&](const std::string& name) {
      return load_safetensors(folder / name / "checkpoint.safetensors").tensors;
    };
    const auto rows = [&](const std::string& name) {
      std::string text;
      int column = 0;
      for (const char letter : contents_of(folder / name / "metrics.csv")) {
        column = letter == '\n' ? 0 : column + (letter == ',' ? 1 : 0);
        if (column != 2) text += letter;
      }
      return text;
    };
    CHECK(identical(state(a), state(b)));
    CHECK(rows(a) == rows(b));
    for (const char* model : {"model.safetensors", "best_model.safetensors"})
      CHECK(contents_of(folder / a / model) == contents_of(folder / b / model));
  }

  void wait_for(const std::string& file) const {
    for (int i = 0; i < 60'000 && !std::filesystem::exists(folder / file); ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  json summary(const std::string& name) const {
    return json::parse(contents_of(folder / name / "summary.json"));
  }

  Scratch folder;
};

/// With 40 and 21 random images of 8x8 in IDX files.
struct Vision : Fixture {
  Vision() {
    RandomStream random(0);
    for (const auto& [split, count] : {std::pair<std::string, char>("train", 40), {"t10k", 21}}) {
      std::string images{0, 0, 8, 3, 0, 0, 0, count, 0, 0, 0, 8, 0, 0, 0, 8};
      std::string labels{0, 0, 8, 1, 0, 0, 0, count};
      for (int i = 0; i < 64 * count; ++i) images += static_cast<char>(random.integer(256));
      for (int i = 0; i < count; ++i) labels += static_cast<char>(random.integer(10));
      write_file(folder / "data" / (split + "-images-idx3-ubyte"), images);
      write_file(folder / "data" / (split + "-labels-idx1-ubyte"), labels);
    }
  }

  NamedTensors model(const std::string& run) const {
    return load_safetensors(folder / run / "model.safetensors").tensors;
  }
};

}  // namespace tachy::testing
