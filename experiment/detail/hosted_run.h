#pragma once

#include <tachy/experiment/run.h>

namespace tachy::experiment::detail {

/// start_run() for a host such as Python, which handles signals itself. If it `goes_on`, the trainer has been
/// in the folder's run all along, or was restored from it.
Summary run_in_host(const Job& job, const Launch& launch, bool goes_on);

}  // namespace tachy::experiment::detail
