#include <algorithm>
#include <cctype>
#include <cstdio>

#include <tachy/cli/commands.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/rl/train.h>

namespace tachy::cli {
namespace {

bool is_plain(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '-' || letter == '_' ||
         letter == '.';
}

/// As a shell would need it.
std::string shell_word(const std::string& path) {
  std::string word = path.starts_with('-') ? "./" + path : path;
  if (std::ranges::all_of(word, [](char letter) { return is_plain(letter) || letter == '/'; })) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

/// The first of runs/ENV-1, runs/ENV-2 and so on that does not exist.
std::string unused_folder(std::string env) {
  std::ranges::replace_if(
      env, [](char letter) { return !is_plain(letter); }, '_');
  for (int number = 1;; ++number) {
    std::string path = fmt::format("runs/{}-{}", env, number);
    if (std::error_code error; !std::filesystem::exists(path, error)) return path;
  }
}

experiment::Launch launch_of(const Request& request) {
  experiment::Launch launch{.folder = request.path, .quiet = request.quiet, .overwrite = request.overwrite};
  experiment::OptionSet set;
  set.add("stop_after", launch.stop_after, experiment::Range::at_least(0), "");
  set.set({{"stop_after", request.stop_after}});
  return launch;
}

std::string describe(const experiment::Scores& scores) {
  return fmt::format("return {:.1f} +- {:.1f} over {} episodes\n", scores.at(0).second, scores.at(1).second,
                     scores.at(2).second);
}

int report(const experiment::Summary& summary, const experiment::Launch& launch) {
  const std::string folder = launch.folder.string();
  if (!summary.finished) {
    if (!launch.quiet || summary.signal != 0) {
      std::fputs(
          fmt::format("stopped at step {}; to go on: tachy resume {}\n", summary.steps, shell_word(folder))
              .c_str(),
          stderr);
    }
    return summary.signal != 0 ? 128 + summary.signal : 0;
  }
  if (summary.updates == 0)
    std::fputs("warning: the run ended before its first update; see --learning-starts\n", stderr);
  if (launch.quiet) return 0;
  print(fmt::format("{} steps in {:.1f} s of training, saved in {}\n", summary.steps, summary.seconds.train,
                    folder));
  return summary.eval.empty() ? 0 : print(describe(summary.eval));
}

}  // namespace

int train(const Request& request) {
  experiment::Settings settings = request.settings;
  if (!request.config.empty()) settings.merge(experiment::read_config(request.config));  // the flags stay
  experiment::Launch launch = launch_of(request);
  if (launch.folder.empty() && settings.contains("env")) launch.folder = unused_folder(settings["env"]);
  return report(rl::train(settings, launch), launch);
}

int resume(const Request& request) {
  const experiment::Launch launch = launch_of(request);
  return report(rl::resume(launch, request.settings), launch);
}

int eval(const Request& request) {
  const experiment::Scores scores = rl::evaluate_model(request.path, request.settings);
  return print(request.json ? experiment::to_json(scores) + '\n' : describe(scores));
}

int print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    detail::fail_to_write("standard output");
  return 0;
}

}  // namespace tachy::cli
