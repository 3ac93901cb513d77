#pragma once

#include <filesystem>
#include <vector>

namespace tachy::experiment::detail {

inline constexpr const char* kReplacedFolder = ".replaced";

/// What --overwrite takes out of a folder. It is kept until the new run or sweep is known to work.
class Replaced {
 public:
  explicit Replaced(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Any sweep that the folder holds with its runs, and the runs in these folders within it; "" is itself.
  void take_all(const std::vector<std::string>& runs);
  bool holds_files() const { return !files_.empty(); }

  void put_back();
  /// Also whatever a killed sweep has left.
  void discard();

 private:
  void take_file(const std::filesystem::path& file);
  void take_run(const std::filesystem::path& run);
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> files_;
};

}  // namespace tachy::experiment::detail
