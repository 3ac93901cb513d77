#pragma once

#include <tachy/vision/train/options.h>

// What is known about the run that trained a model file.
namespace tachy::vision::detail {

/// The model's metadata, merged with the run's config if the file is still in its run's folder.
experiment::Settings source_run_settings(const std::filesystem::path& path);

/// Sets those of the named options that `stored` has.
void inherit(const experiment::OptionSet& set, const experiment::Settings& stored,
             std::initializer_list<const char*> names);

/// The number of samples of the evaluation split that the run with the `stored` settings was trained on,
/// given that its data set is now in `folder`.
int64_t samples_seen_in_training(const DataOptions& evaluated, const std::string& folder,
                                 const experiment::Settings& stored);

}  // namespace tachy::vision::detail
