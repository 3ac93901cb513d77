#include <filesystem>
#include <set>

#include <tachy/rl/train.h>

#include "support/errors.h"

using namespace tachy::rl;
namespace fs = std::filesystem;

TEST_CASE("every preset is the config file ENV/ALGO.toml, and its algorithm accepts it") {
  const fs::path folder = fs::canonical(TACHY_GOLDEN_DIR "/../../rl/presets");
  std::set<fs::path> unmatched;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder)) {
    if (file.path().extension() == ".toml") unmatched.insert(file.path());
  }
  REQUIRE(!unmatched.empty());
  for (auto [algo, env, settings] : presets()) {
    const fs::path path = folder / env / (algo + ".toml");
    INFO(path.string());
    REQUIRE(unmatched.erase(path) == 1);
    settings.insert({{"algo", algo}, {"env", env}});
    CHECK(settings == tachy::experiment::read_config(path));
    // This parses the options without training. A native task takes the place of one that needs Python.
    settings["env"] = "Pendulum-v1";
    CHECK_NOTHROW(memory_needed(settings));
  }
  CHECK(unmatched.empty());
}
