#include <zlib.h>

#include <algorithm>
#include <memory>

#include <tachy/core/detail/file.h>
#include <tachy/core/device.h>
#include <tachy/vision/data/formats/files.h>

namespace tachy::vision::formats {

namespace fs = std::filesystem;

std::string read_decompressed(const fs::path& path, size_t enough) {
  tachy::detail::require_readable(path);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse("cannot read {}", path.string());
  std::string bytes;
  for (size_t wanted = 1 << 14; gzeof(file.get()) == 0 && bytes.size() < enough;
       wanted = std::min<size_t>(2 * wanted, 1 << 26)) {
    const size_t size = bytes.size();
    if (wanted >= 1 << 24) require_memory(2.0 * static_cast<double>(size + wanted), path.string());
    bytes.resize(size + wanted);
    const int count = gzread(file.get(), bytes.data() + size, wanted);
    int status = Z_OK;
    gzerror(file.get(), &status);
    if (count < 0 || status != Z_OK)
      refuse("cannot load {}: it is {}", path.string(), status == Z_BUF_ERROR ? "truncated" : "corrupt");
    bytes.resize(size + count);
  }
  return bytes;
}

std::vector<fs::path> visible_entries(const fs::path& folder) {
  constexpr std::string_view kSystemFolders[] = {"__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN",
                                                 "System Volume Information"};
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && std::ranges::count(kSystemFolders, name) == 0)
      entries.push_back(entry->path());
  }
  if (error) refuse("cannot read {}: {}", folder.string(), error.message());
  std::ranges::sort(entries);
  return entries;
}

}  // namespace tachy::vision::formats
