#pragma once

#include <fmt/core.h>

#include <cstring>

#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/export.h>

#include "support/files.h"
#include "support/tensors.h"

// Compiles and runs exported C.
namespace tachy::testing {

inline const std::string kStrictC = " -std=c99 -Wall -Wextra -pedantic -Werror -Wshadow -Wdouble-promotion";
inline const std::string kCortexM4 =
    "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16";

/// Runs a shell command in `folder`. It must succeed.
inline std::string run_in(const Scratch& folder, const std::string& command) {
  const std::string script = fmt::format("cd '{}' && ({}) >log 2>&1", folder.path().string(), command);
  const int status = std::system(script.c_str());  // NOLINT(bugprone-command-processor)
  std::string log = contents_of(folder / "log");
  REQUIRE_MESSAGE(status == 0, command, ": ", log.substr(0, 4000));
  return log;
}

inline bool is_installed(const std::string& program) {
  return run_in(Scratch(), "command -v " + program + " || true").starts_with('/');
}

/// Commands that compile for this machine: gcc and clang, each without and with optimisation, as far as they
/// are installed. Unless TACHY_TEST_THOROUGHLY is set, it is only the first `usually` of them.
inline std::vector<std::string> c_compilers(size_t usually = 4) {
  const bool is_thorough = std::getenv("TACHY_TEST_THOROUGHLY") != nullptr;
  std::vector<std::string> commands;
  for (const std::string compiler : {"gcc", "clang"}) {
    if (!is_installed(compiler)) continue;
    for (const char* level : {" -O0", " -O2"})
      commands.push_back(fmt::format("{}{}{}", compiler, level, kStrictC));
  }
  if (is_thorough && is_installed("gcc"))
    commands.push_back("gcc -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all" +
                       kStrictC);
  REQUIRE(!commands.empty());
  if (!is_thorough) commands.resize(std::min(commands.size(), usually));
  return commands;
}

/// A C program that calls exported functions, and the results that they must give.
class CProgram {
 public:
  /// Includes an exported file, which is in `folder`.
  void include(const std::string& name) { includes_ += fmt::format("#include \"{}\"\n", name); }

  /// Calls `entry`. The error of each result may be `tolerance` * (1 + its magnitude).
  void call(const std::string& label, const std::string& entry, const std::vector<Tensor>& inputs,
            const std::vector<Tensor>& expected, double tolerance) {
    std::string arguments;
    for (const Tensor& input : inputs) {
      const Tensor dense = clone(input);
      inputs_.append(static_cast<const char*>(detail::address_of(dense)), bytes_of(dense));
      arguments += fmt::format("input({}, {}), ", inputs_.size() - bytes_of(dense), bytes_of(dense));
    }
    for (size_t i = 0; i < expected.size(); ++i) {
      arguments += fmt::format("{}output({}, {})", i > 0 ? ", " : "", i, bytes_of(expected[i]));
      results_.push_back(
          {fmt::format("{}, result {} of {}", label, i, entry), detach(expected[i]), tolerance});
    }
    calls_ += fmt::format("  {}({});\n  save({});\n", entry, arguments, expected.size());
  }

  /// Exports `function`, and calls it. By default it must give what tachy gives.
  void add(const std::string& label, const TensorFunction& function, const std::vector<Tensor>& inputs,
           double tolerance, const std::vector<Tensor>& expected = {}) {
    INFO(label);
    const std::string stem = fmt::format("case{}", results_.size());
    export_c(function, inputs, folder / (stem + ".h"));
    include(stem + ".h");
    call(label, stem + "_forward", inputs, expected.empty() ? function(inputs) : expected, tolerance);
  }

  /// Compiles and runs the program with each compiler, and returns the greatest absolute error.
  double check(const std::vector<std::string>& compilers) const {
    write_file(folder / "inputs", inputs_);
    write_file(folder / "main.c", includes_ + kDriver + calls_ + "  return fclose(out);\n}\n");
    double greatest = 0;
    for (const std::string& compiler : compilers) {
      INFO(compiler);
      run_in(folder, compiler + " main.c -lm -o main && ASAN_OPTIONS=detect_leaks=0 ./main");
      const std::string bytes = contents_of(folder / "outputs");
      size_t offset = 0;
      for (const Result& result : results_) {
        INFO(result.label);
        const Tensor& expected = result.expected;
        const Tensor actual = zeros_like(expected);
        REQUIRE(offset + bytes_of(actual) <= bytes.size());
        std::memcpy(detail::address_of(actual), bytes.data() + offset, bytes_of(actual));
        offset += bytes_of(actual);
        if (result.tolerance == 0 || !is_floating(expected.dtype())) {
          CHECK_MESSAGE(identical(actual, expected), actual, " is not ", expected);
        } else {
          check_close(actual, expected, result.tolerance);
          if (actual.numel() > 0) greatest = std::max(greatest, max(abs(actual - expected)).item<double>());
        }
      }
    }
    if (compilers.size() > 1 && is_installed("arm-none-eabi-gcc"))
      run_in(folder, kCortexM4 + kStrictC + " -O2 -c main.c");
    return greatest;
  }

  Scratch folder;

 private:
  struct Result {
    std::string label;
    Tensor expected;
    double tolerance;
  };

  static size_t bytes_of(const Tensor& x) { return x.numel() * size_of(x.dtype()); }

  // Each array has its exact size, for the sanitizer, and an output starts as garbage.
  static constexpr const char* kDriver = R"(#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static FILE *in, *out;
static void* outputs[256];
static size_t sizes[256];
void* input(long offset, size_t bytes) {
  void* data = malloc(bytes);
  if (fseek(in, offset, SEEK_SET) != 0 || fread(data, 1, bytes, in) != bytes) abort();
  return data;
}
void* output(int i, size_t bytes) { return outputs[i] = memset(malloc(bytes), 0x5A, sizes[i] = bytes); }
void save(int count) {
  for (int i = 0; i < count; ++i) fwrite(outputs[i], 1, sizes[i], out);
}
int main(void) {
  in = fopen("inputs", "rb");
  out = fopen("outputs", "wb");
)";

  std::string includes_;
  std::string calls_;
  std::string inputs_;
  std::vector<Result> results_;
};

}  // namespace tachy::testing
