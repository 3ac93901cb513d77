#pragma once

#include <tachy/rl/train/own_parts.h>

#include "rl/references.h"

// The parts of an agent that are written in Python. `parts` is a Parts of tachy/_parts.py. All of these need
// the GIL, and what they return does not.
namespace tachy::python {

/// What C++ needs to make an agent or a policy of them. The caller keeps `parts` alive.
rl::detail::OwnParts own_parts(nb::handle parts);
/// From now on, the parts that options and model files name are imported.
void import_named_parts();

/// A maker of heads, for a Python function or a result of mlp_maker(); empty for None.
rl::NetworkMaker network_maker(const Reference& parts, nb::handle maker);
rl::detail::PolicyMaker policy_maker(const Reference& parts);
rl::ReplayMaker replay_maker(const Reference& parts);
/// Declares the options of `parts.agent`, whose class is the user's, and makes its C++ side.
std::function<rl::detail::AgentMaker(experiment::OptionSet&)> algorithm_declarer(const Reference& parts);

/// The result of mlp_maker().
struct NetworkMakerObject {
  rl::NetworkMaker maker;
};

/// The tensor that the user's `function` has returned.
Tensor tensor_from(nb::handle result, std::string_view function);
/// Makes `object` refer to `owner`, which leads to the References of the Python code inside it.
nb::object owned_by(nb::object object, nb::handle owner);

void bind_rl_parts(nb::module_& module);
void bind_rl_networks(nb::module_& module);
void bind_rl_experience(nb::module_& module);
void bind_rl_algorithm(nb::module_& module);

}  // namespace tachy::python
