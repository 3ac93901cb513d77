// The registry of algorithms by name.

#include <mutex>
#include <set>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/names.h>
#include <tachy/rl/a2c.h>
#include <tachy/rl/crossq.h>
#include <tachy/rl/ddpg.h>
#include <tachy/rl/dqn.h>
#include <tachy/rl/ppo.h>
#include <tachy/rl/pqn.h>
#include <tachy/rl/sac.h>
#include <tachy/rl/td3.h>
#include <tachy/rl/tqc.h>
#include <tachy/rl/train/training.h>
#include <tachy/rl/trpo.h>
#include <tachy/rl/vpg.h>

namespace tachy::rl {

using tachy::detail::refuse;

namespace {

struct Algorithms {
  std::mutex mutex;
  std::map<std::string, detail::Declarer> by_name{
      {"ddpg", detail::declare<Ddpg, DdpgOptions>},       {"dqn", detail::declare<Dqn, DqnOptions>},
      {"ppo", detail::declare<Ppo, PpoOptions>},          {"sac", detail::declare<Sac, SacOptions>},
      {"td3", detail::declare<Td3, Td3Options>},          {"trpo", detail::declare<Trpo, TrpoOptions>},
      {"vpg", detail::declare<Vpg, VpgOptions>},          {"a2c", detail::declare<A2c, A2cOptions>},
      {"crossq", detail::declare<CrossQ, CrossQOptions>}, {"pqn", detail::declare<Pqn, PqnOptions>},
      {"tqc", detail::declare<Tqc, TqcOptions>}};
  /// The built-in names that a program may take for an algorithm of its own, and those that it has
  /// registered.
  std::set<std::string> replaceable{"a2c", "crossq", "pqn", "tqc"};
  std::set<std::string> own;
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
  if (name.empty() || (algorithms().by_name.contains(name) && algorithms().replaceable.erase(name) == 0))
    refuse("register_algorithm: the name '{}' is empty or taken", name);
  algorithms().by_name[name] = declarer;
  algorithms().own.insert(name);
}

bool detail::is_built_in_algorithm(const std::string& algo) {
  const std::lock_guard lock(algorithms().mutex);
  return algorithms().by_name.contains(algo) && !algorithms().own.contains(algo);
}

std::vector<std::string> algorithm_names() {
  std::vector<std::string> names;
  const std::lock_guard lock(algorithms().mutex);
  for (const auto& [name, declarer] : algorithms().by_name) names.push_back(name);
  return names;
}

}  // namespace tachy::rl
