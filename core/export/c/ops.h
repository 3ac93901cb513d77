#pragma once

#include <tachy/core/export/c/writer.h>

// The C of each op.
namespace tachy::detail::c99 {

/// Whether an op has a C function. Among the ops with a decomposition, those do that would otherwise
/// use float64 or the host.
bool has_code(const OpDef& op);
/// Appends the calls that run an instruction.
void write_op(Writer& writer, const Instruction& op);

// The rest serves the files that write ops.

/// Appends a call that copies and converts between two views of one shape.
void write_copy(Writer& writer, const Value& source, const Value& target);

void write_conv2d(Function& f, const Instruction& op);
void write_conv2d_input_grad(Function& f, const Instruction& op);
void write_conv2d_weight_grad(Function& f, const Instruction& op);
void write_max_pool_index(Function& f, const Instruction& op);

}  // namespace tachy::detail::c99
