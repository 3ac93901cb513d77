#pragma once

#include <tachy/rl/train.h>

namespace tachy {

/// Runs the `tachy` command line, for a main() of your own that has registered environments or algorithms. It
/// returns the exit status. `callback` is passed to `rl train` and `resume`. It calls join_ranks().
int command_line(int argc, char** argv, const rl::Callback& callback = {});

}  // namespace tachy
