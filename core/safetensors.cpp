// The format: a 64-bit length, that many bytes of JSON that place each tensor, then the data, little-endian.

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include <tachy/core/autodiff.h>
#include <tachy/core/compile.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/safetensors.h>

namespace tachy {

using namespace detail;
using nlohmann::json;

static_assert(std::endian::native == std::endian::little);

namespace {

constexpr uint64_t kLongestHeader = 100'000'000;
constexpr uint64_t kSmallestMapped = 1 << 16;
constexpr const char* kMetadataKey = "__metadata__";

template <class From>
void widen_integer(const char* from, void* to) {
  From value{};
  std::memcpy(&value, from, sizeof value);
  *static_cast<int64_t*>(to) = value;  // NOLINT(bugprone-signed-char-misuse): I8 holds numbers
}

void widen_half(const char* from, void* to) {
  uint16_t bits = 0;
  std::memcpy(&bits, from, sizeof bits);
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float value =
      std::ldexp(static_cast<float>(exponent > 0 ? 1024 + fraction : fraction), std::max(exponent, 1) - 25);
  if (exponent == 31) value = fraction == 0 ? INFINITY : NAN;
  *static_cast<float*>(to) = (bits >> 15) != 0 ? -value : value;
}

void widen_bool(const char* from, void* to) { *static_cast<bool*>(to) = *from != 0; }

struct StoredType {
  std::string_view name;
  DType dtype;
  size_t bytes;
  void (*widen)(const char* from, void* to) = nullptr;
};

/// The first entries are in the order of DType, which indexes them. The others are widened on loading.
constexpr StoredType kTypes[] = {
    {"BOOL", DType::boolean, 1, widen_bool},
    {"U8", DType::uint8, 1},
    {"I64", DType::int64, 8},
    {"BF16", DType::bfloat16, 2},
    {"F32", DType::float32, 4},
    {"F64", DType::float64, 8},
    {"F16", DType::float32, 2, widen_half},
    {"I8", DType::int64, 1, widen_integer<int8_t>},
    {"I16", DType::int64, 2, widen_integer<int16_t>},
    {"U16", DType::int64, 2, widen_integer<uint16_t>},
    {"I32", DType::int64, 4, widen_integer<int32_t>},
    {"U32", DType::int64, 4, widen_integer<uint32_t>},
};

struct Entry {
  std::string name;
  const StoredType* type;
  Shape shape;
  uint64_t begin;
  uint64_t end;
};

Entry parse_entry(const std::string& name, const json& fields) {
  const auto type_name = fields.at("dtype").get<std::string>();
  const StoredType* type = std::ranges::find(kTypes, type_name, &StoredType::name);
  if (type == std::end(kTypes)) refuse("'{}' has the type {}, which tachy does not support", name, type_name);
  const Shape shape(fields.at("shape").get<std::vector<int64_t>>());
  check_shape(name, shape);
  const auto [begin, end] = fields.at("data_offsets").get<std::array<uint64_t, 2>>();
  if (end < begin || end - begin != shape.numel() * type->bytes)
    refuse("the size of '{}' does not match its shape", name);
  return {name, type, shape, begin, end};
}

void read_at(const Descriptor& file, uint64_t offset, std::span<char> into) {
  while (!into.empty()) {
    const ssize_t count = ::pread(file.number(), into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) refuse("{}", count == 0 ? "it is cut short" : std::generic_category().message(errno));
    offset += count;
    into = into.subspan(count);
  }
}

Tensor read_tensor(const Descriptor& file, uint64_t offset, const Entry& entry) {
  const StoredType& type = *entry.type;
  Tensor tensor = allocate_tensor(entry.shape, type.dtype);
  auto* data = static_cast<char*>(address_of(tensor));
  read_at(file, offset, {data, entry.end - entry.begin});
  // Widen in place from the back, so that no element overwrites one that is yet to be read.
  for (int64_t i = type.widen != nullptr ? tensor.numel() : 0; i-- > 0;) {
    type.widen(data + i * type.bytes, data + i * size_of(type.dtype));
  }
  return tensor;
}

TensorFile parse(const Descriptor& input, bool use_mmap) {
  const auto size = static_cast<uint64_t>(std::max<off_t>(::lseek(input.number(), 0, SEEK_END), 0));
  uint64_t header_size = 0;
  std::array<char, sizeof header_size + 1> start{};
  if (size >= start.size()) read_at(input, 0, start);
  std::memcpy(&header_size, start.data(), sizeof header_size);
  if (header_size > kLongestHeader || start.back() != '{') refuse("it is not a safetensors file");
  if (header_size > size - sizeof header_size) refuse("it is cut short");
  std::string text(header_size, 0);
  read_at(input, sizeof header_size, text);
  require_shallow(text, "its header");

  TensorFile file;
  std::vector<Entry> entries;
  const json header = json::parse(text);
  for (const auto& [name, fields] : header.items()) {
    if (name != kMetadataKey) {
      entries.push_back(parse_entry(name, fields));
    } else if (!fields.is_null()) {
      fields.get_to(file.metadata);
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  uint64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != std::exchange(end, entry.end)) refuse("its tensors overlap or leave a gap");
  }
  const uint64_t data_size = size - sizeof header_size - header_size;
  if (end != data_size)
    refuse("{}", end > data_size ? "it is cut short" : "it has extra bytes after its last tensor");
  const auto mapped = use_mmap ? std::make_optional<MappedFile>(input, size) : std::nullopt;
  for (const Entry& entry : entries) {
    const uint64_t offset = size - data_size + entry.begin;
    if (mapped && entry.end - entry.begin >= kSmallestMapped && entry.type->widen == nullptr &&
        offset % entry.type->bytes == 0) {
      file.tensors[entry.name] = mapped->tensor_at(offset, entry.shape, entry.type->dtype);
    } else {
      file.tensors[entry.name] = read_tensor(input, offset, entry);
    }
  }
  return file;
}

TensorFile open_safetensors(const std::filesystem::path& path, bool use_mmap) {
  forbid_in_compile("a file cannot be read or written");
  require_readable(path);
  try {
    return parse(Descriptor(path, O_RDONLY | O_NONBLOCK), use_mmap);
  } catch (const json::exception&) {
    refuse("cannot load {}: its header is damaged", display_path(path));
  } catch (const InputError& error) {
    refuse("cannot load {}: {}", display_path(path), error.what());
  }
}

}  // namespace

void save_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  forbid_in_compile("a file cannot be read or written");
  // The widest types first, so that each tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> tensors(file.tensors.begin(), file.tensors.end());
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.dtype()); });

  json header = json::object();
  if (!file.metadata.empty()) header[kMetadataKey] = file.metadata;
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    if (name == kMetadataKey) refuse("save_safetensors: the format reserves the name '{}'", name);
    const uint64_t begin = std::exchange(offset, offset + tensor.numel() * size_of(tensor.dtype()));
    header[name] = {{"dtype", kTypes[static_cast<size_t>(tensor.dtype())].name},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {begin, offset}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::exception&) {
    refuse("save_safetensors: names and metadata must be UTF-8");
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t header_size = text.size();

  ReplacingFile output(path);
  output.write({reinterpret_cast<const char*>(&header_size), sizeof header_size});
  output.write(text);
  const NoGrad no_history;
  for (const auto& [name, tensor] : tensors) {
    const Tensor host = (tensor.is_contiguous() ? tensor : clone(tensor)).to(Device());
    output.write({static_cast<const char*>(address_of(host)), host.numel() * size_of(host.dtype())});
  }
  output.commit();
}

TensorFile load_safetensors(const std::filesystem::path& path) {
  return open_safetensors(expand_home(path), false);
}

TensorFile detail::map_safetensors(const std::filesystem::path& path) {
  return open_safetensors(expand_home(path), true);
}

}  // namespace tachy
