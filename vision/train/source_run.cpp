#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/vision/data/split.h>
#include <tachy/vision/train/source_run.h>

namespace tachy::vision::detail {

using experiment::Settings;

Settings source_run_settings(const std::filesystem::path& path) {
  const std::filesystem::path model = experiment::detail::model_path(path);
  const std::filesystem::path config = model.parent_path() / experiment::detail::kConfigFile;
  Settings stored = experiment::detail::read_weights(model).metadata;
  if (std::error_code error; model.filename() == experiment::detail::kModelFile &&
                             stored.contains("budget") && std::filesystem::exists(config, error))
    stored.merge(experiment::read_config(config));
  return stored;
}

void inherit(const experiment::OptionSet& set, const Settings& stored,
             std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (stored.contains(name)) set.set({{name, stored.at(name)}});
  }
}

int64_t samples_seen_in_training(const DataOptions& evaluated, const std::string& folder,
                                 const Settings& stored) {
  if (!stored.contains("train_split")) return 0;
  const SplitReader reader(evaluated.folder(), evaluated.eval_split);
  try {
    return reader.overlap({folder, stored.at("train_split")});
  } catch (const InputError&) {
    return 0;  // the training split no longer exists, so it cannot overlap
  }
}

}  // namespace tachy::vision::detail
