#pragma once

#include <tachy/core/detail/tensor_impl.h>

// A deferred copy is a dense tensor with a storage of its own, which gets its memory only when that is
// needed: when something asks for its address, or before its source is written to or shared with another
// library. Until then elementwise ops read the source. No program can tell it from a clone().
namespace tachy::detail {

/// clone(), deferred if `x` is large and on the CPU.
Tensor deferred_clone(const Tensor& x);

/// Gives `copy` its memory and values, if it is a deferred copy that lacks them.
void make_if_deferred(Storage& copy);
/// Makes the deferred copies of `source`. It must precede every write to existing memory.
void make_copies_of(Storage& source);

/// Runs an elementwise op on the sources of its deferred inputs. Returns false, and does nothing, if it is
/// another op or has no such input.
bool run_on_sources(const OpCall& call, const std::vector<Tensor>& inputs,
                    const std::vector<Tensor>& outputs);

}  // namespace tachy::detail
