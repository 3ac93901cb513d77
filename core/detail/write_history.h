#pragma once

#include <vector>

#include <tachy/core/detail/tensor_impl.h>

// Gradients through set_item(), which changes a tensor in place.
//
// A tensor's own history never changes, because other nodes rely on it. Each write instead makes a new
// version: a tensor on the same memory, whose node has the previous version and the values as its inputs. The
// base, which is the tensor at the start of a chain of views, owns its latest version. An op that uses the
// base or one of its views then records that version, or the same view of it.
//
// The values of a write may have been computed from the base, which would then own itself. So the nodes
// behind a write never hold a base that has been written: they get its first version instead.
namespace tachy::detail {

/// A part of a tensor's memory: all of `region`, or its entries at a vector of indices along `axis`.
struct Place {
  Layout region;
  int axis = 0;
  Tensor index = {};
};

/// Whether a gradient could depend on a write of `values` into `target`.
bool write_needs_history(const Tensor& target, const Operand& values);
/// Stores `values`, which have the type of `target` and the shape of `place`, in the memory of `target`.
/// Unless a NoGrad exists, that makes a new version. Nothing may write to the place's index afterwards.
void write_to(const Tensor& target, const Place& place, const Tensor& values);
/// Makes a new version of `target` after a compiled function has written to it, which depends on a result of
/// that function with these sources. Unless `has_new_inputs`, a version that says the same is kept.
void note_compiled_write(const Tensor& target, const std::shared_ptr<const StorageSet>& sources,
                         bool has_new_inputs);

/// `tensor`, or one with the same elements whose history includes the writes to it.
Tensor with_writes(const Tensor& tensor);

// A backward pass carries one gradient from version to version and updates it in place, so that each write
// and each read of a slice costs only as much as its own part.

/// Whether the node made a version.
bool is_write(const Node& node);
/// The gradients of a version's base and values. If `owns_grad`, the first may reuse the memory of c.grad().
Gradients write_gradient(const GradContext& c, bool owns_grad);
/// Adds `gradient` to a region of `total` in place, and returns the new version of `total`.
Tensor add_to_region(const Tensor& total, const Layout& region, const Tensor& gradient);

/// Throws the error for a gradient through `released`, if it stands for writes whose history was dropped.
void check_writes_are_kept(const Node& released);

}  // namespace tachy::detail
