#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>

#include <tachy/cli/commands.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/core/export/c/file.h>
#include <tachy/experiment/report.h>
#include <tachy/experiment/run/formats.h>
#include <tachy/experiment/run/run_folder.h>
#include <tachy/experiment/run/run_store.h>
#include <tachy/experiment/run/summary.h>
#include <tachy/experiment/sweep/grid.h>
#include <tachy/rl/export_c.h>
#include <tachy/rl/onnx.h>
#include <tachy/rl/train/own_parts.h>
#include <tachy/vision/export_c.h>
#include <tachy/vision/onnx.h>
#include <tachy/vision/train.h>

namespace tachy::cli {
namespace {

namespace fs = std::filesystem;

bool is_plain(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '-' || letter == '_' ||
         letter == '.';
}

/// `path`, quoted for a shell if need be.
std::string shell_word(const std::string& path) {
  std::string word = path.starts_with('-') ? "./" + path : path;
  if (std::ranges::all_of(word, [](char letter) { return is_plain(letter) || letter == '/'; })) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

/// Claims the first of runs/NAME-1, runs/NAME-2 and so on that does not exist, by making it, so that runs
/// that start together get one each. It removes the folder again if that stays empty.
class DefaultFolder {
 public:
  explicit DefaultFolder(std::string name) : made_top_(!fs::exists(kTop)) {
    std::ranges::replace_if(
        name, [](char letter) { return !is_plain(letter); }, '_');
    for (int number = 1;; ++number) {
      detail::make_folders(kTop);
      path_ = fmt::format("{}/{}-{}", kTop, name, number);
      if (::mkdir(path_.c_str(), 0777) == 0) return;
      if (errno != EEXIST && errno != ENOENT) detail::fail_to_write(path_);
    }
  }
  ~DefaultFolder() {
    if (::rmdir(path_.c_str()) == 0 && made_top_) ::rmdir(kTop);
  }
  DefaultFolder(const DefaultFolder&) = delete;
  DefaultFolder& operator=(const DefaultFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  static constexpr const char* kTop = "runs";

  bool made_top_;
  std::string path_;
};

void print_stderr(const std::string& text) {
  if (this_rank() == 0) std::fputs(text.c_str(), stderr);
}

std::string describe(const experiment::Scores& scores, const std::string& split) {
  if (scores.at(0).first == "accuracy") {
    const bool overlaps = scores.back().first == "training_samples";
    return fmt::format("{}accuracy {:.2f}%, loss {:.4f}, over {} samples of {}{}\n",
                       overlaps ? "training " : "", 100 * scores.at(0).second, scores.at(1).second,
                       scores.at(2).second, split,
                       overlaps ? fmt::format(", {} of which it was trained on", scores.back().second) : "");
  }
  return fmt::format("return {:.1f} +- {:.1f} over {} episodes{}\n", scores.at(0).second, scores.at(1).second,
                     scores.at(2).second,
                     scores.size() > 3 ? fmt::format(", success rate {:.3g}", scores[3].second) : "");
}

int print_outcome(const experiment::Summary& summary, const Request& request) {
  if (!summary.finished) {
    if (!request.quiet || summary.signal != 0) {
      print_stderr(fmt::format("stopped at step {}; to continue: {} resume {}\n", summary.steps,
                               request.program, shell_word(summary.folder)));
    }
    return summary.signal != 0 ? 128 + summary.signal : 0;
  }
  if (summary.updates == 0)
    print_stderr("warning: the run ended before its first update; see --learning-starts or --n-steps\n");
  if (request.quiet) return 0;
  print(fmt::format("{} steps in {:.1f} s of training, saved in {}\n", summary.steps, summary.seconds.train,
                    summary.folder.string()));
  return summary.eval.empty() ? 0 : print(describe(summary.eval, summary.eval_split));
}

int print_outcome(const experiment::SweepSummary& sweep, const Request& request) {
  const std::string folder = shell_word(sweep.folder.string());
  size_t finished = 0;
  size_t failed = 0;
  for (const experiment::SweepSummary::Run& run : sweep.runs) {
    if (run.error.empty() && run.summary.finished) ++finished;
    if (run.error.empty()) continue;
    ++failed;
    print_stderr(fmt::format("tachy: {}: {}\n", run.folder, run.error));
  }
  const size_t left = sweep.runs.size() - finished - failed;
  if (left > 0 && (!request.quiet || sweep.signal != 0))
    print_stderr(fmt::format("stopped with {} runs unfinished; to continue: {} resume {}\n", left,
                             request.program, folder));
  if (left == 0 && !request.quiet)
    print(fmt::format("{} of {} runs finished; to compare them: tachy report {}\n", finished,
                      sweep.runs.size(), folder));
  return left > 0 && sweep.signal != 0 ? 128 + sweep.signal : failed > 0 ? 1 : 0;
}

/// The options from the config file, overridden by the flags.
experiment::Sweep sweep_of(Field field, const Request& request) {
  experiment::Sweep sweep;
  if (!request.config.empty())
    sweep = experiment::read_sweep(request.config,
                                   field == Field::rl ? rl::train_options() : vision::train_options());
  for (const auto& [name, value] : request.settings) {
    sweep.settings[name] = value;
    sweep.grid.erase(name);
  }
  if (request.settings.contains("seed")) {
    if (request.seeds) detail::refuse("give --seed or --seeds, not both");
    sweep.seeds.clear();
  }
  if (request.seeds) sweep.seeds = experiment::detail::parse_seeds(*request.seeds);
  return sweep;
}

/// Refuses a flag that another option leaves without effect. A config file may hold both, as a run's does.
void refuse_ineffective_flags(const experiment::Settings& flags, const experiment::Settings& all) {
  const auto is_other_than = [](const experiment::Settings& settings, const char* name, const char* value) {
    return settings.contains(name) && settings.at(name) != value;
  };
  if (is_other_than(flags, "eval_every", "0") && all.contains("eval_episodes") &&
      all.at("eval_episodes") == 0)
    detail::refuse("--eval-every would have no effect, since --eval-episodes is 0");
  if (is_other_than(flags, "target_entropy", "auto") && is_other_than(all, "ent_coef", "auto"))
    detail::refuse("--target-entropy would have no effect, since --ent-coef is fixed");
}

experiment::Runner runner_of(Field field, const Request& request) {
  return field == Field::rl ? rl::runner(request.callback) : vision::runner();
}

}  // namespace

int train(Field field, const Request& request) {
  const experiment::Sweep sweep = sweep_of(field, request);
  refuse_ineffective_flags(request.settings, sweep.settings);
  experiment::Launch launch{request.path, request.stop_after, request.quiet, request.overwrite};
  std::optional<DefaultFolder> claimed;
  if (launch.folder.empty()) {
    const char* key = field == Field::rl ? "env" : "model";
    const char* otherwise = field == Field::vision && !sweep.grid.contains(key) ? "wrn" : "sweep";
    detail::on_rank_zero(
        [&] { claimed.emplace(experiment::option_or<std::string>(sweep.settings, key, otherwise)); });
    launch.folder = detail::broadcast_text(claimed ? claimed->path() : "");
  }
  const experiment::Runner runner = runner_of(field, request);
  if (sweep.grid.empty() && sweep.seeds.empty())
    return print_outcome(runner.train(sweep.settings, launch), request);
  return print_outcome(experiment::start_sweep(sweep, runner, launch, request.jobs), request);
}

int resume(const Request& request) {
  const experiment::Launch launch{request.path, request.stop_after, request.quiet};
  if (const std::optional<std::string> kind = experiment::detail::sweep_kind(launch.folder)) {
    const experiment::Runner runner = runner_of(kind == "vision" ? Field::vision : Field::rl, request);
    return print_outcome(experiment::resume_sweep(runner, launch, request.settings, request.jobs), request);
  }
  const experiment::Settings stored = experiment::detail::stored_settings(launch.folder);
  const bool is_vision = stored.contains("data");
  if (!is_vision && stored.contains("augment"))
    detail::refuse("{} was trained on arrays in Python; resume it there, by fit(..., resume=True)",
                   launch.folder.string());
  return print_outcome(
      runner_of(is_vision ? Field::vision : Field::rl, request).resume(launch, request.settings), request);
}

int eval(Field field, const Request& request) {
  const experiment::Scores scores =
      (field == Field::vision ? vision::evaluate_model : rl::evaluate_model)(request.path, request.settings);
  const std::string split =
      field == Field::vision ? vision::evaluated_split(request.path, request.settings) : "";
  return print(request.json ? experiment::detail::to_json(scores, split) + '\n' : describe(scores, split));
}

int report(const ReportRequest& request) {
  if (this_rank() > 0) return 0;
  const experiment::ReportOptions options{
      .metric = request.metric,
      .target = experiment::OptionValue(request.target).as<std::optional<double>>("--target")};
  const experiment::Report report({request.runs.begin(), request.runs.end()}, options);
  report.save(request.page, request.csv);
  for (const std::string& problem : report.problems()) print_stderr("warning: " + problem + '\n');
  return print(report.table());
}

int export_model(const Request& request, fs::path out) {
  if (this_rank() > 0) return 0;
  const fs::path run = request.path;
  if (experiment::detail::holds_sweep(run))
    detail::refuse("{} is a sweep; name the folder of one of its runs", run.string());
  const fs::path model = experiment::detail::model_path(run);
  if (out.empty()) out = fs::path(model).replace_extension(".onnx");
  const bool is_policy = experiment::detail::read_weights(model).metadata.contains("policy");
  std::optional<Size2> image_size;
  if (request.settings.contains("image_size")) {
    if (is_policy || !detail::is_c_file(out))
      detail::refuse("--image-size is only for a classifier that is written as C");
    const auto sizes = request.settings.at("image_size").as<std::vector<int64_t>>("--image-size");
    if (sizes.empty() || sizes.size() > 2)
      detail::refuse("--image-size needs a side, or a height and a width");
    image_size = Size2(sizes.front(), sizes.back());
  }
  std::optional<rl::detail::StoredPolicy> stored;
  if (is_policy) stored.emplace(model, request.settings);
  for (const experiment::OptionHelp& part : rl::detail::policy_part_options()) {
    if (!is_policy && request.settings.contains(part.name))
      detail::refuse("--{} is only for a policy", part.name);
  }
  if (detail::is_c_file(out)) {
    is_policy ? rl::export_c(model, out, stored->policy.get()) : vision::export_c(model, out, image_size);
  } else {
    is_policy ? rl::export_onnx(model, out, stored->policy.get()) : vision::export_onnx(model, out);
  }
  if (std::error_code error; fs::is_other(out, error)) return 0;  // it may be standard output
  return print(fmt::format("wrote the {} to {}\n", is_policy ? "policy" : "classifier", out.string()));
}

int print(const std::string& text) {
  if (this_rank() > 0) return 0;
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    detail::fail_to_write("standard output");
  return 0;
}

}  // namespace tachy::cli
