// A preset is a config file ENV/ALGO.toml in this folder. rl/CMakeLists.txt embeds the text of each.

#include <tachy/core/detail/fail.h>
#include <tachy/rl/train.h>

namespace tachy::rl {
namespace {

Preset parse_preset(const std::string& path, std::string_view text) {
  experiment::Settings settings = experiment::parse_config(text, path);
  const auto algo = settings.extract("algo");
  const auto env = settings.extract("env");
  if (!algo || !env) tachy::detail::fail("{}: a preset must set algo and env", path);
  return {algo.mapped().text(), env.mapped().text(), settings};
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets{
#include "embedded_presets.inc"
  };
  return kPresets;
}

}  // namespace tachy::rl
