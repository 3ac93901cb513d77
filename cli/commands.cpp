#include <algorithm>
#include <cctype>
#include <cstdio>

#include <tachy/cli/commands.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/rl/train.h>
#include <tachy/vision/train.h>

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

/// The first of runs/NAME-1, runs/NAME-2 and so on that does not exist.
std::string unused_folder(std::string name) {
  std::ranges::replace_if(
      name, [](char letter) { return !is_plain(letter); }, '_');
  for (int number = 1;; ++number) {
    std::string path = fmt::format("runs/{}-{}", name, number);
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
  if (scores.at(0).first == "accuracy") {
    return fmt::format("accuracy {:.2f}%, loss {:.4f}, over {} samples\n", 100 * scores.at(0).second,
                       scores.at(1).second, scores.at(2).second);
  }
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
    std::fputs("warning: the run ended before its first update; see --learning-starts or --n-steps\n",
               stderr);
  if (launch.quiet) return 0;
  print(fmt::format("{} steps in {:.1f} s of training, saved in {}\n", summary.steps, summary.seconds.train,
                    folder));
  return summary.eval.empty() ? 0 : print(describe(summary.eval));
}

}  // namespace

int train(Field field, const Request& request) {
  experiment::Settings settings = request.settings;
  if (!request.config.empty()) settings.merge(experiment::read_config(request.config));  // the flags stay
  experiment::Launch launch = launch_of(request);
  if (field == Field::vision) {
    if (launch.folder.empty())
      launch.folder = unused_folder(settings.contains("model") ? settings["model"] : "wrn");
    return report(vision::train(settings, launch), launch);
  }
  if (launch.folder.empty() && settings.contains("env")) launch.folder = unused_folder(settings["env"]);
  return report(rl::train(settings, launch, request.callback), launch);
}

int resume(const Request& request) {
  const experiment::Launch launch = launch_of(request);
  const bool of_images = experiment::SavedRun(launch.folder).settings().contains("data");
  return report(of_images ? vision::resume(launch, request.settings)
                          : rl::resume(launch, request.settings, request.callback),
                launch);
}

int eval(Field field, const Request& request) {
  const experiment::Scores scores =
      (field == Field::vision ? vision::evaluate_model : rl::evaluate_model)(request.path, request.settings);
  return print(request.json ? experiment::to_json(scores) + '\n' : describe(scores));
}

int print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    detail::fail_to_write("standard output");
  return 0;
}

}  // namespace tachy::cli
