#pragma once

#include <tachy/rl/policies/model_file.h>
#include <tachy/rl/train.h>

// Parts of an agent that are written in Python. Options and model files know each by a name: MODULE:NAME, or
// a name in angle brackets if it cannot be imported.
namespace tachy::rl::detail {

struct OwnParts {
  Makers makers = {};
  PolicyMaker policy = {};
  std::function<AgentMaker(experiment::OptionSet&)> algorithm = {};
  /// Before the agent makes its networks, these get all its options, and an environment of its id.
  std::function<void(const experiment::Settings&)> on_settings = {};
  std::function<void(const Env&)> on_env = {};
  /// Runs once the agent is made, and returns labels for its model.
  std::function<experiment::Metadata()> finish = {};
  /// Must outlive whatever is made of these parts.
  std::shared_ptr<void> owner = {};
};

bool is_python_name(std::string_view name);

/// Finds the parts in `names`, which has them under "algo", "encoder", "actor", "critic", "replay" and
/// "choose". `model` is the metadata of the file that names them, if there is one. Only the command of the
/// Python package sets this.
using PartImporter =
    std::function<OwnParts(const experiment::Metadata& names, const experiment::Metadata& model)>;
PartImporter& part_importer();

/// The parts that a run's settings name; none if all are built in or registered.
OwnParts parts_named_in(const experiment::Settings& settings);

/// A model file's policy, with the parts that its metadata names or its registered algorithm has.
struct StoredPolicy {
  /// `flags` may name an encoder, an actor and a function `choose` in place of the file's.
  StoredPolicy(const std::filesystem::path& path, const experiment::Settings& flags, uint64_t seed = 0,
               Device device = {});

  OwnParts parts;
  std::unique_ptr<Policy> policy;
};

/// Those flags.
std::vector<experiment::OptionHelp> policy_part_options();

}  // namespace tachy::rl::detail
