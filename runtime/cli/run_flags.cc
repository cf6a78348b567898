#include "runtime/cli/run_flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "runtime/agent/machine.h"
#include "runtime/cli/command_line.h"
#include "runtime/train/gpu_presence.h"

namespace backstay::cli {
namespace {

using CLI::detail::split;

int number_in(const std::string& text, int most, const std::string& flag) {
  const auto number = coordinator::parse_count(CLI::detail::trim_copy(text));
  if (!number || *number > most) {
    throw CLI::ValidationError(flag, fmt::format("\"{}\" is no number from 0 to {}", text, most));
  }
  return static_cast<int>(*number);
}

constexpr int kMostLocalRank = 1 << 16;

// "3", or "0:1,1:2".
void add_stream_choice(CLI::App& app, const std::string& flag, agent::StreamChoice& choice,
                       const char* help) {
  const auto parse = [&choice, flag](const std::string& text) {
    for (const std::string& part : split(text, ',')) {
      const auto colon = part.find(':');
      const int rank =
          colon == part.npos ? -1 : number_in(part.substr(0, colon), kMostLocalRank, flag);
      choice[rank] = number_in(part.substr(colon + 1), 3, flag);
    }
  };
  app.add_option_function<std::string>(flag, parse, help);
}

void add_log_flags(CLI::App& app, agent::ScriptLogs& logs) {
  app.option_defaults()->group("Output");
  add_stream_choice(app, "-r,--redirects", logs.redirects,
                    "To files: 1 stdout, 2 stderr, 3 both; or by local rank, as 0:1,1:2");
  add_stream_choice(app, "-t,--tee", logs.tee, "The same, and to the console too");
  app.add_option_function<std::string>(
      "--local-ranks-filter",
      [&logs](const std::string& text) {
        for (const std::string& part :
             text.empty() ? std::vector<std::string>() : split(text, ',')) {
          logs.shown.insert(number_in(part, kMostLocalRank, "--local-ranks-filter"));
        }
      },
      "The local ranks that reach the console");
  app.add_option("--log-line-prefix-template", logs.prefix,
                 "Before teed lines; may have ${role_name}, ${local_rank} and ${rank}")
      ->envname("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
  for (const int stream : {0, 1}) {
    app.add_option(stream == 0 ? "--duplicate-stdout-filters" : "--duplicate-stderr-filters",
                   logs.duplicated[stream], "Teed lines with any of these also go to one file")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->take_all();
  }
}

std::string count_of_workers(const std::string& text) {
  if (text == "gpu" && train::count_gpus() == 0) {
    throw CLI::ValidationError("this machine has no NVIDIA GPU");
  }
  if (text == "gpu" || (text == "auto" && train::count_gpus() > 0)) {
    return std::to_string(train::count_gpus());
  }
  return text == "cpu" || text == "auto" ? std::to_string(agent::available_cores()) : text;
}

}  // namespace

void add_run_flags(CLI::App& app, RunFlags& flags) {
  app.get_option("--nproc-per-node")
      ->description("Ranks on each node: a number, gpu, cpu or auto")
      ->transform(count_of_workers);
  app.get_option("--job-name")->description("The job to start or resume; by default, the script");
  // These act on the built-in trainer's data and progress lines.
  for (const char* name : {"--skip-nan-batches", "--rollback-on-spike", "--log-interval"}) {
    app.remove_option(app.get_option(name));
  }
  app.option_defaults()->group("Script");
  auto* module = app.add_flag("-m,--module", flags.module, "Run it as `python -m` would");
  app.add_flag("--no-python", flags.no_python, "Run it as a program")->excludes(module);
  app.add_flag("--run-path")->description("Run it as a file, which is the default");
  app.add_flag("--standalone", flags.standalone, "This is the job's only node");
  app.add_option("--role", flags.role, "ROLE_NAME")->capture_default_str();
  app.add_flag("--local-rank-argument", flags.local_rank_argument,
               "Put --local-rank=N before its arguments, as torch.distributed.launch does");
  app.add_flag("--use-env", flags.use_env, "Don't");
  app.add_flag("--virtual-local-rank", flags.virtual_local_rank,
               "Each rank sees only its own GPU, and LOCAL_RANK is 0");
  app.add_option("--shutdown-timeout", flags.shutdown_timeout,
                 "Seconds that a script with no Job has to exit after a signal")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  auto* cold = app.add_flag("--cold-start", flags.cold_start, "Start each rank as a new Python");
  app.add_option("--preload", flags.preloaded, "Modules to import ahead, beside PyTorch")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->take_all()
      ->excludes(cold);
  add_log_flags(app, flags.logs);

  app.option_defaults()->group("Taken from torchrun, with no effect");
  for (const char* name :
       {"--rdzv-backend", "--rdzv-conf", "--monitor-interval", "--start-method", "--logs-specs",
        "--event-log-handler", "--signals-to-handle", "--numa-binding"}) {
    app.add_option_function<std::string>(
        name, [&flags, name](const std::string&) { flags.ignored.emplace_back(name); });
  }
  app.add_flag("--print-completion");

  for (CLI::Option* option : app.get_options()) {
    if (option != app.get_help_ptr() && option->get_envname().empty()) {
      std::string name = "PET_" + option->get_lnames().front();
      std::ranges::transform(name, name.begin(),
                             [](char c) { return c == '-' ? '_' : std::toupper(c); });
      option->envname(name);
    }
  }
}

std::vector<std::string> take_command(const CLI::App& app, std::vector<std::string>& arguments) {
  auto next = arguments.begin();
  while (next != arguments.end() && next->starts_with('-') && *next != "--") {
    const CLI::Option* option = app.get_option_no_throw(with_dashes(*next++));
    if (option != nullptr && option->get_items_expected_min() > 0 && next != arguments.end()) {
      ++next;
    }
  }
  std::vector<std::string> command(next + (next != arguments.end() && *next == "--" ? 1 : 0),
                                   arguments.end());
  arguments.erase(next, arguments.end());
  return command;
}

}  // namespace backstay::cli
