// The registry of algorithms by name.

#include <mutex>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/rl/ddpg.h>
#include <tachy/rl/dqn.h>
#include <tachy/rl/ppo.h>
#include <tachy/rl/sac.h>
#include <tachy/rl/td3.h>
#include <tachy/rl/train.h>
#include <tachy/rl/trpo.h>
#include <tachy/rl/vpg.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

struct Algorithms {
  std::mutex mutex;
  std::map<std::string, detail::Declarer> by_name{
      {"ddpg", detail::declare<Ddpg, DdpgOptions>}, {"dqn", detail::declare<Dqn, DqnOptions>},
      {"ppo", detail::declare<Ppo, PpoOptions>},    {"sac", detail::declare<Sac, SacOptions>},
      {"td3", detail::declare<Td3, Td3Options>},    {"trpo", detail::declare<Trpo, TrpoOptions>},
      {"vpg", detail::declare<Vpg, VpgOptions>}};
};

Algorithms& algorithms() {
  static Algorithms instance;
  return instance;
}

}  // namespace

detail::Declarer detail::declarer_of(const std::string& algo) {
  tachy::detail::index_of_name("algorithm", algo, algorithm_names());
  const std::lock_guard lock(algorithms().mutex);
  return algorithms().by_name.at(algo);
}

void detail::add_algorithm(const std::string& name, Declarer declarer) {
  const std::lock_guard lock(algorithms().mutex);
  if (name.empty() || !algorithms().by_name.emplace(name, declarer).second) {
    refuse("register_algorithm: the name '{}' is empty or taken", name);
  }
}

std::vector<std::string> algorithm_names() {
  std::vector<std::string> names;
  const std::lock_guard lock(algorithms().mutex);
  for (const auto& [name, declarer] : algorithms().by_name) names.push_back(name);
  return names;
}

}  // namespace tachy::rl
