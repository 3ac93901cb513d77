// How run folders of format 1 differ from those of format 2.

#include <nlohmann/json.hpp>

#include <fstream>

#include <tachy/experiment/migration/migration.h>
#include <tachy/experiment/run/csv.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;

std::optional<std::string> read_format_1_error(const fs::path& folder) {
  // Only sweeps wrote the file. In any other folder, and in a run of format 2, it is the user's own.
  if (std::error_code error; !is_seed_folder(folder) || !fs::is_regular_file(folder / kErrorFile, error))
    return std::nullopt;
  const auto summary = nlohmann::json::parse(std::ifstream(folder / kSummaryFile), nullptr, false);
  if (summary.contains(kVersionKey) && summary[kVersionKey] != 1) return std::nullopt;
  std::string message;
  std::getline(std::ifstream(folder / kErrorFile), message, '\0');
  return message;
}

void rename_format_1_split(Settings& config) {
  const std::string split = config.contains("eval_split") ? config["eval_split"].text() : "";
  if (!config.contains("data") || !split.starts_with("test")) return;
  bool has_val = false;
  std::error_code error;
  for (fs::directory_iterator entry(config["data"].text(), error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = folded_name(entry->path().filename());
    if (name == "test" || name == "testing") return;
    has_val |= name == "val" || name == "valid" || name == "validation";
  }
  if (has_val) config["eval_split"] = "val" + split.substr(4);
}

}  // namespace tachy::experiment::detail
