#pragma once

#include <filesystem>
#include <vector>

namespace tachy::experiment::detail {

inline constexpr const char* kReplacedFolder = ".replaced";

/// What --overwrite takes out of a sweep's folder. It is kept until the new sweep is known to run.
class Replaced {
 public:
  explicit Replaced(std::filesystem::path sweep) : sweep_(std::move(sweep)) {}

  /// Paths are within the sweep's folder.
  void take_file(const std::filesystem::path& file);
  void take_run(const std::filesystem::path& run);

  void put_back();
  /// Also whatever a killed sweep has left.
  void discard();

 private:
  std::filesystem::path sweep_;
  std::vector<std::filesystem::path> files_;
};

}  // namespace tachy::experiment::detail
