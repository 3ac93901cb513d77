// libFuzzer's entry to the parsers that are ours. TACHY_FUZZ names one; scripts/fuzz builds and runs it.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include <tachy/core/detail/file.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/safetensors.h>
#include <tachy/vision/data/formats/formats.h>

namespace {

using namespace tachy::vision::formats;

void parse_safetensors(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || lseek(file, 0, SEEK_SET) != 0) std::abort();
  tachy::detail::write_fully(file, bytes, "the input");
  tachy::load_safetensors("/proc/self/fd/" + std::to_string(file));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const size_t parser = [] {
    const char* name = std::getenv("TACHY_FUZZ");
    return tachy::detail::index_of_name("parser", name != nullptr ? name : "",
                                        {"safetensors", "idx", "cifar", "pickle"});
  }();
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  for (const bool variant : {false, true}) {
    Samples samples{{3, 32, 32}, variant ? 100 : 10};
    try {
      if (parser == 0 && variant) parse_safetensors(bytes);
      if (parser == 1) parse_idx(bytes, variant ? 3 : 1);
      if (parser == 2) parse_cifar_binary(bytes, samples);
      if (parser == 3) parse_cifar_pickle(bytes, samples);
    } catch (const tachy::InputError&) {
      continue;
    }
    if (samples.pixels.size() != samples.labels.size() * samples.shape.numel()) std::abort();
  }
  return 0;
}
