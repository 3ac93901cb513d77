#include <tachy/core/detail/fail.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/rl/policies/backbone.h>
#include <tachy/rl/train/training.h>

namespace tachy::rl::detail {

using experiment::Metadata;
using experiment::Settings;
using tachy::detail::refuse;

namespace {

OwnParts import_parts(Metadata names, const Metadata& model) {
  for (const auto& [kind, name] : names) {
    if (kind != "algo" && kind != "encoder" && kind != "replay" && !name.empty() && !is_python_name(name))
      refuse("{} must name a Python function as MODULE:NAME, not '{}'", kind, name);
  }
  std::erase_if(names, [](const auto& entry) { return !is_python_name(entry.second); });
  if (names.empty()) return {};
  if (!part_importer()) {
    refuse("the {} {} is written in Python, so it needs the tachy command of the Python package",
           names.begin()->first, names.begin()->second);
  }
  return part_importer()(names, model);
}

}  // namespace

bool is_python_name(std::string_view name) {
  return name.starts_with('<') || std::ranges::count(name, ':') == 1;
}

PartImporter& part_importer() {
  static PartImporter importer;
  return importer;
}

OwnParts parts_named_in(const Settings& settings) {
  Metadata names;
  for (const char* kind : {"algo", "encoder", "actor", "critic", "replay"}) {
    if (settings.contains(kind)) names[kind] = settings.at(kind).text();
  }
  return import_parts(names, {});
}

StoredPolicy::StoredPolicy(const std::filesystem::path& path, const Settings& flags, uint64_t seed,
                           Device device) {
  const std::filesystem::path source = experiment::detail::model_path(path);
  TensorFile file = experiment::detail::read_model(source);
  Metadata stored = file.metadata;
  Metadata names{
      {"encoder", stored["backbone.encoder"]}, {"actor", stored["actor"]}, {"choose", stored["choose"]}};
  const std::map<std::string, bool> is_own{
      {"encoder", !names["encoder"].empty() && !is_built_in_encoder(names["encoder"])},
      {"actor", stored["network"] == "custom"},
      {"choose", stored["policy"] == kCustomPolicy}};
  for (auto& [kind, name] : names) {
    if (!flags.contains(kind) || flags.at(kind) == "") continue;
    if (!is_own.at(kind)) refuse("{} has no {} of your own, so it takes none", source.string(), kind);
    name = flags.at(kind).text();
  }
  if (is_own.at("encoder")) file.metadata["backbone.encoder"] = names["encoder"];
  parts = import_parts(names, file.metadata);
  if (!parts.makers.actor && std::ranges::count(algorithm_names(), stored["algo"]) > 0)
    parts.makers.actor = Plan(stored["algo"]).make_agent.actor;
  if (!parts.makers.encoder && names["encoder"] == kCustomEncoder &&
      std::ranges::count(algorithm_names(), stored["algo"]) > 0)
    parts.makers.encoder = Plan(stored["algo"]).make_agent.encoder;
  policy =
      policy_of_model(file, source, seed, device, parts.makers.actor, parts.makers.encoder, parts.policy);
}

std::vector<experiment::OptionHelp> policy_part_options() {
  const auto row = [](const char* name, const char* part) -> experiment::OptionHelp {
    return {name, fmt::format("{}, as MODULE:NAME, in place of the one that the model names", part),
            experiment::OptionType::text};
  };
  return {row("encoder", "Maker of your own encoder"), row("actor", "Maker of your own actor's head"),
          row("choose", "Function from your own policy's outputs to actions")};
}

}  // namespace tachy::rl::detail
