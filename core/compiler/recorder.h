#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <tachy/core/autodiff.h>
#include <tachy/core/compiler/boundary.h>
#include <tachy/core/compiler/graph.h>

namespace tachy::detail {

/// A Switch that the function read or set: its value before the call, and after.
struct SwitchUse {
  std::shared_ptr<bool> value;
  bool before;
  bool after;
};

/// What a language that can inspect its functions, as Python can, keeps with a recording: the host values
/// that the function read, and its results that are not tensors.
class HostState {
 public:
  virtual ~HostState() = default;
  /// Whether those values are still what they were, so that the recording serves the current call.
  virtual bool holds() const = 0;
  virtual bool has_results_of(const HostState& other) const = 0;
};

struct Recording {
  Graph graph;
  std::vector<SwitchUse> switches;
  GradientBoundary boundary;
  /// Null in C++.
  std::unique_ptr<HostState> host;
  /// The file and line that each instruction came from; empty unless profiling.
  std::vector<std::string> locations;
};

/// What runs a recording in place of a device, such as exported code.
struct ExportTarget {
  /// As Backend::supports(): whether an op that has a decomposition is recorded whole.
  bool (*supports)(const OpCall& call);
  /// Whether float64 is so slow there that ops on float32 should not use it for their intermediate values.
  bool avoids_float64 = false;
  /// Whether making a view is recorded as an instruction too.
  bool keeps_views = false;
};

/// While a Recorder exists, this thread's ops are appended to a graph instead of running. Their results are
/// tracers: tensors with a layout and no memory.
class Recorder {
 public:
  /// Null unless this thread is recording.
  static Recorder* current();
  /// Whether this thread is recording for an ExportTarget that keeps views, and so has no use for strides.
  static bool keeps_views();

  /// The program runs on `device`, unless the function meets a GPU, or else on `target`.
  explicit Recorder(Device device, const ExportTarget* target = nullptr);
  ~Recorder();

  /// The tracer for the function's next argument.
  Tensor argument(const Tensor& given);
  Device device() const { return recording_.graph.device; }
  const ExportTarget* target() const { return target_; }
  Tensor temporary(const Layout& layout, Device device) {
    return tracer(Buffer::Kind::temporary, layout, device);
  }
  /// Whether the tensor is a tracer of this recording.
  bool has_made(const Tensor& tensor) const { return impl_of(tensor).storage->recording == id_; }
  /// Makes `tensor` a constant of the program. Nothing else may use its memory.
  void add_constant(const Tensor& tensor);
  void record(const OpDef& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
              const std::vector<Tensor>& outputs, bool in_place);
  /// Has `locate` name the origin of each instruction. Call it before the first.
  void note_locations(std::function<std::string()> locate) { locate_ = std::move(locate); }
  /// Adds a Switch to the signature. Call it before the Switch's value changes.
  void note_switch(const std::shared_ptr<bool>& value);
  /// Notes that the function takes a gradient with respect to `tensor`.
  void note_differentiated(const Tensor& tensor);
  /// Notes that a backward pass has come to `tensor`.
  void note_reached(const Tensor& tensor);
  /// Throws if a gradient is about to pass through an op that ran before the recording.
  void check_backward_through(const Node& node) const;
  /// Whether the node's op ran during this recording.
  bool has_made(const Node& node) const { return node.sequence_number > id_; }
  /// The latest version of each captured tensor that set_item() has written; see write_history.h.
  std::unordered_map<std::shared_ptr<TensorImpl>, Tensor>& versions() { return versions_; }

  /// When a tracer that outlives its recording is an error. With a garbage collector, as in Python, a handle
  /// may be alive and yet unreachable, so only its use can be refused.
  enum class Escapes : uint8_t { refused_at_once, refused_on_use };
  /// Ends the recording and restores the Switches, since no op has run yet. By default, `results` must be the
  /// last handles to any tracer.
  Recording finish(std::vector<Tensor> results, Escapes escapes = Escapes::refused_at_once);

 private:
  void note_device(Device device);
  Tensor tracer(Buffer::Kind kind, const Layout& layout, Device device);
  Value value_of(const Tensor& tensor);
  /// Which argument the tensor is, if any.
  std::optional<size_t> position_of(const Tensor& tensor) const;
  /// Tells the boundary which arguments and captured tensors were written, or reached by a backward pass.
  void note_outer_tensors();
  /// Registers with the boundary a tensor that outlives the call, and whose last version is `version`.
  void note_outer_write(OuterWrite write, const Tensor& version);

  uint64_t id_ = tick();
  const ExportTarget* target_;
  NoGrad restores_history_mode_;
  Recording recording_;
  std::function<std::string()> locate_;
  std::unordered_map<const Storage*, int> real_buffers_;
  std::vector<std::weak_ptr<Storage>> tracers_;
  std::unordered_map<std::shared_ptr<TensorImpl>, Tensor> versions_;
  std::unordered_set<const bool*> seen_switches_;
  /// The tracers of the arguments, which are the graph's first buffers.
  std::vector<Tensor> arguments_;
  /// A handle to each captured tensor that may get a history.
  std::unordered_map<const Storage*, Tensor> captured_bases_;
  /// The memory that backward passes came to, and the captured memory that they were for.
  std::unordered_set<const Storage*> reached_;
  std::unordered_set<const Storage*> differentiated_;
  /// The most nodes that note_outer_write() may still visit.
  int64_t visits_left_ = 1'000'000;
};

/// Throws the error for a tracer that is used outside its recording.
[[noreturn]] void refuse_escaped_tracer(const Storage& tracer);

}  // namespace tachy::detail
