#include <xxhash.h>

#include <memory>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/pieces.h>

namespace tachy::experiment::detail {

using tachy::detail::refuse;

namespace {

constexpr const char* kKindKey = "tachy";

TensorFile marked_as(const char* kind, TensorFile file, std::optional<int64_t> step) {
  if (const std::string name = first_not_finite(file.tensors); !name.empty()) {
    tachy::detail::fail("{}'{}' holds NaN or infinity, so it is not saved; try a lower learning rate",
                        step ? fmt::format("step {}: ", *step) : "", name);
  }
  file.metadata[kKindKey] = kind;
  file.metadata[kVersionKey] = std::to_string(kFormatVersion);
  file.metadata[kChecksumKey] = checksum_of(file);
  return file;
}

TensorFile verified_as(std::string_view kind, const std::filesystem::path& path, TensorFile file) {
  const std::string& found = file.metadata[kKindKey];
  if (found != kind) {
    refuse("{} is not a tachy {}: {}", path.string(), kind,
           found.empty() ? "another program wrote it" : "it is a " + found);
  }
  check_version(file.metadata[kVersionKey], path.string());
  if (file.metadata[kVersionKey] == std::to_string(kFormatVersion)) {
    verify_checksum(file, path, checksum_of(file));
  } else {
    migrate(file, path);
  }
  return file;
}

}  // namespace

bool is_mark(const std::string& key) { return key == kKindKey || key == kVersionKey || key == kChecksumKey; }

bool is_checkpoint(const TensorFile& file) {
  return file.metadata.contains(kKindKey) && file.metadata.at(kKindKey) == "checkpoint";
}

void read_bytes(const Tensor& tensor, const std::function<void(std::string_view)>& use) {
  const Tensor dense = (tensor.is_contiguous() ? tensor : clone(tensor)).to(Device());
  const size_t width = size_of(dense.dtype());
  const auto* data = static_cast<const char*>(tachy::detail::address_of(dense));
  tachy::detail::for_each_chunk(dense, [&](int64_t begin, int64_t end) {
    use({data + begin * width, (end - begin) * width});
  });
}

std::string checksum_of(const TensorFile& file) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  if (XXH3_64bits_reset(hash.get()) != XXH_OK) throw std::bad_alloc();
  const auto add = [&](std::string_view bytes) {
    XXH3_64bits_update(hash.get(), bytes.data(), bytes.size());
  };
  for (const auto& [key, value] : file.metadata) {
    if (key != kChecksumKey) add(fmt::format("{}={}\n", key, value));
  }
  for (const auto& [name, tensor] : file.tensors) {
    add(fmt::format("{} {} {}\n", name, to_string(tensor.dtype()), to_string(tensor.shape())));
    read_bytes(tensor, add);
  }
  return fmt::format("{:016x}", XXH3_64bits_digest(hash.get()));
}

void verify_checksum(const TensorFile& file, const std::filesystem::path& path, const std::string& checksum) {
  const auto stored = file.metadata.find(kChecksumKey);
  const bool is_model = metadata_of(file, kKindKey) == "model";
  if (stored == file.metadata.end() ? is_model : stored->second == checksum) return;
  refuse("cannot load {}: it is damaged (its checksum is wrong){}", path.string(),
         is_model ? "; if you changed it on purpose, remove 'checksum' from its metadata" : "");
}

void check_version(const std::string& version, const std::string& source) {
  for (int known = 1; known <= kFormatVersion; ++known) {
    if (version == std::to_string(known)) return;
  }
  refuse("{} has format version '{}', and this tachy reads up to {}; use a newer tachy", source, version,
         kFormatVersion);
}

void write_model(const std::filesystem::path& path, TensorFile file, std::optional<int64_t> step) {
  save_safetensors(path, marked_as("model", std::move(file), step));
}

TensorFile read_model(const std::filesystem::path& path) {
  return verified_as("model", path, load_safetensors(path));
}

TensorFile read_weights(const std::filesystem::path& path) {
  TensorFile file = load_safetensors(path);
  if (!file.metadata.contains(kKindKey)) return file;
  return verified_as("model", path, std::move(file));
}

void warn_if_unfinished(std::map<std::string, std::string> metadata) {
  if (!metadata.contains("budget") || metadata["step"] == metadata["budget"]) return;
  tachy::detail::warn_once(fmt::format("the run is unfinished: this is its model at step {} of {}",
                                       metadata["step"], metadata["budget"]));
}

void write_checkpoint(const std::filesystem::path& path, TensorFile file, int64_t step) {
  save_safetensors(path, marked_as("checkpoint", std::move(file), step));
}

TensorFile read_checkpoint(const std::filesystem::path& path) {
  for (TensorFile file = read_checkpoint_alone(path);;) {
    try {
      join_pieces(file, path);
      return file;
    } catch (const InputError&) {
      // A run that is still going may have replaced the checkpoint, and removed a piece of the old one.
      const std::string checksum = file.metadata[kChecksumKey];
      file = read_checkpoint_alone(path);
      if (file.metadata[kChecksumKey] == checksum) throw;
    }
  }
}

TensorFile read_checkpoint_alone(const std::filesystem::path& path) {
  return verified_as("checkpoint", path, tachy::detail::map_safetensors(path));
}

TensorFile piece_of(NamedTensors rows, int64_t step) { return marked_as("piece", {std::move(rows)}, step); }

TensorFile read_piece(const std::filesystem::path& path) {
  return verified_as("piece", path, tachy::detail::map_safetensors(path));
}

const std::string& metadata_of(const TensorFile& file, const std::string& key) {
  const auto found = file.metadata.find(key);
  if (found == file.metadata.end()) refuse("its metadata has no '{}'", key);
  return found->second;
}

std::string first_not_finite(const NamedTensors& tensors) {
  const NoGrad no_history;
  for (const auto& [name, tensor] : tensors) {
    // max and min propagate NaN, and unlike isfinite() of the whole tensor need no copy of a replay buffer.
    if (!is_floating(tensor.dtype()) || tensor.numel() == 0) continue;
    if (!(isfinite(max(tensor)) && isfinite(min(tensor))).item<bool>()) return name;
  }
  return {};
}

}  // namespace tachy::experiment::detail
