#include <bit>
#include <cstring>

#include <tachy/core/detail/fail.h>
#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/formats.h>

namespace tachy::experiment::detail {
namespace {

/// It covers the metadata and each tensor's name and bytes, but not its type or shape.
std::string format_1_checksum(const TensorFile& file) {
  uint64_t hash = 1;
  const auto mix = [&](uint64_t word) { hash = std::rotl((hash ^ word) * 0x9E3779B97F4A7C15, 29); };
  const auto mix_bytes = [&](std::string_view bytes) {
    for (size_t i = 0; i < bytes.size(); i += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, bytes.data() + i, std::min(sizeof word, bytes.size() - i));
      mix(word);
    }
  };
  const auto mix_text = [&](std::string_view text) {
    mix(text.size());
    mix_bytes(text);
  };
  for (const auto& [key, value] : file.metadata) {
    if (key != kChecksumKey) mix_text(fmt::format("{}={}", key, value));
  }
  for (const auto& [name, tensor] : file.tensors) {
    mix_text(name);
    mix(tensor.numel() * size_of(tensor.dtype()));
    read_bytes(tensor, mix_bytes);
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace

void migrate(TensorFile& file, const std::filesystem::path& path) {
  verify_checksum(file, path, format_1_checksum(file));
  migrate_agent(file, path);
  migrate_vision(file);
  file.metadata.erase(kChecksumKey);
  file.metadata[kVersionKey] = std::to_string(kFormatVersion);
}

void migrate(Settings& options, int64_t version) {
  if (version != 1) return;
  migrate_agent(options);
  migrate_vision(options);
}

}  // namespace tachy::experiment::detail
