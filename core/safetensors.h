#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <tachy/core/tensor.h>

namespace tachy {

/// The contents of a safetensors file.
struct TensorFile {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata = {};
};

/// Writes `path` atomically: after a crash or a full disk it holds either the old file or the new one.
/// Missing folders are made.
void save_safetensors(const std::filesystem::path& path, const TensorFile& file);

/// Reads a file onto the CPU. float16 becomes float32, and narrower integers int64. A file that is missing,
/// truncated or of another format gives an InputError.
TensorFile load_safetensors(const std::filesystem::path& path);

/// Copies each of `source` into the tensor of the same name in `targets`. The names and shapes must all
/// match, and nothing is written unless they do.
void assign_all(const NamedTensors& targets, const NamedTensors& source);
/// Throws what assign_all() would, and writes nothing.
void check_assignable(const NamedTensors& targets, const NamedTensors& source);

/// Deep copies of the tensors, for example to keep the best weights so far.
NamedTensors snapshot(const NamedTensors& tensors);

/// Puts `prefix` before each name.
NamedTensors with_prefix(const std::string& prefix, const NamedTensors& tensors);
/// The tensors whose names start with `prefix`, named by the rest.
NamedTensors under_prefix(const std::string& prefix, const NamedTensors& tensors);

}  // namespace tachy
