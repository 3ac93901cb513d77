#include <tachy/cli/commands.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/ranks.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/sweep/sweep_file.h>
#include <tachy/rl/onnx.h>
#include <tachy/vision/onnx.h>

namespace tachy::cli {

int export_model(const std::filesystem::path& run, std::filesystem::path out) {
  if (this_rank() > 0) return 0;
  std::error_code error;
  if (std::filesystem::exists(run / experiment::detail::kSweepFile, error))
    detail::refuse("{} is a sweep; name the folder of one of its runs", run.string());
  const std::filesystem::path model = experiment::detail::model_path(run);
  if (out.empty()) out = std::filesystem::path(model).replace_extension(".onnx");
  const bool is_policy = experiment::detail::read_weights(model).metadata.contains("policy");
  is_policy ? rl::export_onnx(model, out) : vision::export_onnx(model, out);
  if (std::filesystem::is_other(out, error)) return 0;  // it may be standard output
  return print(fmt::format("wrote the {} to {}\n", is_policy ? "policy" : "classifier", out.string()));
}

}  // namespace tachy::cli
