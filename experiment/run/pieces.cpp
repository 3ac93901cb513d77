#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/nesting.h>
#include <tachy/experiment/append_log.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/pieces.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;
using tachy::detail::refuse;

namespace {

/// A smaller log stays in the checkpoint.
constexpr int64_t kSmallestSplitBytes = 1 << 20;
/// Pieces end at multiples of this many bytes, in whole rows, and the rest stays in the checkpoint. So no
/// piece is tiny, and a checkpoint's own tensors do not depend on when the earlier ones were written.
constexpr int64_t kGrainBytes = 128 << 10;
/// A piece is removed only when all its rows are dropped, so it holds at most this fraction of its log.
constexpr int64_t kLeastPieces = 16;
constexpr size_t kChecksumDigits = 16;

struct Piece {
  int64_t first = 0;
  int64_t end = 0;
  std::string checksum = {};
};

/// The rows of a log from number `first` on. The first piece may begin earlier.
struct StoredLog {
  int64_t first = 0;
  std::vector<Piece> pieces = {};
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Piece, first, end, checksum)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredLog, first, pieces)

using StoredLogs = std::map<std::string, StoredLog>;

StoredLogs parse_pieces(const std::string& list) try {
  tachy::detail::require_shallow(list, "the list of pieces");
  return list.empty() ? StoredLogs() : nlohmann::json::parse(list).get<StoredLogs>();
} catch (const nlohmann::json::exception&) {
  refuse("the list of pieces is damaged");
}

std::string piece_name(const std::string& checksum) { return checksum + ".safetensors"; }

bool is_checksum(const std::string& text) {
  return text.size() == kChecksumDigits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

/// Whether `name` is that of a piece, or of its temporary file.
bool is_piece_name(const std::string& name) {
  const std::string checksum = name.substr(name.starts_with('.') ? 1 : 0, kChecksumDigits);
  const std::string own = piece_name(checksum);
  return is_checksum(checksum) &&
         (name == own || name.starts_with(tachy::detail::ReplacingFile::temporary_prefix(own)));
}

void replace_log(NamedTensors& state, const std::string& name, const AppendLog& log) {
  for (const auto& [part, tensor] : AppendLog(state, name).named(name)) state.erase(part);
  state.merge(log.named(name));
}

/// Makes the renames in a folder reach the disk before what follows, where the file system can.
void sync_folder(const fs::path& folder) {
  if (const tachy::detail::Descriptor handle(folder, O_RDONLY | O_DIRECTORY); handle)
    ::fsync(handle.number());
}

AppendLog read_rows(const fs::path& folder, const std::string& name, const Piece& piece) {
  if (!is_checksum(piece.checksum)) refuse("the list of pieces is damaged");
  const fs::path path = folder / piece_name(piece.checksum);
  if (std::error_code error; !fs::exists(path, error) && !error) {
    refuse("its piece {} is missing; keep a run's checkpoint together with the folder {} of the same step",
           path.string(), kPiecesFolder);
  }
  TensorFile file = read_piece(path);
  if (file.metadata[kChecksumKey] != piece.checksum) refuse("{} holds another piece", path.string());
  return {file.tensors, name};
}

}  // namespace

PieceWriter::PieceWriter(const fs::path& folder, int64_t step)
    : folder_(folder / kPiecesFolder), step_(step) {}

PieceWriter::~PieceWriter() {
  std::error_code ignored;
  for (const fs::path& piece : created_) fs::remove(piece, ignored);
  ::rmdir(folder_.c_str());  // only if it is empty
}

std::string PieceWriter::write(const NamedTensors& rows) {
  const TensorFile piece = piece_of(rows, step_);
  const std::string& checksum = piece.metadata.at(kChecksumKey);
  const fs::path path = folder_ / piece_name(checksum);
  if (!fs::exists(path)) created_.push_back(path);
  save_safetensors(path, piece);
  return checksum;
}

std::string PieceWriter::take_rows(NamedTensors& state, const std::string& earlier) {
  StoredLogs before = parse_pieces(earlier);
  StoredLogs now;
  for (const std::string& name : AppendLog::names_in(state)) {
    const AppendLog log(state, name);
    const int64_t count = log.end() - log.first();
    const auto bytes = static_cast<int64_t>(log.shape().numel() * size_of(log.dtype()));
    if (bytes < kSmallestSplitBytes) continue;
    const int64_t grain = std::max<int64_t>(kGrainBytes / (bytes / count), 1);
    const int64_t most = std::max<int64_t>(count / kLeastPieces / grain, 1) * grain;
    const int64_t end = log.end() / grain * grain;
    std::vector<Piece>& pieces = (now[name] = {log.first()}).pieces;
    auto kept = before[name].pieces.begin();
    const auto none = before[name].pieces.end();
    for (int64_t next = log.first(); next < end; next = pieces.back().end) {
      while (kept != none &&
             (kept->end <= next || kept->end > end || !fs::exists(folder_ / piece_name(kept->checksum))))
        ++kept;
      if (kept != none && kept->first <= next) {
        pieces.push_back(*kept);
      } else {
        const int64_t stop = std::min(next / grain * grain + most, kept != none ? kept->first : end);
        pieces.push_back({next, stop, write(AppendLog(next, log.rows(next, stop)).named(name))});
      }
      needed_.insert(piece_name(pieces.back().checksum));
    }
    replace_log(state, name, {end, log.rows(end, log.end())});
  }
  if (!created_.empty()) sync_folder(folder_);
  return now.empty() ? "" : nlohmann::json(now).dump();
}

void PieceWriter::commit() {
  created_.clear();
  std::vector<fs::path> unneeded = pieces_in(folder_.parent_path());
  std::erase_if(unneeded, [&](const fs::path& piece) { return needed_.contains(piece.filename()); });
  if (!unneeded.empty()) sync_folder(folder_.parent_path());
  std::error_code ignored;  // the checkpoint is whole, and the next one tries again
  for (const fs::path& piece : unneeded) fs::remove(piece, ignored);
}

void join_pieces(TensorFile& checkpoint, const fs::path& path) try {
  if (!checkpoint.metadata.contains(kPiecesKey)) return;
  const fs::path file = tachy::detail::expand_home(path);
  const fs::path folder = (fs::is_symlink(file) ? fs::canonical(file) : file).parent_path() / kPiecesFolder;
  for (const auto& [name, stored] : parse_pieces(checkpoint.metadata.at(kPiecesKey))) {
    std::vector<Tensor> parts;
    int64_t next = stored.first;
    const auto add_rest_of = [&](const AppendLog& log) {
      std::ranges::copy(log.rows(next, log.end()), std::back_inserter(parts));
      next = log.end();
    };
    for (const Piece& piece : stored.pieces) add_rest_of(read_rows(folder, name, piece));
    add_rest_of({checkpoint.tensors, name});
    replace_log(checkpoint.tensors, name, {stored.first, parts});
  }
} catch (const InputError& error) {
  refuse("cannot continue from {}: {}", path.string(), error.what());
}

std::vector<fs::path> pieces_in(const fs::path& folder) {
  if (std::error_code error; !fs::is_directory(folder / kPiecesFolder, error)) return {};
  std::vector<fs::path> pieces;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / kPiecesFolder)) {
    if (is_piece_name(entry.path().filename())) pieces.push_back(entry);
  }
  return pieces;
}

}  // namespace tachy::experiment::detail
