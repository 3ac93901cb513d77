#include <tachy/experiment/detail/replaced.h>
#include <tachy/experiment/detail/run_folder.h>
#include <tachy/experiment/detail/sweep_file.h>

namespace tachy::experiment::detail {

namespace fs = std::filesystem;

namespace {

void move(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  std::error_code error;
  fs::rename(from, to, error);
  if (!error) return;
  // A run's folder may be a link to another disk.
  fs::copy_file(from, to, fs::copy_options::overwrite_existing);
  fs::remove(from);
}

}  // namespace

void Replaced::take_file(const fs::path& file) {
  move(folder_ / file, folder_ / kReplacedFolder / file);
  files_.push_back(file);
}

void Replaced::take_run(const fs::path& run) {
  if (!fs::is_directory(folder_ / run)) return;
  // The caller holds its own folder's lock already.
  const std::optional<RunFolder> lock =
      run.empty() ? std::nullopt : std::make_optional<RunFolder>(folder_ / run);
  for (const fs::path& file : files_of_run(folder_ / run)) take_file(run / file.filename());
  remove_empty(folder_, run);
}

void Replaced::take_all(const std::vector<std::string>& runs) try {
  if (fs::exists(folder_ / kSweepFile)) {
    for (const SweepPlan::Run& run : read_plan_alone(folder_).runs) take_run(run.folder);
    take_file(kSweepFile);
  }
  for (const std::string& run : runs) take_run(run);
} catch (...) {
  put_back();
  throw;
}

void Replaced::put_back() {
  for (const fs::path& file : files_) move(folder_ / kReplacedFolder / file, folder_ / file);
  discard();
}

void Replaced::discard() {
  files_.clear();
  fs::remove_all(folder_ / kReplacedFolder);
}

}  // namespace tachy::experiment::detail
