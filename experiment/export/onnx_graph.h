#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <typeinfo>
#include <variant>
#include <vector>

#include <tachy/core/tensor.h>

namespace tachy::experiment::detail {

/// An ONNX model of opset 13, built node by node. Element types have NumPy's names. A name that an input
/// has taken gets an underscore at its end, so declare the inputs first.
class OnnxGraph {
 public:
  /// The name of a tensor in the graph.
  using Value = std::string;
  /// A fixed dimension, or the name of a dynamic one.
  using Size = std::variant<int64_t, std::string>;
  using Attributes = std::map<std::string, std::variant<int64_t, float, std::vector<int64_t>>>;
  using Metadata = std::map<std::string, std::string>;

  /// weight() looks its tensors up in `weights`.
  OnnxGraph(std::string name, NamedTensors weights) : name_(std::move(name)), weights_(std::move(weights)) {}

  Value input(const std::string& name, const std::vector<Size>& shape, const std::string& type = "float32");
  void output(const std::string& name, const Value& value, const std::vector<Size>& shape,
              const std::string& type = "float32");

  /// Adds an initializer, unless one of that name exists. An int64 tensor keeps its type, and any other is
  /// stored as `reals`: float32 or float64.
  Value constant(const std::string& name, const Tensor& tensor, DType reals = DType::float32);
  Value number(float value);
  Value integers(const std::vector<int64_t>& values);
  Value weight(const std::string& name) { return constant(name, weights_.at(name)); }
  bool has_weight(const std::string& name) const { return weights_.contains(name); }

  Value node(const std::string& op, const std::vector<Value>& inputs, const Attributes& attributes = {});
  Value cast(const Value& x, const std::string& type);
  /// Applies the nn::Linear whose parameters have the prefix `name`.
  Value linear(const std::string& name, const Value& x);

  /// Adds to metadata_props, except tachy's file-format keys. An existing key keeps its value.
  void describe(const Metadata& metadata);
  /// Adds `values` to metadata_props as a JSON array.
  void describe_list(const std::string& key, const std::vector<std::string>& values);

  /// Replaces `path` atomically, and refuses to overwrite a model file or a run's file. `source` is the model
  /// file that the graph was made from, if any.
  void save(const std::filesystem::path& path, const std::filesystem::path& source = {}) const;

 private:
  std::string distinct_from_inputs(std::string name) const;

  std::string name_;
  NamedTensors weights_;
  Metadata metadata_;
  std::set<std::string> inputs_;
  std::set<std::string> constants_;
  int nodes_ = 0;
  /// The GraphProto's fields so far, which the wire format allows in any order.
  std::string fields_;
};

/// Throws for a user-defined `what`, such as "network", of this `type`. `known` lists the exportable ones.
[[noreturn]] void refuse_to_export(std::string_view what, const std::type_info& type, std::string_view known);

}  // namespace tachy::experiment::detail
