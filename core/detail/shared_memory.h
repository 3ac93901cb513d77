#pragma once

#include <tachy/core/detail/tensor_impl.h>

// Memory that another library can write to, as after an exchange by DLPack. Such a write bypasses the version
// counter, and two Storages may then hold the same bytes.
namespace tachy::detail {

/// A tensor on another library's memory, which is on the CPU and lives as long as `owner` does.
Tensor adopt_memory(void* data, const Layout& layout, std::shared_ptr<void> owner);
/// Call it before giving the tensor's address to another library.
void share_memory(const Tensor& tensor);

/// Whether a write to one storage could change the other.
bool may_overlap(const Storage& a, const Storage& b);

/// The inputs as an autodiff node of `op` must keep them: those in shared memory are replaced by copies.
std::vector<Tensor> inputs_to_save(const OpDef& op, const std::vector<Tensor>& inputs);
/// The tensor that inputs_to_save() replaced by `saved`, or else `saved` itself.
const Tensor& original_of(const Tensor& saved);
/// Whether another library has written to memory that `node` saved before it was shared.
bool has_foreign_write(const Storage& storage, const Node& node);

}  // namespace tachy::detail
