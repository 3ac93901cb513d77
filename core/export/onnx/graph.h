#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include <tachy/core/export/recording.h>

namespace tachy::detail {

/// A tensor in an OnnxGraph.
enum class OnnxValue : int {};

/// An ONNX model, built node by node. Element types have NumPy's names. Equal nodes are merged, and what no
/// output depends on is left out of the file.
class OnnxGraph : public ExportedFile {
 public:
  /// A fixed dimension, or the name of a dynamic one.
  using Size = std::variant<int64_t, std::string>;
  using Ints = std::vector<int64_t>;
  using Attributes = std::map<std::string, std::variant<int64_t, float, Ints, std::string>>;

  /// An input or an output whose name is taken gets an underscore at its end.
  OnnxValue input(const std::string& name, const std::vector<Size>& shape, std::string_view type = "float32");
  void output(const std::string& name, OnnxValue value, const std::vector<Size>& shape,
              std::string_view type = "float32");

  /// An initializer. The tensor is not copied.
  OnnxValue constant(const Tensor& tensor);
  OnnxValue scalar(const Operand& value, DType dtype);
  OnnxValue integers(const Ints& values) { return constant(Tensor::from(values)); }

  /// The first output of an op, as opsets 13 to 17 define it.
  OnnxValue node(const std::string& op, const std::vector<OnnxValue>& inputs,
                 const Attributes& attributes = {});
  /// The second output of the node whose first is given.
  OnnxValue second_output(OnnxValue first);
  OnnxValue cast(OnnxValue x, std::string_view type);

  void write(const Sink& sink) const override;

  /// The file's metadata_props.
  std::map<std::string, std::string> metadata;

 private:
  /// A node, an initializer if it has a tensor, and otherwise an input or a node's second output.
  struct Entry {
    std::string op = {};
    std::vector<OnnxValue> inputs = {};
    Attributes attributes = {};
    Tensor tensor = {};
    int second_output = -1;
  };

  OnnxValue add(Entry entry);
  void declare(uint32_t field, std::string name, OnnxValue value, const std::vector<Size>& shape,
               std::string_view type);
  std::vector<std::string> names_of_live_values() const;

  std::vector<Entry> entries_;
  std::map<std::tuple<std::string, std::vector<OnnxValue>, Attributes>, OnnxValue> nodes_;
  /// Small constants, by their type, shape and contents.
  std::map<std::string, OnnxValue> literals_;
  /// The inputs and the outputs, by name and as fields of the GraphProto.
  std::map<std::string, OnnxValue> declared_;
  std::string declarations_;
};

}  // namespace tachy::detail
