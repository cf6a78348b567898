#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cli/job_flags.h"

namespace backstay::cli {

// The flags of `backstay run` that are not job flags, as they were typed. Most are torchrun's.
struct RunFlags {
  // The script, module or program, and its arguments.
  std::vector<std::string> command;
  bool module = false;
  bool no_python = false;
  bool standalone = false;
  bool local_rank_argument = false;
  bool use_env = false;
  bool virtual_local_rank = false;
  std::string role = "default";
  double shutdown_timeout = 30;

  bool cold_start = false;
  std::vector<std::string> preloaded;

  agent::ScriptLogs logs;
  // Those that were given, but only tune torchrun's own machinery.
  std::vector<std::string> ignored;
};

// After add_job_flags(). It has every flag read PET_<NAME> too. `flags` must outlive the parsing.
void add_run_flags(CLI::App& app, RunFlags& flags);

// Takes the script and its arguments off the end of what follows `run`, and leaves our own flags.
std::vector<std::string> take_command(const CLI::App& app, std::vector<std::string>& arguments);

}  // namespace backstay::cli
