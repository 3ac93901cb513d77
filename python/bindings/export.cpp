#include <tachy/core/export.h>

#include "arrays.h"
#include "topics.h"
#include "tree.h"

namespace tachy::python {
namespace {

using namespace nb::literals;

/// Carries a KeyboardInterrupt or a SystemExit through export_onnx(), which takes a std::exception at another
/// batch size to mean that the function does not allow that size.
struct ExportInterrupted {
  std::exception_ptr cause;
};

/// `function` takes the examples as one tuple. The tensors in them, and in its result, are those of the file.
void bind_exporter(nb::module_& module, const char* name, decltype(export_c)* exporter) {
  module.def(
      name,
      [exporter](const nb::callable& function, const nb::tuple& examples, const Path& path,
                 std::vector<std::string> input_names, std::vector<std::string> output_names,
                 std::map<std::string, std::string> metadata) {
        Tree arguments;
        std::vector<Tensor> inputs;
        arguments.flatten(examples, inputs, operand_from_array);
        const auto call = [&](const std::vector<Tensor>& tracers) {
          const nb::gil_scoped_acquire lock;
          std::vector<Tensor> outputs;
          try {
            Tree().flatten(function(arguments.unflatten(tracers)), outputs, operand_from_array);
          } catch (const nb::python_error& error) {
            if (error.matches(PyExc_Exception)) throw;
            throw ExportInterrupted{std::current_exception()};  // NOLINT(bugprone-std-exception-baseclass)
          }
          return outputs;
        };
        try {
          const EngineCall unlock;
          exporter(call, inputs, path,
                   {std::move(input_names), std::move(output_names), std::move(metadata)});
        } catch (const ExportInterrupted& interrupted) {
          std::rethrow_exception(interrupted.cause);
        }
      },
      "function"_a, "examples"_a, "path"_a, "input_names"_a, "output_names"_a, "metadata"_a,
      "Traces the function and writes the file, for tachy/_export.py.");
}

}  // namespace

void bind_export(nb::module_& module) {
  bind_exporter(module, "write_onnx", export_onnx);
  bind_exporter(module, "write_c", export_c);
}

}  // namespace tachy::python
