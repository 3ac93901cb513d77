// The grammar of the command line.

#include <CLI/CLI.hpp>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include <tachy/check/check_device.h>
#include <tachy/cli/command_line.h>
#include <tachy/cli/commands.h>
#include <tachy/cli/info.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/file.h>
#include <tachy/core/detail/names.h>
#include <tachy/core/detail/ranks.h>
#include <tachy/rl/train.h>
#include <tachy/vision/train.h>

namespace tachy::cli {
namespace {

using experiment::OptionHelp;

/// Writes a switch as --[no-]name.
class HelpFormatter final : public CLI::Formatter {
 public:
  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    if (option->get_fnames().empty()) return Formatter::make_option_name(option, is_positional);
    return "--[no-]" + option->get_lnames().front();
  }
};

/// The last algorithm that the words name, if they ask for help on `rl` too.
std::string algorithm_to_explain(std::span<char*> arguments) {
  const std::vector<std::string_view> words(arguments.begin(), arguments.end());
  const bool asks = std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0;
  std::string algo;
  for (size_t i = 2; asks && i < words.size() && words[1] == "rl"; ++i) {
    if (words[i].starts_with("--algo=")) algo = words[i].substr(words[i].find('=') + 1);
    if (words[i - 1] == "--algo" && !words[i].starts_with('-')) algo = words[i];
  }
  return algo;
}

/// An empty path, or a flag in its place, is what an unset shell variable leaves.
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
      option.value.empty() ? option.help : fmt::format("{} [{}]", option.help, option.value);
  const auto store = [&request, name = option.name](const std::string& text) {
    request.settings[name] = text;
  };
  if (option.form == "BOOL") {
    command
        .add_flag_function(
            fmt::format("--{0},!--no-{0}", flag),
            [store](int64_t count) { store(count > 0 ? "true" : "false"); }, help)
        ->disable_flag_override();
  } else if (option.name == "data" || option.name == "weights" || option.name == "video") {
    require_path(command.add_option_function<std::string>("--" + flag, store, help));
  } else {
    command.add_option_function<std::string>("--" + flag, store, help)->type_name(std::string(option.form));
  }
}

void add_launch_flags(CLI::App& command, Request& request) {
  command
      .add_option("--stop-after", request.stop_after,
                  "Write a checkpoint at this step, counted from the start, and leave")
      ->type_name("INT");
  command.add_option("--jobs", request.jobs, "A sweep's runs at a time; 0 for as many as CPUs, or GPUs")
      ->type_name("INT");
  command.add_flag("--quiet", request.quiet, "Print nothing but errors and warnings");
}

