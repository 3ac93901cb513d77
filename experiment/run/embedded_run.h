#pragma once

#include <tachy/experiment/run.h>

namespace tachy::experiment::detail {

/// start_run() for a program that embeds tachy, such as Python, which handles signals itself. With an empty
/// folder it writes no files. With `continues`, the trainer already has the state of the folder's run, and
/// continues from there; that throws if another process has changed the run since.
Summary run_embedded(const Job& job, const Launch& launch, bool continues);

/// The options of the run that a resume of `folder` would continue. It reads only the checkpoint's header.
Settings stored_settings(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
