#pragma once

#include <filesystem>
#include <vector>

#include <tachy/experiment/sweep.h>

// The functions behind `tachy vision train`, `tachy resume` and `tachy vision eval`.
namespace tachy::vision {

/// Trains a new run. `settings` must name the `data`.
experiment::Summary train(const experiment::Settings& settings, const experiment::Launch& launch);

/// Resumes the run in `launch.folder`. Only `threads`, `device` and `precision` may be changed, and `data`
/// if it has moved.
experiment::Summary resume(const experiment::Launch& launch, const experiment::Settings& changes = {});

/// train() and resume(), packaged for a sweep.
experiment::Runner runner();

/// An estimate of the bytes of host memory that train() needs with these settings. It reads at most one
/// image of each split.
double memory_needed(const experiment::Settings& settings);

/// Evaluates a model file or a run's folder, and returns accuracy, loss, samples and, if the model was
/// trained on some of the samples, training_samples. The settings are those of eval_options(). The data, the
/// split, the preprocessing and the precision are the run's unless they are given.
experiment::Scores evaluate_model(const std::filesystem::path& path,
                                  const experiment::Settings& settings = {});
/// The name of the split that evaluate_model() scores.
std::string evaluated_split(const std::filesystem::path& path, const experiment::Settings& settings = {});

/// The options that train() takes, and those of evaluate_model().
std::vector<experiment::OptionHelp> train_options();
std::vector<experiment::OptionHelp> eval_options();

}  // namespace tachy::vision