/// Throws for the first word that no command took, or for a command that is missing, with the nearest valid
/// one.
void refuse_leftovers(const CLI::App& command) {
  std::vector<std::string> commands;
  for (const CLI::App* each : command.get_subcommands({})) commands.push_back(each->get_name());
  std::vector<std::string> words = command.remaining();
  std::erase(words, "--");
  if (words.empty()) {
    if (!command.get_subcommands().empty()) return refuse_leftovers(*command.get_subcommands().front());
    if (!commands.empty())
      detail::refuse("name a command: {}; --help says more", CLI::detail::join(commands, ", "));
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
  add_path(command, "--out", request.path, "The run's folder [runs/NAME-N]");
  add_path(command, "--config", request.config, "Options from a TOML file, such as a run's config.toml");
  command.add_flag("--overwrite", request.overwrite,
                   "Replace the run that the folder holds, once this one has finished");
  command
      .add_option_function<std::string>(
          "--seeds", [&request](const std::string& text) { request.seeds = text; },
          "A run for each, such as 0-4 or 0,7, side by side in OUT/seed-N")
      ->type_name("N-N");
  add_launch_flags(command, request);
  for (const OptionHelp& option : options) add_setting(command, option, request);
  return command;
}

CLI::App& add_eval(CLI::App& parent, const std::string& what, const std::vector<OptionHelp>& options,
                   Request& request) {
  CLI::App& command = *parent.add_subcommand("eval", "Score a trained " + what);
  require_path(command.add_option("run", request.path, "A run's folder, or a model file")->required());
  command.add_flag("--json", request.json, "Print one JSON object");
  for (const OptionHelp& option : options) add_setting(command, option, request);
  return command;
}

CLI::App& add_report(CLI::App& parent, ReportRequest& request) {
  CLI::App& command = *parent.add_subcommand("report", "Compare runs, in a table and on a page");
  require_path(
      command.add_option("runs", request.runs, "Folders of runs, or above them")->required()->take_all());
  add_path(command, "--out", request.page, "Write an HTML page with the curves");
  add_path(command, "--csv", request.csv, "Write a row for each run");
  command.add_option("--metric", request.metric, "A column of metrics.csv [the return or the accuracy]")
      ->type_name("NAME");
  command.add_option("--target", request.target, "The score to time [90% of the way to the best group's]")
      ->type_name("NUMBER");
  return command;
}

int run(int argc, char** argv, const rl::Callback& callback) {
  // Only a command that trains or scores minds a launcher that is not MPI's.
  std::exception_ptr launcher_problem;
  try {
    join_ranks();
  } catch (const InputError&) {
    launcher_problem = std::current_exception();
  }
  Request request{.callback = callback};
  CLI::App app("tachy: reinforcement learning and vision near the hardware's limit, repeatable to the bit",
               "tachy");
  app.allow_extras()->require_subcommand(0, 1)->option_defaults()->take_last();
  app.set_version_flag("--version", TACHY_VERSION);
  app.formatter(std::make_shared<HelpFormatter>());
  app.get_formatter()->column_width(34);

  CLI::App& rl = *app.add_subcommand("rl", "Train or evaluate an agent");
  add_train(rl, "an agent", rl::train_options(algorithm_to_explain({argv, argv + argc})), request)
      .footer(
          "In brackets are the defaults. A task's preset (see `tachy info`) overrides those, the config "
          "file\noverrides the preset, and flags override all. With --algo, this lists only that algorithm's "
          "options.");
  add_eval(rl, "policy", rl::eval_options(), request);

  CLI::App& vision = *app.add_subcommand("vision", "Train or evaluate a classifier of images");
  add_train(vision, "a classifier", vision::train_options(), request)
      .footer(
          "In brackets are the defaults. The config file overrides those, and flags override all.\n"
          "The mlp is trained without augmentation unless it is asked for.");
  add_eval(vision, "classifier", vision::eval_options(), request)
      .footer("By default the data, the split, the preprocessing and the precision are those of the run.");

  CLI::App& resume_command =
      *app.add_subcommand("resume", "Take up a run from its checkpoint, or all the runs of a sweep");
  require_path(resume_command.add_option("run", request.path, "The run's folder")->required());
  add_launch_flags(resume_command, request);
  add_setting(resume_command, {"steps", "For RL, a new budget, counted from the start", "INT", ""}, request);
  add_setting(resume_command, {"threads", "The most threads to use; it changes no result", "INT", ""},
              request);
  add_setting(resume_command, {"data", "For vision, where the data lies if it has moved", "NAME", ""},
              request);

  add_setting(resume_command,
              {"device", "Another device, which rounds otherwise: cpu or cuda[:N]", "NAME", ""}, request);
  add_setting(resume_command, {"precision", "Another precision: fp32, tf32 or bf16", "NAME", ""}, request);

  ReportRequest report_request;
  const CLI::App& report_command = add_report(app, report_request);

  std::string onnx_file;
  CLI::App& export_command = *app.add_subcommand("export", "Write a policy or a classifier as ONNX");
  require_path(export_command.add_option("run", request.path, "A run's folder, or a model file")->required());
  add_path(export_command, "--out", onnx_file, "The file to write [the model's, ending in .onnx]");

  CLI::App& check_command = *app.add_subcommand("check", "Compare a GPU's results with the CPU's");
  add_setting(check_command, {"device", "cuda or cuda:N", "NAME", "cuda"}, request);
  add_setting(check_command, {"only", "One part: " + CLI::detail::join(check_names(), ", "), "NAME", ""},
              request);
  add_setting(check_command, {"deterministic", "Use only kernels that repeat to the bit", "BOOL", "false"},
              request);

  app.add_subcommand("info", "Show what this build and this machine have")
      ->add_flag("--json", request.json, "Print one JSON object");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return this_rank() == 0 ? app.exit(help) : 0;
  } catch (const CLI::ParseError& error) {
    detail::refuse("{}; --help says more", error.what());
  }
  refuse_leftovers(app);
  if (argc > 0) request.program = std::filesystem::path(argv[0]).filename();
  if (launcher_problem && (rl || vision || resume_command)) std::rethrow_exception(launcher_problem);
  if (rl || vision) {
    const Field field = rl ? Field::rl : Field::vision;
    return (rl ? rl : vision).got_subcommand("train") ? train(field, request) : eval(field, request);
  }
  if (resume_command) return resume(request);
  if (report_command) return report(report_request);
  if (export_command) return export_model(request.path, onnx_file);
  if (check_command) return check(request);
  return print(info(request.json));
}

/// What all ranks have met is said once. One that fails alone ends the others.
int complain(const char* message, int status) {
  const std::optional<std::string> shared = detail::shared_failure(message);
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
  // A closed pipe or a limit on file size should fail one write, and not end the run without a word.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  tachy::detail::reserve_standard_descriptors();
  const tachy::detail::SpellAsFlags spelling;
  try {
    return tachy::cli::run(argc, argv, callback);
  } catch (const tachy::InputError& error) {
    return tachy::cli::complain(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return tachy::cli::complain("not enough memory", 2);
  } catch (const std::exception& error) {
    return tachy::cli::complain(error.what(), 1);
  }
}
