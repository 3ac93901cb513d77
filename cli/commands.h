#pragma once

#include <string>

#include <tachy/rl/train.h>

// The commands, which run once the flags are parsed. Each returns the exit status.
namespace tachy::cli {

enum class Field : uint8_t { rl, vision };

struct Request {
  /// The program's name, for hints. A user's own main() may have algorithms that `tachy` lacks.
  std::string program = "tachy";
  /// The flags that set options of a run or an evaluation.
  experiment::Settings settings = {};
  /// The run's folder or model.
  std::string path = {};
  std::string config = {};
  int64_t stop_after = 0;
  std::optional<std::string> seeds = {};
  int64_t jobs = 0;
  bool quiet = false;
  bool overwrite = false;
  bool json = false;
  rl::Callback callback = {};
};

struct ReportRequest {
  std::vector<std::string> runs;
  std::string page;
  std::string csv;
  std::string metric;
  std::string target = "auto";
};

int train(Field field, const Request& request);
int resume(const Request& request);
int eval(Field field, const Request& request);
int report(const ReportRequest& request);
/// Exports as C or ONNX, by the extension of `out`. If that is empty, ONNX goes beside the model.
int export_model(const Request& request, std::filesystem::path out);
int check(const Request& request);
/// Describes the build and the machine, as lines of text or as one JSON object.
std::string info(bool as_json);
/// Writes to standard output on rank 0, and returns 0. Throws if the write fails.
int print(const std::string& text);

}  // namespace tachy::cli
