#pragma once

#include <span>
#include <vector>

#include <tachy/core/compiler/arena.h>
#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// The Lane::index of a step that runs on the calling thread while no other step does, and so may use all
/// threads. Such steps divide a program into stretches, and Lane::after counts the steps within one.
inline constexpr int kAlone = 2;

/// One entry for each buffer, then one for each of `workspaces`, which are the bytes that the instructions
/// need.
std::vector<Lifetime> lifetimes_of(const Graph& graph, std::span<const size_t> workspaces, size_t alignment);

}  // namespace tachy::detail
