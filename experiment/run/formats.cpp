#include <bit>
#include <cstdio>
#include <cstring>

#include <tachy/core/autodiff.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/mapped_file.h>
#include <tachy/core/detail/tensor_impl.h>
#include <tachy/core/ops.h>
#include <tachy/core/ranks.h>
#include <tachy/experiment/run/formats.h>

namespace tachy::experiment::detail {

using tachy::detail::refuse;

namespace {

constexpr const char* kKindKey = "tachy";
constexpr const char* kChecksumKey = "checksum";

/// Against accidents only. Each step is one-to-one, so no change within one word goes unseen.
class Checksum {
 public:
  void add(std::string_view bytes) {
    mix(bytes.size());
    add_words(bytes);
  }

  void add(const Tensor& dense) {
    const size_t width = size_of(dense.dtype());
    const auto* data = static_cast<const char*>(tachy::detail::address_of(dense));
    mix(dense.numel() * width);
    tachy::detail::for_each_chunk(dense, [&](int64_t begin, int64_t end) {
      add_words({data + begin * width, (end - begin) * width});
    });
  }

  std::string text() const { return fmt::format("{:016x}", value_); }

 private:
  void add_words(std::string_view bytes) {
    for (size_t i = 0; i < bytes.size(); i += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, bytes.data() + i, std::min(sizeof word, bytes.size() - i));
      mix(word);
    }
  }

  void mix(uint64_t word) { value_ = std::rotl((value_ ^ word) * 0x9E3779B97F4A7C15, 29); }

  uint64_t value_ = 1;
};

}  // namespace

bool is_mark(const std::string& key) { return key == kKindKey || key == kVersionKey || key == kChecksumKey; }

bool is_checkpoint(const TensorFile& file) {
  return file.metadata.contains(kKindKey) && file.metadata.at(kKindKey) == "checkpoint";
}

bool is_format_1(const TensorFile& file) {
  return file.metadata.contains(kVersionKey) && file.metadata.at(kVersionKey) == "1";
}

std::string checksum_of(const TensorFile& file) {
  Checksum checksum;
  for (const auto& [key, value] : file.metadata) {
    if (key != kChecksumKey) checksum.add(fmt::format("{}={}", key, value));
  }
  for (const auto& [name, tensor] : file.tensors) {
    checksum.add(name);
    if (!is_format_1(file))
      checksum.add(fmt::format("{} {}", to_string(tensor.dtype()), to_string(tensor.shape())));
    checksum.add((tensor.is_contiguous() ? tensor : clone(tensor)).to(Device()));
  }
  return checksum.text();
}

namespace {

void write_marked(const std::filesystem::path& path, TensorFile file, const char* kind) {
  file.metadata[kKindKey] = kind;
  file.metadata[kVersionKey] = std::to_string(kFormatVersion);
  const std::string checksum = checksum_of(file);
  file.metadata[kChecksumKey] = checksum;
  save_safetensors(path, file);
}

TensorFile if_marked(TensorFile file, const std::filesystem::path& path, std::string_view kind) {
  const std::string& found = file.metadata[kKindKey];
  if (found != kind) {
    refuse("{} is not a tachy {}: {}", path.string(), kind,
           found.empty() ? "another program wrote it" : "it is a " + found);
  }
  check_version(file.metadata[kVersionKey], path.string());
  const auto stored = file.metadata.find(kChecksumKey);
  if (stored == file.metadata.end() ? kind == "checkpoint" : stored->second != checksum_of(file)) {
    refuse("cannot load {}: it is damaged (its checksum is wrong){}", path.string(),
           kind == "model" ? "; if you changed it on purpose, remove 'checksum' from its metadata" : "");
  }
  return file;
}

}  // namespace

void check_version(const std::string& version, const std::string& source) {
  for (int known = 1; known <= kFormatVersion; ++known) {
    if (version == std::to_string(known)) return;
  }
  refuse("{} has format version '{}', and this tachy reads up to {}; use a newer tachy", source, version,
         kFormatVersion);
}

void write_model(const std::filesystem::path& path, TensorFile file) {
  write_marked(path, std::move(file), "model");
}

TensorFile read_model(const std::filesystem::path& path) {
  return if_marked(load_safetensors(path), path, "model");
}

TensorFile read_weights(const std::filesystem::path& path) {
  TensorFile file = load_safetensors(path);
  if (!file.metadata.contains(kKindKey)) return file;
  return if_marked(std::move(file), path, "model");
}

void warn_if_unfinished(std::map<std::string, std::string> metadata) {
  if (metadata["step"] == metadata["budget"] || this_rank() > 0) return;
  std::fputs(fmt::format("warning: the run is unfinished: this is its model at step {} of {}\n",
                         metadata["step"], metadata["budget"])
                 .c_str(),
             stderr);
}

void write_checkpoint(const std::filesystem::path& path, TensorFile file) {
  write_marked(path, std::move(file), "checkpoint");
}

TensorFile read_checkpoint(const std::filesystem::path& path) {
  return if_marked(tachy::detail::map_safetensors(path), path, "checkpoint");
}

const std::string& metadata_of(const TensorFile& file, const std::string& key) {
  const auto found = file.metadata.find(key);
  if (found == file.metadata.end()) refuse("its metadata has no '{}'", key);
  return found->second;
}

std::string first_not_finite(const NamedTensors& tensors) {
  const NoGrad no_history;
  for (const auto& [name, tensor] : tensors) {
    // The extremes pass on any NaN, and need no memory the size of a replay buffer.
    if (!is_floating(tensor.dtype()) || tensor.numel() == 0) continue;
    if (!(isfinite(max(tensor)) && isfinite(min(tensor))).item<bool>()) return name;
  }
  return {};
}

}  // namespace tachy::experiment::detail
