// The messages of onnx.proto, in protobuf's wire format.

#include <protozero/pbf_writer.hpp>

#include <bit>
#include <limits>

#include <tachy/core/detail/fail.h>
#include <tachy/core/export/onnx/graph.h>
#include <tachy/core/ops.h>

namespace tachy::detail {
namespace {

using protozero::pbf_writer;

static_assert(std::endian::native == std::endian::little, "raw_data is little-endian");

/// Protobuf's limit on a message.
constexpr size_t kMaxFileBytes = std::numeric_limits<int32_t>::max();

// The protobuf field numbers of each message.
// clang-format off
namespace model_proto { constexpr uint32_t kIr = 1, kProducer = 2, kVersion = 3, kGraph = 7, kOpsets = 8, kProps = 14; }
namespace opset_proto { constexpr uint32_t kVersion = 2; }
namespace entry_proto { constexpr uint32_t kKey = 1, kValue = 2; }
namespace graph_proto { constexpr uint32_t kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12; }
namespace node_proto { constexpr uint32_t kInput = 1, kOutput = 2, kName = 3, kOp = 4, kAttribute = 5; }
namespace attribute_proto { constexpr uint32_t kName = 1, kFloat = 2, kInt = 3, kString = 4, kInts = 8, kType = 20; }
namespace tensor_proto { constexpr uint32_t kDims = 1, kType = 2, kName = 8, kRawData = 9; }
namespace info_proto { constexpr uint32_t kName = 1, kType = 2, kTensor = 1, kElement = 1, kShape = 2, kDim = 1; }
namespace dim_proto { constexpr uint32_t kValue = 1, kName = 2; }
// clang-format on

// The values of AttributeType.
constexpr int32_t kIsFloat = 1, kIsInt = 2, kIsString = 3, kIsInts = 7;

/// ONNX's DataType code for a NumPy type name.
int32_t code_of(std::string_view type) {
  static const std::map<std::string_view, int32_t> kCodes{
      {"float32", 1}, {"uint8", 2},   {"int8", 3},     {"uint16", 4},   {"int16", 5},
      {"int32", 6},   {"int64", 7},   {"bool", 9},     {"float16", 10}, {"float64", 11},
      {"uint32", 12}, {"uint64", 13}, {"bfloat16", 16}};
  if (!kCodes.contains(type)) refuse("export_onnx: ONNX has no type {}", type);
  return kCodes.at(type);
}

/// The oldest opset from 13 on that has the node. More runtimes read an older one.
int64_t opset_for(const std::string& op, const OnnxGraph::Attributes& attributes) {
  if (op == "LayerNormalization") return 17;
  return attributes.contains("reduction") ? 16 : attributes.contains("allowzero") ? 14 : 13;
}

void add_attribute(pbf_writer& node, const OnnxGraph::Attributes::value_type& attribute) {
  using namespace attribute_proto;
  const auto& [name, value] = attribute;
  pbf_writer message(node, node_proto::kAttribute);
  message.add_string(kName, name);
  if (const auto* real = std::get_if<float>(&value)) {
    message.add_int32(kType, kIsFloat);
    message.add_float(kFloat, *real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    message.add_int32(kType, kIsString);
    message.add_string(kString, *text);
  } else if (const auto* list = std::get_if<OnnxGraph::Ints>(&value)) {
    message.add_int32(kType, kIsInts);
    for (const int64_t element : *list) message.add_int64(kInts, element);
  } else {
    message.add_int32(kType, kIsInt);
    message.add_int64(kInt, std::get<int64_t>(value));
  }
}

/// The tag and the length of a field whose contents follow. pbf_writer would need them all in memory.
std::string field_header(uint32_t field, size_t length) {
  std::string header;
  const auto delimited = static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited);
  protozero::add_varint_to_buffer(&header, field << 3 | delimited);
  protozero::add_varint_to_buffer(&header, length);
  return header;
}

size_t byte_count(const Tensor& tensor) { return tensor.numel() * size_of(tensor.dtype()); }

/// An initializer's field, up to its raw data.
std::string initializer_header(const std::string& name, const Tensor& tensor) {
  std::string fields;
  pbf_writer message(fields);
  for (const int64_t size : tensor.shape()) message.add_int64(tensor_proto::kDims, size);
  message.add_int32(tensor_proto::kType, code_of(to_string(tensor.dtype())));
  message.add_string(tensor_proto::kName, name);
  fields += field_header(tensor_proto::kRawData, byte_count(tensor));
  return field_header(graph_proto::kInitializer, fields.size() + byte_count(tensor)) + fields;
}

int index_of(OnnxValue value) { return static_cast<int>(value); }

}  // namespace

OnnxValue OnnxGraph::add(Entry entry) {
  entries_.push_back(std::move(entry));
  return static_cast<OnnxValue>(entries_.size() - 1);
}

void OnnxGraph::declare(uint32_t field, std::string name, OnnxValue value, const std::vector<Size>& shape,
                        std::string_view type) {
  while (!declared_.try_emplace(name, value).second) name += '_';
  std::string sizes;
  pbf_writer axes(sizes);
  for (const Size& size : shape) {
    pbf_writer axis(axes, info_proto::kDim);
    if (const auto* fixed = std::get_if<int64_t>(&size)) axis.add_int64(dim_proto::kValue, *fixed);
    if (const auto* named = std::get_if<std::string>(&size)) axis.add_string(dim_proto::kName, *named);
  }
  const int32_t element = code_of(type);
  pbf_writer parent(declarations_);
  pbf_writer message(parent, field);
  message.add_string(info_proto::kName, name);
  pbf_writer type_message(message, info_proto::kType);
  pbf_writer tensor(type_message, info_proto::kTensor);
  tensor.add_int32(info_proto::kElement, element);
  tensor.add_message(info_proto::kShape, sizes);  // present even if empty, which says that it is a scalar
}

OnnxValue OnnxGraph::input(const std::string& name, const std::vector<Size>& shape, std::string_view type) {
  const OnnxValue value = add({});
  declare(graph_proto::kInput, name, value, shape, type);
  return value;
}

void OnnxGraph::output(const std::string& name, OnnxValue value, const std::vector<Size>& shape,
                       std::string_view type) {
  declare(graph_proto::kOutput, name, add({"Identity", {value}}), shape, type);
}

OnnxValue OnnxGraph::constant(const Tensor& tensor) {
  if (tensor.numel() > Shape::kMaxRank) return add({.tensor = tensor});
  const auto [entry, is_new] =
      literals_.try_emplace(fmt::format("{}{}", to_string(tensor.dtype()), to_string(tensor.shape()))
                                .append(HostBytes(tensor).view()));
  if (is_new) entry->second = add({.tensor = tensor});
  return entry->second;
}

OnnxValue OnnxGraph::scalar(const Operand& value, DType dtype) { return constant(full({}, value, dtype)); }

OnnxValue OnnxGraph::node(const std::string& op, const std::vector<OnnxValue>& inputs,
                          const Attributes& attributes) {
  const auto [entry, is_new] = nodes_.try_emplace({op, inputs, attributes});
  if (is_new) entry->second = add({op, inputs, attributes});
  return entry->second;
}

OnnxValue OnnxGraph::second_output(OnnxValue first) {
  if (entries_[index_of(first)].second_output < 0) {
    const OnnxValue second = add({.inputs = {first}});
    entries_[index_of(first)].second_output = index_of(second);
  }
  return static_cast<OnnxValue>(entries_[index_of(first)].second_output);
}

OnnxValue OnnxGraph::cast(OnnxValue x, std::string_view type) {
  return node("Cast", {x}, {{"to", int64_t{code_of(type)}}});
}

/// A value that no output depends on has an empty name.
std::vector<std::string> OnnxGraph::names_of_live_values() const {
  std::vector<std::string> names(entries_.size());
  for (const auto& [name, value] : declared_) names[index_of(value)] = name;
  const auto keep = [&](int i) {
    if (!names[i].empty()) return;
    const Entry& entry = entries_[i];
    names[i] = fmt::format("{}_{}",
                           entry.tensor.defined() ? "constant"
                           : entry.op.empty()     ? "indices"
                                                  : entry.op,
                           i);
    while (declared_.contains(names[i])) names[i] += '_';
  };
  for (size_t i = entries_.size(); i-- > 0;) {
    if (names[i].empty()) continue;
    for (const OnnxValue input : entries_[i].inputs) keep(index_of(input));
    if (entries_[i].second_output >= 0) keep(entries_[i].second_output);
  }
  return names;
}

void OnnxGraph::write(const Sink& sink) const {
  const std::vector<std::string> names = names_of_live_values();
  std::string fields = declarations_;
  pbf_writer graph(fields);
  graph.add_string(graph_proto::kName, "tachy");
  std::vector<std::pair<std::string, Tensor>> initializers;
  size_t initializer_bytes = 0;
  int64_t opset = 0;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (names[i].empty()) continue;
    if (entry.tensor.defined()) {
      initializers.emplace_back(initializer_header(names[i], entry.tensor), entry.tensor);
      initializer_bytes += initializers.back().first.size() + byte_count(entry.tensor);
    }
    if (entry.op.empty()) continue;
    opset = std::max(opset, opset_for(entry.op, entry.attributes));
    pbf_writer message(graph, graph_proto::kNode);
    for (const OnnxValue input : entry.inputs) message.add_string(node_proto::kInput, names[index_of(input)]);
    message.add_string(node_proto::kOutput, names[i]);
    if (entry.second_output >= 0) message.add_string(node_proto::kOutput, names[entry.second_output]);
    message.add_string(node_proto::kName, names[i]);
    message.add_string(node_proto::kOp, entry.op);
    for (const auto& attribute : entry.attributes) add_attribute(message, attribute);
  }

  std::string head;
  pbf_writer model(head);
  model.add_int64(model_proto::kIr, opset < 15 ? 7 : 8);
  model.add_string(model_proto::kProducer, "tachy");
  model.add_string(model_proto::kVersion, TACHY_VERSION);
  pbf_writer(model, model_proto::kOpsets).add_int64(opset_proto::kVersion, opset);
  for (const auto& [key, value] : metadata) {
    pbf_writer pair(model, model_proto::kProps);
    pair.add_string(entry_proto::kKey, key);
    pair.add_string(entry_proto::kValue, value);
  }
  head += field_header(model_proto::kGraph, fields.size() + initializer_bytes);
  if (head.size() + fields.size() + initializer_bytes > kMaxFileBytes) {
    refuse(
        "export_onnx: the weights take {:.2f} GiB, and an ONNX file holds less than 2 GiB; pass the largest "
        "as inputs, or export the model in parts",
        static_cast<double>(initializer_bytes) / 0x1p30);
  }
  sink(head);
  sink(fields);
  for (const auto& [header, tensor] : initializers) {
    sink(header);
    sink(HostBytes(tensor).view());
  }
}

}  // namespace tachy::detail
