#include "runtime/cli/run_command.h"

#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstring>
#include <limits>
#include <sstream>

#include "base/checksum.h"
#include "base/units.h"
#include "runtime/agent/agent.h"
#include "runtime/agent/preflight.h"
#include "runtime/cli/command_line.h"
#include "runtime/cli/slurm.h"
#include "runtime/cli/start_job.h"
#include "runtime/rank/channel.h"
#include "runtime/train/gpu_presence.h"

namespace backstay::cli {
namespace {

namespace fs = std::filesystem;

using coordinator::Program;

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

// As execvp would find it.
void require_program(const std::string& name, const char* advice) {
  std::istringstream folders(name.find('/') == name.npos ? variable("PATH") : ".");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((fs::path(folder) / name).c_str(), X_OK) == 0) {
      return;
    }
  }
  throw InputError("there is no program {} to run. {}", name, advice);
}

void require_script(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) {
    throw InputError("cannot read {}: {}", path, std::strerror(errno));
  }
}

// Arguments may hold secrets, so a checkpoint has only their checksum.
agent::AgentOptions resolve_script(const JobFlags& job, const std::vector<std::string>& command,
                                   const std::string& name, Program program) {
  agent::AgentOptions options = resolve(job, name);
  std::uint32_t sum = 0;
  for (const std::string& argument : std::span(command).subspan(1)) {
    if (!with_dashes(argument).starts_with("--local-rank=")) {
      sum = checksum(bytes_of({argument.c_str(), argument.size() + 1}), sum);
    }
  }
  coordinator::JobSpec& spec = options.spec;
  spec.program = program;
  spec.last_step = Step(std::numeric_limits<std::int64_t>::max());
  spec.recipe.settings = {{coordinator::kScriptSetting, fs::path(command.front()).filename()},
                          {"the checksum of its arguments", fmt::format("{:08x}", sum)}};
  options.environment.clear();
  options.billing.title =
      fmt::format("job {}: {} on each node", spec.name, format_count(spec.ranks_per_node, "rank"));
  return options;
}

void choose_command(const RunFlags& run, agent::AgentOptions& options) {
  std::vector<std::string> command;
  if (run.no_python) {
    require_program(run.command.front(), "Give its path");
  } else {
    // The `backstay` that pip installs names its own Python.
    command = {variable("PYTHON_EXEC", variable("BACKSTAY_PYTHON", "python3")), "-u"};
    unsetenv("BACKSTAY_PYTHON");
    require_program(command.front(), "Name a Python in PYTHON_EXEC");
    if (run.module) {
      command.emplace_back("-m");
    } else {
      require_script(run.command.front());
    }
  }
  const auto interpreter = std::ssize(command);
  command.insert(command.end(), run.command.begin(), run.command.end());
  if (run.local_rank_argument && !run.use_env) {
    options.script.local_rank_at = interpreter + 1;
  }
  if (!run.no_python && !run.cold_start) {
    auto& host = options.script.warm_host = command;
    host.insert(host.begin() + 2, {installed_file("../lib/backstay-host.py"),
                                   fmt::format("{}", fmt::join(run.preloaded, ","))});
  }
  options.command = [command](int /*nodes*/) { return command; };
}

}  // namespace

ExitStatus run_script(JobFlags job, const RunFlags& run) {
  if (run.command.empty()) {
    throw InputError("give the script to run. See --help");
  }
  const bool is_laid_out = job.simulated_nodes || job.nodes || run.standalone;
  const SlurmTask task = is_laid_out ? SlurmTask() : slurm_task();
  if (!run.standalone) {
    job = laid_out_by_slurm(job);
  } else if (!job.simulated_nodes) {
    job.nodes.reset();
  }
  const fs::path script = run.command.front();
  agent::AgentOptions options =
      resolve_script(job, run.command, run.module ? script : script.stem(), Program::script);
  if (task.tasks > task.place.hosts) {
    options.script.task = task.place;
  }
  choose_command(run, options);
  agent::Script& how = options.script;
  how.virtual_local_rank = run.virtual_local_rank;
  how.role = run.role;
  how.run_id = job.rdzv_id;
  how.shutdown_timeout = Seconds(run.shutdown_timeout);
  how.logs = run.logs;
  options.uses_gpus = train::count_gpus() >= options.spec.ranks_per_node && !how.task;
  options.environment["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1";
  if (options.spec.ranks_per_node > 1 || job.simulated_nodes > 1 || how.task) {
    options.environment["OMP_NUM_THREADS"] = "1";
  }
  if (!job.network_interface.empty()) {
    options.environment["GLOO_SOCKET_IFNAME"] = job.network_interface;
    options.environment["NCCL_SOCKET_IFNAME"] = "=" + job.network_interface;
  }
  note_unneeded(run.ignored);
  return start_job(job, options);
}

ExitStatus attend_guest(const GuestFlags& guest) {
  rank::Channel channel{Fd(guest.socket)};
  fcntl(guest.socket, F_SETFD, FD_CLOEXEC);
  // The script's standard output is its own.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  agent::Outcome outcome;
  try {
    JobFlags job;
    CLI::App app;
    app.option_defaults()->take_last();
    add_job_flags(app, job);
    std::vector<std::string> words = CLI::detail::split_up(variable("BACKSTAY_FLAGS"));
    std::ranges::transform(words, words.begin(), with_dashes);
    app.parse(std::vector(words.rbegin(), words.rend()));
    job.nodes = std::to_string(guest.ranks);
    job.node_rank = guest.rank;
    job.rdzv_id = guest.launch;
    // Nothing could take a lost rank's place.
    job.replicas = job.replicas.value_or(0);
    job.ranks_per_node = 1;
    job.simulated_nodes.reset();
    const int on_host =
        std::max(slurm_task().place.on_host, std::atoi(variable("LOCAL_WORLD_SIZE").c_str()));
    if (on_host == guest.ranks && job.local_address.empty()) {
      job.local_address = "127.0.0.1";
    }
    agent::AgentOptions options =
        resolve_script(job, guest.command, fs::path(guest.command.at(0)).stem(), Program::guest);
    options.memory_budget /= on_host;
    if (const auto left = time_left_in_slurm()) {
      options.deadline = std::min(now() + *left, options.deadline.value_or(Instant::max()));
    }
    options.script.guest_socket = guest.socket;
    options.script.guest_pid = guest.pid;
    agent::preflight(options);
    outcome = agent::run_agent(options);
  } catch (const CLI::ParseError& error) {
    outcome = {ExitStatus::bad_input, fmt::format("BACKSTAY_FLAGS: {}", error.what())};
  } catch (const std::exception& error) {
    outcome = {exit_status_of(error), error.what()};
  }
  channel.send(rank::Dismiss{outcome.status, outcome.message});
  return outcome.status;
}

}  // namespace backstay::cli
