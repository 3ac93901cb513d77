#include <map>
#include <set>

#include <tachy/experiment/migration/migration.h>

namespace tachy::experiment::detail {
namespace {

/// Whether a TD3 or DDPG run took its noise from one of the presets of format 1.
bool had_noise_preset(Settings options) {
  const std::map<std::string, std::set<std::string>> presets{
      {"ddpg", {"Pendulum-v1", "MountainCarContinuous-v0"}},
      {"td3",
       {"Pendulum-v1", "MountainCarContinuous-v0", "LunarLanderContinuous-v3", "HalfCheetah-v5", "Hopper-v5",
        "Walker2d-v5", "Ant-v5"}}};
  bool applies = true;
  OptionSet set;
  set.add("preset", applies, {}, "");
  if (options.contains("preset")) set.set({{"preset", options["preset"]}});
  const std::string& env = options["env"];
  return applies &&
         presets.at(options["algo"]).contains(env.starts_with("gymnasium:") ? env.substr(10) : env);
}

}  // namespace

void migrate_agent(TensorFile& /*file*/, const std::filesystem::path& /*path*/) {}

void migrate_agent(Settings& options) {
  const std::string algo = options.contains("algo") ? options.at("algo") : "";
  if (algo == "trpo") options.emplace("kl_reduction", "sum");
  if ((algo == "td3" || algo == "ddpg") && options.contains("env") && !had_noise_preset(options))
    options.emplace("noise_std", "0");
}

}  // namespace tachy::experiment::detail
