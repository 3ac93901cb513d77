#pragma once

#include <tachy/experiment/run.h>

namespace tachy::experiment::detail {

/// start_run() for a host such as Python, which handles signals itself. If it `goes_on`, the trainer has been
/// in the folder's run all along, or was restored from it; and it is refused if another process has
/// changed that run since.
Summary run_in_host(const Job& job, const Launch& launch, bool goes_on);

/// The options of the run that a resume of `folder` would take up. It reads only the checkpoint's header.
Settings stored_settings(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
