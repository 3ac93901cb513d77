#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include <tachy/core/safetensors.h>

// A run's checkpoint leaves the rows of each large AppendLog to pieces: files that are written once, and
// named by their checksums. Its metadata lists them.
namespace tachy::experiment::detail {

/// The folder of pieces, beside the checkpoint.
inline constexpr const char* kPiecesFolder = "experience.tachy";
inline constexpr const char* kPiecesKey = "pieces";

/// Writes the pieces for one checkpoint. Without commit(), it removes them again.
class PieceWriter {
 public:
  /// `folder` is the run's, and `step` is for errors.
  PieceWriter(const std::filesystem::path& folder, int64_t step);
  ~PieceWriter();
  PieceWriter(const PieceWriter&) = delete;
  PieceWriter& operator=(const PieceWriter&) = delete;

  /// Moves rows out of `state`, and returns the list of the pieces that hold them; empty if there are none.
  /// It writes only the rows that no piece in the `earlier` list holds.
  std::string take_rows(NamedTensors& state, const std::string& earlier);
  /// Call when the checkpoint is in place. Removes the pieces that it does not need.
  void commit();

 private:
  /// Returns the piece's checksum.
  std::string write(const NamedTensors& rows);

  std::filesystem::path folder_;
  int64_t step_;
  std::set<std::string> needed_;
  std::vector<std::filesystem::path> created_;
};

/// Puts the rows of its pieces back into a checkpoint that was read from `path`. They are mapped. Throws if a
/// piece is missing or damaged.
void join_pieces(TensorFile& checkpoint, const std::filesystem::path& path);

/// The pieces in a run's `folder`, and any that a kill left half written.
std::vector<std::filesystem::path> pieces_in(const std::filesystem::path& folder);

}  // namespace tachy::experiment::detail
