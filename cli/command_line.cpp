// The grammar of the command line.

#include <CLI/CLI.hpp>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include <tachy/check/check_device.h>
#include <tachy/cli/command_line.h>
#include <tachy/cli/commands.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/rl/train/own_parts.h>
#include <tachy/vision/train.h>

namespace tachy::cli {
namespace {

using experiment::OptionHelp;
using experiment::OptionType;

/// How help shows the argument of each OptionType.
constexpr std::array kTypeNames{"BOOL", "INT", "NUMBER", "NUMBER|auto", "N,N,...", "NAME"};

/// Writes a switch as --[no-]name.
class HelpFormatter final : public CLI::Formatter {
 public:
  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    if (option->get_fnames().empty()) return Formatter::make_option_name(option, is_positional);
    return "--[no-]" + option->get_lnames().front();
  }
};

/// The algorithm whose options alone are flags: that of `rl ... --algo NAME --help`, or one that is written
/// in Python. It is empty for any other command line.
std::string algorithm_for_flags(std::span<char*> arguments) {
  const std::vector<std::string_view> words(arguments.begin(), arguments.end());
  const bool asks = std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0;
  std::string algo;
  for (size_t i = 2; i < words.size() && words[1] == "rl"; ++i) {
    if (words[i].starts_with("--algo=")) algo = words[i].substr(words[i].find('=') + 1);
    if (words[i - 1] == "--algo" && !words[i].starts_with('-')) algo = words[i];
  }
  return asks || rl::detail::is_python_name(algo) ? algo : "";
}

/// Makes `option` a path. An unset shell variable leaves an empty one or the next flag, which are refused.
void require_path(CLI::Option* option) {
  option->type_name("PATH")->check([](const std::string& text) {
    return text.empty() || text.starts_with("--") ? "it needs a path, not '" + text + "'" : std::string();
  });
  option->transform([](const std::string& text) { return detail::expand_home(text).string(); });
}

void add_path(CLI::App& command, const std::string& name, std::string& path, const std::string& help) {
  require_path(command.add_option(name, path, help));
}

void add_setting(CLI::App& command, const OptionHelp& option, Request& request) {
  std::string flag = option.name;
  std::ranges::replace(flag, '_', '-');
  const std::string help =
      option.value == "" ? option.help : fmt::format("{} [{}]", option.help, option.value.text());
  const auto store = [&request, name = option.name, flag](const std::string& text) {
    request.settings[name] = text;
    request.settings[name].flag = "--" + flag;
  };
  if (option.type == OptionType::boolean) {
    command
        .add_flag_function(
            fmt::format("--{0},!--no-{0}", flag),
            [store](int64_t count) { store(count > 0 ? "true" : "false"); }, help)
        ->disable_flag_override();
  } else if (option.name == "data" || option.name == "weights" || option.name == "video") {
    require_path(command.add_option_function<std::string>("--" + flag, store, help));
  } else {
    command.add_option_function<std::string>("--" + flag, store, help)
        ->type_name(kTypeNames.at(static_cast<size_t>(option.type)));
  }
}

/// Adds a flag for a count, which is parsed as options are, so that 1e6 is accepted.
void add_count(CLI::App& command, const std::string& flag, int64_t& count, const std::string& help) {
  const auto store = [&count, flag](const std::string& text) {
    count = experiment::OptionValue(text).as<int64_t>(flag, experiment::Range::at_least(0));
  };
  command.add_option_function<std::string>(flag, store, help)->type_name("INT");
}

void add_launch_flags(CLI::App& command, Request& request) {
  add_count(command, "--stop-after", request.stop_after,
            "Write a checkpoint at this step, counted from the start, and exit");
  add_count(command, "--jobs", request.jobs, "Parallel runs in a sweep; 0 for one per CPU, or per GPU");
  command.add_flag("--quiet", request.quiet, "Print nothing but errors and warnings");
}

/// Throws for the first unrecognised argument, suggesting the nearest valid one, or for a missing command.
void refuse_extra_arguments(const CLI::App& command) {
  std::vector<std::string> commands;
  for (const CLI::App* each : command.get_subcommands({})) commands.push_back(each->get_name());
  std::vector<std::string> words = command.remaining();
  std::erase(words, "--");
  if (words.empty()) {
    if (!command.get_subcommands().empty()) return refuse_extra_arguments(*command.get_subcommands().front());
    if (!commands.empty())
      detail::refuse("name a command: {}; see --help", CLI::detail::join(commands, ", "));
    return;
  }
  const std::string& word = words.front();
  if (!word.starts_with('-')) {
    if (!commands.empty()) detail::refuse_name("command", word, commands);
    detail::refuse("'{}' belongs to no flag; --help lists them", word);
  }
  std::vector<std::string> flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  const std::string flag = word.substr(0, word.find('='));
  const std::string twin = flag == "--steps" ? "--max-steps" : flag == "--max-steps" ? "--steps" : "";
  if (std::ranges::count(flags, twin) > 0)
    detail::refuse("unknown flag '{}'; did you mean '{}'?", flag, twin);
  detail::refuse("unknown flag '{}'{} (--help lists them all)", flag, detail::suggestion(flag, flags));
}

CLI::App& add_train(CLI::App& parent, const std::string& what, const std::vector<OptionHelp>& options,
                    Request& request) {
  CLI::App& command = *parent.add_subcommand("train", fmt::format("Train {} into a new folder", what));
  add_path(command, "--out", request.path, "Folder to write the run to [runs/NAME-N]");
  add_path(command, "--config", request.config, "Read options from a TOML file, such as a run's config.toml");
  command.add_flag("--overwrite", request.overwrite,
                   "Replace the run in the folder, once the new run has finished");
  command
      .add_option_function<std::string>(
          "--seeds", [&request](const std::string& text) { request.seeds = text; },
          "Train these seeds in parallel, such as 0-4 or 0,7, each into OUT/seed-N")
      ->type_name("N-N");
  add_launch_flags(command, request);
  for (const OptionHelp& option : options) add_setting(command, option, request);
  return command;
}

CLI::App& add_eval(CLI::App& parent, const std::string& what, const std::vector<OptionHelp>& options,
                   Request& request) {
  CLI::App& command = *parent.add_subcommand("eval", "Evaluate a trained " + what);
  require_path(command.add_option("run", request.path, "A run's folder, or a model file")->required());
  command.add_flag("--json", request.json, "Print the result as one JSON object");
  for (const OptionHelp& option : options) add_setting(command, option, request);
  return command;
}

CLI::App& add_report(CLI::App& parent, ReportRequest& request) {
  CLI::App& command = *parent.add_subcommand("report", "Compare runs, in tables and on an HTML page");
  require_path(command.add_option("runs", request.runs, "Run folders, or folders that contain runs")
                   ->required()
                   ->take_all());
  add_path(command, "--out", request.page, "Write an HTML page with the learning curves");
  add_path(command, "--csv", request.csv, "Write a CSV file with a row for each run");
  command
      .add_option("--metric", request.metric, "Column of metrics.csv to compare [the return or the accuracy]")
      ->type_name("NAME");
  command
      .add_option("--target", request.target,
                  "Score at which the time to target is measured [90% of the way from the first score to the "
                  "best group's last]")
      ->type_name("NUMBER");
  return command;
}

int run(int argc, char** argv, const rl::Callback& callback) {
  // An unsupported launcher is an error only for the commands that train or evaluate.
  std::exception_ptr launcher_error;
  try {
    join_ranks();
  } catch (const InputError&) {
    launcher_error = std::current_exception();
  }
  Request request{.callback = callback};
  CLI::App app("tachy: reinforcement learning and vision near the hardware's limit, repeatable to the bit",
               "tachy");
  app.allow_extras()->require_subcommand(0, 1)->option_defaults()->take_last();
  app.set_version_flag("--version", TACHY_VERSION);
  app.formatter(std::make_shared<HelpFormatter>());
  app.get_formatter()->column_width(34);

  CLI::App& rl = *app.add_subcommand("rl", "Train or evaluate an agent");
  add_train(rl, "an agent", rl::train_options(algorithm_for_flags({argv, argv + argc})), request)
      .footer(
          "Defaults are in brackets. A task's preset (see `tachy info`) overrides those, the config "
          "file\noverrides the preset, and flags override all. With --algo, this lists only that algorithm's "
          "options.");
  add_eval(rl, "policy", rl::eval_options(), request);

  CLI::App& vision = *app.add_subcommand("vision", "Train or evaluate an image classifier");
  add_train(vision, "a classifier", vision::train_options(), request)
      .footer(
          "Defaults are in brackets. The config file overrides those, and flags override all.\n"
          "The mlp is trained without augmentation unless it is asked for.");
  add_eval(vision, "classifier", vision::eval_options(), request)
      .footer("By default the data, the split, the preprocessing and the precision are those of the run.");

  CLI::App& resume_command =
      *app.add_subcommand("resume", "Continue a run from its checkpoint, or all the runs of a sweep");
  require_path(resume_command.add_option("run", request.path, "Folder of a run or a sweep")->required());
  add_launch_flags(resume_command, request);
  for (const OptionHelp& option : std::vector<OptionHelp>{
           {"steps", "For RL, a new total of steps, counted from the start", OptionType::integer},
           {"threads", "Maximum number of threads; results do not depend on it", OptionType::integer},
           {"data", "For vision, the path of the data set if it has moved", OptionType::text},
           {"device", "Continue on this device, which may round differently: cpu or cuda[:N]",
            OptionType::text},
           {"precision", "Continue in this precision: fp32, tf32 or bf16", OptionType::text}})
    add_setting(resume_command, option, request);
  for (const char* part : {"algo", "encoder", "actor", "critic", "replay"}) {
    add_setting(
        resume_command,
        {part,
         fmt::format("For a run whose {} is written in Python, its MODULE:NAME, in place of the stored one",
                     part),
         OptionType::text},
        request);
  }

  ReportRequest report_request;
  const CLI::App& report_command = add_report(app, report_request);

  std::string exported_file;
  CLI::App& export_command = *app.add_subcommand("export", "Write a policy or a classifier as ONNX or C");
  require_path(export_command.add_option("run", request.path, "A run's folder, or a model file")->required());
  add_path(export_command, "--out", exported_file,
           "File to write: C if it ends in .c or .h, and otherwise ONNX [the model's path, ending in .onnx]");
  add_setting(
      export_command,
      {"image_size",
       "Side, or height and width, of the image that a classifier's C takes [that of the training images]",
       OptionType::integers},
      request);
  for (const OptionHelp& option : rl::detail::policy_part_options())
    add_setting(export_command, option, request);

  CLI::App& check_command = *app.add_subcommand("check", "Compare a GPU's results with the CPU's");
  add_setting(check_command, {"device", "GPU to check: cuda or cuda:N", OptionType::text, "cuda"}, request);
  add_setting(check_command,
              {"only", "Run only this check: " + CLI::detail::join(check_names(), ", "), OptionType::text},
              request);
  add_setting(check_command, {"deterministic", "Use only deterministic kernels", OptionType::boolean, false},
              request);

  app.add_subcommand("info", "Show the features of this build and this machine")
      ->add_flag("--json", request.json, "Print the result as one JSON object");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return this_rank() == 0 ? app.exit(help) : 0;
  } catch (const CLI::ParseError& error) {
    detail::refuse("{}; see --help", error.what());
  }
  refuse_extra_arguments(app);
  if (argc > 0) request.program = std::filesystem::path(argv[0]).filename();
  if (launcher_error && (rl || vision || resume_command)) std::rethrow_exception(launcher_error);
  if (rl || vision) {
    const Field field = rl ? Field::rl : Field::vision;
    return (rl ? rl : vision).got_subcommand("train") ? train(field, request) : eval(field, request);
  }
  if (resume_command) return resume(request);
  if (report_command) return report(report_request);
  if (export_command) return export_model(request, exported_file);
  if (check_command) return check(request);
  return print(info(request.json));
}

/// Prints an error and returns `status`. An error on all ranks is printed once; a rank that fails alone
/// aborts the others.
int report_error(const char* message, int status) {
  const std::optional<std::string> shared = detail::all_gather_errors(message);
  if (!shared) {
    std::fprintf(stderr, "tachy: rank %d: %s\n", this_rank(), message);
    detail::transport()->abort(status);
  } else if (this_rank() == 0) {
    std::fprintf(stderr, "tachy: %s\n", shared->c_str());
  }
  return status;
}

}  // namespace
}  // namespace tachy::cli

int tachy::command_line(int argc, char** argv, const rl::Callback& callback) {
  // A closed pipe or a limit on file size should fail one write, and not kill the process silently.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  tachy::detail::reserve_standard_descriptors();
  const tachy::detail::SpellAsFlags spelling;
  try {
    return tachy::cli::run(argc, argv, callback);
  } catch (const tachy::InputError& error) {
    return tachy::cli::report_error(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return tachy::cli::report_error("not enough memory", 2);
  } catch (const std::exception& error) {
    return tachy::cli::report_error(error.what(), 1);
  }
}
