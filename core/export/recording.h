#pragma once

#include <string_view>

#include <tachy/core/compiler/recorder.h>
#include <tachy/core/export.h>

// What the exporters have in common. `exporter` is the name that an error starts with.
namespace tachy::detail {

/// A file that is ready to be written.
class ExportedFile {
 public:
  using Sink = std::function<void(std::string_view)>;

  virtual ~ExportedFile() = default;
  /// Passes the bytes to `sink`, a piece at a time. If it refuses to, it throws before the first.
  virtual void write(const Sink& sink) const = 0;
  /// Replaces `path` atomically.
  void save(const std::filesystem::path& path) const;
};

/// The elements of a tensor in row-major order, on the host. A contiguous CPU tensor is not copied.
class HostBytes {
 public:
  explicit HostBytes(const Tensor& tensor);
  std::string_view view() const;

 private:
  Tensor dense_;
};

/// Records `function` for contiguous inputs with these shapes, and the types and devices of `examples`.
/// Throws if it does what a file cannot: a write to an input or a captured tensor, a draw, a host kernel or a
/// collective.
Graph record_for_export(std::string_view exporter, const TensorFunction& function,
                        const std::vector<Tensor>& examples, const std::vector<Shape>& shapes,
                        const ExportTarget& target);

/// The same for the examples' shapes. It records again, and throws if the recordings keep changing.
Graph record_examples(std::string_view exporter, const TensorFunction& function,
                      const std::vector<Tensor>& examples, const ExportTarget& target);

/// The `given` names or the default ones, for `count` tensors whose `role` is "input" or "output".
std::vector<std::string> exported_names(std::string_view exporter, std::vector<std::string> given,
                                        size_t count, const std::string& role);

}  // namespace tachy::detail
