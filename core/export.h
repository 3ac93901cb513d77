#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <tachy/core/compile.h>

// Writes a function of tensors to a file that runs without tachy. The function is traced as compile() traces
// it, and the tensors that it captures become constants. It may not write to them or draw random numbers.
namespace tachy {

/// A function from tensors to tensors. It converts from any callable that takes a std::vector<Tensor> or up
/// to eight tensors, and returns what a compiled function may return. It refers to the callable, and does not
/// copy it.
class TensorFunction {
 public:
  template <class Function>
  TensorFunction(const Function& function)
      : call_([&function](const std::vector<Tensor>& inputs) { return call<0>(function, inputs); }) {}

  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const { return call_(inputs); }

 private:
  /// Appends inputs to the `first` ones until the function accepts them.
  template <size_t kCount, class Function, class... First>
  static std::vector<Tensor> call(const Function& function, const std::vector<Tensor>& inputs,
                                  const First&... first) {
    std::vector<Tensor> outputs;
    if constexpr (kCount > 0 && std::is_invocable_v<const Function&, const First&...>) {
      if (inputs.size() != kCount) refuse_count(inputs.size());
      detail::flatten_into(function(first...), outputs);
    } else if constexpr (kCount < 8) {
      if constexpr (kCount == 0 && takes_list<Function>()) {
        detail::flatten_into(function(inputs), outputs);
      } else {
        if (inputs.size() <= kCount) refuse_count(inputs.size());
        outputs = call<kCount + 1>(function, inputs, first..., inputs[kCount]);
      }
    } else {
      static_assert(sizeof(Function) == 0, "export: the function must take tensors or a std::vector<Tensor>");
    }
    return outputs;
  }

  template <class Function>
  static constexpr bool takes_list() {
    if constexpr (std::is_invocable_v<const Function&, const Tensor&>)
      return false;
    else
      return std::is_invocable_v<const Function&, const std::vector<Tensor>&>;
  }

  [[noreturn]] static void refuse_count(size_t count) {
    throw InputError("export: the function does not take " + std::to_string(count) + " example inputs");
  }

  std::function<std::vector<Tensor>(const std::vector<Tensor>&)> call_;
};

struct ExportOptions {
  /// The defaults are "input" and "output", or "input_0", "input_1" and so on if there are several.
  std::vector<std::string> input_names = {};
  std::vector<std::string> output_names = {};
  /// Stored in an ONNX file, and written as a comment in a C file.
  std::map<std::string, std::string> metadata = {};
};

/// Writes an ONNX file, in which the first axis of the inputs may have any size if the function allows it.
/// `path` is replaced atomically.
void export_onnx(const TensorFunction& function, const std::vector<Tensor>& example_inputs,
                 const std::filesystem::path& path, const ExportOptions& options = {});

/// Writes C99 that needs only math.h, for the shapes of the examples. `path` is replaced atomically.
void export_c(const TensorFunction& function, const std::vector<Tensor>& example_inputs,
              const std::filesystem::path& path, const ExportOptions& options = {});

}  // namespace tachy
