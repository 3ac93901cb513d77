// The messages of onnx.proto, in protobuf's wire format.

#include <cxxabi.h>
#include <nlohmann/json.hpp>
#include <protozero/pbf_writer.hpp>

#include <bit>
#include <cstdlib>
#include <limits>

#include <tachy/core/detail/fail.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/export/onnx_graph.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using protozero::pbf_writer;
using tachy::detail::refuse;

namespace {

static_assert(std::endian::native == std::endian::little, "raw_data is little-endian");

// These versions have all the ops that are needed, and are old enough for most runtimes to read.
constexpr int64_t kIrVersion = 7, kOpset = 13;
/// Protobuf's limit on a message, less room for what is not weights.
constexpr size_t kMaxBytes = std::numeric_limits<int32_t>::max() - (size_t{1} << 24);

// The protobuf field numbers of each message.
// clang-format off
namespace model { constexpr uint32_t kIr = 1, kProducer = 2, kVersion = 3, kGraph = 7, kOpsets = 8, kProps = 14; }
namespace opset { constexpr uint32_t kVersion = 2; }
namespace entry { constexpr uint32_t kKey = 1, kValue = 2; }
namespace graph { constexpr uint32_t kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12; }
namespace step { constexpr uint32_t kInput = 1, kOutput = 2, kName = 3, kOp = 4, kAttribute = 5; }
namespace attribute { constexpr uint32_t kName = 1, kFloat = 2, kInt = 3, kInts = 8, kType = 20; }
namespace array { constexpr uint32_t kDims = 1, kType = 2, kName = 8, kRawData = 9; }
namespace info { constexpr uint32_t kName = 1, kType = 2, kTensor = 1, kElement = 1, kShape = 2, kDim = 1; }
namespace dim { constexpr uint32_t kValue = 1, kName = 2; }
// clang-format on

// The values of AttributeType.
constexpr int32_t kIsFloat = 1, kIsInt = 2, kIsInts = 7;

/// ONNX's DataType code for a NumPy type name.
int32_t code_of(const std::string& type) {
  static const std::map<std::string, int32_t> kCodes{
      {"float32", 1}, {"uint8", 2}, {"int8", 3},     {"uint16", 4},   {"int16", 5},   {"int32", 6},
      {"int64", 7},   {"bool", 9},  {"float16", 10}, {"float64", 11}, {"uint32", 12}, {"uint64", 13}};
  if (!kCodes.contains(type)) refuse("cannot export to ONNX: it has no type {}", type);
  return kCodes.at(type);
}

template <class T>
void add_raw_data(pbf_writer& message, const Tensor& tensor, const std::string& type) {
  const std::vector<T> values = tensor.to_vector<T>();
  message.add_int32(array::kType, code_of(type));
  message.add_bytes(array::kRawData, reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

void add_value_info(std::string& fields, uint32_t field, const std::string& name, const std::string& element,
                    const std::vector<OnnxGraph::Size>& sizes) {
  pbf_writer parent(fields);
  pbf_writer message(parent, field);
  message.add_string(info::kName, name);
  pbf_writer type(message, info::kType);
  pbf_writer tensor(type, info::kTensor);
  tensor.add_int32(info::kElement, code_of(element));
  pbf_writer shape(tensor, info::kShape);
  for (const OnnxGraph::Size& size : sizes) {
    pbf_writer axis(shape, info::kDim);
    if (const auto* fixed = std::get_if<int64_t>(&size)) axis.add_int64(dim::kValue, *fixed);
    if (const auto* named = std::get_if<std::string>(&size)) axis.add_string(dim::kName, *named);
  }
}

void add_node(std::string& fields, const std::string& op, const std::vector<std::string>& inputs,
              const std::string& output, const OnnxGraph::Attributes& attributes) {
  pbf_writer parent(fields);
  pbf_writer message(parent, graph::kNode);
  for (const std::string& input : inputs) message.add_string(step::kInput, input);
  message.add_string(step::kOutput, output);
  message.add_string(step::kName, output);
  message.add_string(step::kOp, op);
  for (const auto& [name, value] : attributes) {
    pbf_writer one(message, step::kAttribute);
    one.add_string(attribute::kName, name);
    if (const auto* real = std::get_if<float>(&value)) {
      one.add_int32(attribute::kType, kIsFloat);
      one.add_float(attribute::kFloat, *real);
    } else if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
      one.add_int32(attribute::kType, kIsInts);
      for (const int64_t element : *list) one.add_int64(attribute::kInts, element);
    } else {
      one.add_int32(attribute::kType, kIsInt);
      one.add_int64(attribute::kInt, std::get<int64_t>(value));
    }
  }
}

}  // namespace

std::string OnnxGraph::distinct_from_inputs(std::string name) const {
  while (inputs_.contains(name)) name += '_';
  return name;
}

OnnxGraph::Value OnnxGraph::input(const std::string& name, const std::vector<Size>& shape,
                                  const std::string& type) {
  Value value = distinct_from_inputs(name);
  add_value_info(fields_, graph::kInput, value, type, shape);
  inputs_.insert(value);
  return value;
}

void OnnxGraph::output(const std::string& name, const Value& value, const std::vector<Size>& shape,
                       const std::string& type) {
  add_node(fields_, "Identity", {value}, distinct_from_inputs(name), {});
  add_value_info(fields_, graph::kOutput, distinct_from_inputs(name), type, shape);
}

OnnxGraph::Value OnnxGraph::constant(const std::string& name, const Tensor& tensor, DType reals) {
  Value value = distinct_from_inputs(name);
  if (!constants_.insert(value).second) return value;
  if (!first_not_finite({{name, tensor}}).empty())
    refuse("cannot export to ONNX: '{}' holds NaN or infinity", name);
  if (fields_.size() + tensor.numel() * sizeof(float) > kMaxBytes)
    refuse(
        "cannot export to ONNX: the weights exceed the 2 GiB that one file holds; use the safetensors file");
  pbf_writer parent(fields_);
  pbf_writer message(parent, graph::kInitializer);
  for (const int64_t size : tensor.shape()) message.add_int64(array::kDims, size);
  message.add_string(array::kName, value);
  if (tensor.dtype() == DType::int64) {
    add_raw_data<int64_t>(message, tensor, "int64");
  } else if (reals == DType::float64) {
    add_raw_data<double>(message, tensor, "float64");
  } else {
    add_raw_data<float>(message, tensor, "float32");
  }
  return value;
}

OnnxGraph::Value OnnxGraph::integers(const std::vector<int64_t>& values) {
  return constant(fmt::format("integers_{}", nodes_++), Tensor::from(values));
}

OnnxGraph::Value OnnxGraph::cast(const Value& x, const std::string& type) {
  return node("Cast", {x}, {{"to", int64_t{code_of(type)}}});
}

OnnxGraph::Value OnnxGraph::number(float value) {
  return constant(fmt::format("number_{}", value), full({}, value));
}

OnnxGraph::Value OnnxGraph::node(const std::string& op, const std::vector<Value>& inputs,
                                 const Attributes& attributes) {
  Value result = distinct_from_inputs(fmt::format("{}_{}", op, nodes_++));
  add_node(fields_, op, inputs, result, attributes);
  return result;
}

OnnxGraph::Value OnnxGraph::linear(const std::string& name, const Value& x) {
  return node("Gemm", {x, weight(name + ".weight"), weight(name + ".bias")}, {{"transB", 1}});
}

void OnnxGraph::describe(const Metadata& metadata) {
  for (const auto& each : metadata) {
    if (!is_mark(each.first)) metadata_.insert(each);
  }
}

void OnnxGraph::describe_list(const std::string& key, const std::vector<std::string>& values) {
  // The name of a folder need not be UTF-8, and a string in protobuf must.
  metadata_.emplace(key,
                    nlohmann::json(values).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void OnnxGraph::save(const fs::path& path, const fs::path& source) const {
  const fs::path file = side_file(
      path, "the ONNX file", source.empty() ? std::vector<fs::path>() : std::vector{source.parent_path()});
  if (std::error_code error; file.extension() == ".safetensors" || fs::equivalent(file, source, error))
    refuse("{} is the name of a model file; give the ONNX file another name", path.string());

  std::string name;
  pbf_writer(name).add_string(graph::kName, name_);
  std::string bytes;
  pbf_writer message(bytes);
  message.add_int64(model::kIr, kIrVersion);
  message.add_string(model::kProducer, "tachy");
  message.add_string(model::kVersion, TACHY_VERSION);
  message.add_bytes_vectored(model::kGraph, name, fields_);
  pbf_writer(message, model::kOpsets).add_int64(opset::kVersion, kOpset);
  for (const auto& [key, value] : metadata_) {
    pbf_writer pair(message, model::kProps);
    pair.add_string(entry::kKey, key);
    pair.add_string(entry::kValue, value);
  }
  write_side_file(file, bytes);
}

void refuse_to_export(std::string_view what, const std::type_info& type, std::string_view known) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  refuse("cannot export to ONNX: {} is a {} of your own, and only {} can be; use its safetensors file",
         name ? name.get() : type.name(), what, known);
}

}  // namespace tachy::experiment::detail
