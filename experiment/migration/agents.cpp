#include <fmt/ranges.h>

#include <map>
#include <set>

#include <tachy/core/ops.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/state.h>

namespace tachy::experiment::detail {
namespace {

/// Whether a TD3 or DDPG run took its noise from one of the presets of format 1.
bool had_noise_preset(const Settings& options, const std::string& algo, const std::string& env) {
  const std::map<std::string, std::set<std::string>> presets{
      {"ddpg", {"Pendulum-v1", "MountainCarContinuous-v0"}},
      {"td3",
       {"Pendulum-v1", "MountainCarContinuous-v0", "LunarLanderContinuous-v3", "HalfCheetah-v5", "Hopper-v5",
        "Walker2d-v5", "Ant-v5"}}};
  return option_or(options, "preset", true) &&
         presets.at(algo).contains(env.starts_with("gymnasium:") ? env.substr(10) : env);
}

/// Format 1 left the architecture to be inferred from the tensors.
void describe_architecture(TensorFile& model) {
  const auto weight_name = [](size_t layer) { return fmt::format("actor.layers.{}.weight", layer); };
  const auto shape = model.tensors.extract("observation_shape");
  const std::vector<int64_t> sizes = shape ? shape.mapped().to_vector<int64_t>()
                                           : std::vector{tensor_in(model.tensors, weight_name(0)).size(1)};
  model.metadata["observation_shape"] = fmt::format("{}", fmt::join(sizes, ","));
  model.metadata["network"] = model.metadata.contains("activation") ? "mlp" : "custom";
  if (model.metadata["network"] == "custom") return;
  std::vector<int64_t> widths;
  while (model.tensors.contains(weight_name(widths.size() + 1)))
    widths.push_back(model.tensors.at(weight_name(widths.size() + 1)).size(1));
  model.metadata["net_arch"] = fmt::format("{}", fmt::join(widths, ","));
}

/// Python's save() put the training state under "training.", with a second copy of the policy. That
/// second copy is dropped.
void merge_training_state(TensorFile& model) {
  NamedTensors training = under_prefix("training.", model.tensors);
  std::erase_if(model.tensors, [](const auto& entry) { return entry.first.starts_with("training."); });
  model.tensors.merge(training);
}

/// A run's checkpoint did not record the spaces, but the model beside it did.
void copy_spaces(TensorFile& checkpoint, const std::filesystem::path& model_file) {
  TensorFile model;
  try {
    model = read_model(model_file);
  } catch (const InputError&) {
    return;  // a resume does not need the model
  }
  for (const char* name : {"action_low", "action_high"})
    checkpoint.tensors.insert(model.tensors.extract(name));
  for (const char* key : {"observation_parts", "action_parts"})
    checkpoint.metadata.insert(model.metadata.extract(key));
}

}  // namespace

// It adds neither "envs.N.state" nor the label "seeded_resets". Without them, a Gymnasium environment gets a
// seed at every reset, as it did in format 1.
void migrate_agent(TensorFile& file, const std::filesystem::path& path) {
  if (!is_checkpoint(file) && file.metadata.contains("policy")) {
    merge_training_state(file);
    describe_architecture(file);
  }
  if (!is_checkpoint(file) || !file.tensors.contains("envs.0.actions")) return;
  if (file.tensors.contains("buffer.rows"))
    file.tensors.insert({{"skips_random_actions", integer_tensor(0)}, {"pending", zeros({0})}});
  if (path.filename() == kCheckpointFile && file.metadata.contains("summary"))
    copy_spaces(file, path.parent_path() / kModelFile);
}

void migrate_agent(Settings& options) {
  const std::string algo = options.contains("algo") ? options.at("algo").text() : "";
  if (algo == "trpo") options.emplace("kl_reduction", "sum");
  if ((algo == "td3" || algo == "ddpg") && options.contains("env") &&
      !had_noise_preset(options, algo, options.at("env").text()))
    options.emplace("noise_std", 0.0);
}

}  // namespace tachy::experiment::detail
