#include <tachy/core/safetensors.h>

#include "casters.h"

namespace tachy::python {

using namespace nb::literals;

// tachy/_files.py wraps these two.
void bind_tensor_files(nb::module_& m) {
  using Metadata = std::map<std::string, std::string>;
  m.def(
      "write_tensor_file",
      [](const Path& path, const NamedTensors& tensors, const Metadata& metadata) {
        require_values("save_safetensors()");
        save_safetensors(path, {tensors, metadata});
      },
      "path"_a, "tensors"_a, "metadata"_a);
  m.def(
      "read_tensor_file",
      [](const Path& path) {
        TensorFile file = load_safetensors(path);
        return std::pair(std::move(file.tensors), std::move(file.metadata));
      },
      "path"_a, nb::call_guard<EngineCall>());
}

void bind_named_tensors(nb::module_& m) {
  m.def(
      "assign_all",
      [](const nb::typed<nb::mapping, std::string, TensorObject>& targets, const NamedTensors& source) {
        for (const nb::handle target : targets.values()) {
          if (tensor_in(target) == nullptr) refuse_type("a tensor to write to", target);
        }
        assign_all(Convert<NamedTensors>::from(targets), source);
      },
      "targets"_a, "source"_a,
      "Copies each of `source` into the tensor of the same name. Nothing is written unless all names and "
      "shapes match.");
  m.def("check_assignable", check_assignable, "targets"_a, "source"_a,
        "Raises what assign_all() would, and writes nothing.");
  m.def("snapshot", snapshot, "tensors"_a,
        "Deep copies of the tensors, for example to keep the best weights so far.");
  m.def("with_prefix", with_prefix, "prefix"_a, "tensors"_a, "Puts `prefix` before each name.");
  m.def("under_prefix", under_prefix, "prefix"_a, "tensors"_a,
        "The tensors whose names start with `prefix`, named by the rest.");
}

}  // namespace tachy::python
