#pragma once

#include <nanobind/nanobind.h>

// Each function adds the names of one topic to the module tachy._core.
namespace tachy::python {

// These names are the package's own too.

void bind_tensor(nanobind::module_& module);
void bind_operators(nanobind::module_& module);
void bind_indexing(nanobind::module_& module);
void bind_ops(nanobind::module_& module);
void bind_image_ops(nanobind::module_& module);
void bind_rng(nanobind::module_& module);
void bind_named_tensors(nanobind::module_& module);
void bind_settings(nanobind::module_& module);
void bind_profile(nanobind::module_& module);
void bind_compile(nanobind::module_& module);
void bind_host_kernel(nanobind::module_& module);
void bind_ranks(nanobind::module_& module);

// These are for the package's Python code.

void bind_nn(nanobind::module_& module);
void bind_autodiff(nanobind::module_& module);
void bind_tensor_files(nanobind::module_& module);
void bind_compiled_base(nanobind::module_& module);
void bind_custom_op(nanobind::module_& module);
void bind_export(nanobind::module_& module);
void bind_guards(nanobind::module_& module);
void bind_line_trace(nanobind::module_& module);
void bind_agents(nanobind::module_& module);
void bind_classifiers(nanobind::module_& module);
void bind_exit(nanobind::module_& module);

}  // namespace tachy::python
