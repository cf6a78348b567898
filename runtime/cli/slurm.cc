#include "runtime/cli/slurm.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <sstream>

#include "base/log.h"
#include "base/units.h"
#include "base/visible_gpus.h"
#include "runtime/train/gpu_presence.h"

namespace backstay::cli {
namespace {

constexpr Seconds kTimeToRequeue{10};

// The first that is set.
const char* variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) {
      return value;
    }
  }
  return nullptr;
}

int number(std::initializer_list<const char*> names, int otherwise) {
  const char* value = variable(names);
  return value != nullptr ? std::atoi(value) : otherwise;
}

// From a list such as "2(x3),1".
int tasks_on(int host, const char* list, int otherwise) {
  std::istringstream parts(list != nullptr ? list : "");
  for (std::string part; std::getline(parts, part, ',');) {
    int tasks = otherwise;
    int hosts = 1;
    std::sscanf(part.c_str(), "%d(x%d)", &tasks, &hosts);
    host -= hosts;
    if (host < 0) {
      return tasks;
    }
  }
  return otherwise;
}

// Our ranks count their GPUs from the first that is visible. The others stay visible, for NCCL.
void put_own_gpus_first(int first) {
  const int count = train::count_gpus();
  if (count == 0) {
    return;
  }
  std::vector<std::string> names = visible_gpus().value_or(std::vector<std::string>());
  for (auto index = std::ssize(names); index < count; ++index) {
    names.push_back(std::to_string(index));
  }
  std::ranges::rotate(names, names.begin() + first % count);
  setenv(kVisibleGpusVariable, fmt::format("{}", fmt::join(names, ",")).c_str(), 1);
}

void share_host(const agent::Task& place, agent::AgentOptions& options) {
  options.memory_budget /= place.on_host;
  // A script chooses its GPU by LOCAL_RANK, and gets one thread.
  if (options.spec.runs_script()) {
    return;
  }
  const int ranks = options.spec.ranks_per_node;
  if (const int cores = number({"SLURM_CPUS_ON_NODE"}, 0)) {
    std::string& threads = options.environment["OMP_NUM_THREADS"];
    threads = std::to_string(std::clamp(cores / (place.on_host * ranks), 1, std::stoi(threads)));
  }
  // On loopback, ranks count from the job's first.
  if (!is_loopback(options.address)) {
    put_own_gpus_first(place.local_id * ranks);
  }
}

}  // namespace

SlurmTask slurm_task() {
  const int tasks = number({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, 1);
  if (variable({"SLURM_STEP_ID", "SLURM_STEP_NODELIST"}) == nullptr || tasks <= 1) {
    return {};
  }
  const int hosts = std::max(1, number({"SLURM_STEP_NUM_NODES", "SLURM_JOB_NUM_NODES"}, 1));
  const int host = number({"SLURM_NODEID"}, 0);
  const int on_host = tasks_on(
      host, variable({"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"}), tasks / hosts);
  return SlurmTask{number({"SLURM_PROCID"}, 0),
                   tasks,
                   {number({"SLURM_LOCALID"}, 0), std::max(1, on_host), host, hosts}};
}

JobFlags laid_out_by_slurm(JobFlags flags) {
  const SlurmTask task = slurm_task();
  if (task.tasks > 1 && !flags.simulated_nodes) {
    flags.node_rank = flags.nodes ? flags.node_rank.value_or(task.number) : task.number;
    flags.nodes = flags.nodes.value_or(std::to_string(task.tasks));
  }
  return flags;
}

std::optional<Seconds> time_left_in_slurm() {
  const char* end = variable({"SLURM_JOB_END_TIME"});
  const Seconds left(end != nullptr ? std::atof(end) - unix_seconds() : 0);
  // A time that has passed was put off after this environment was made.
  return left > Seconds() ? std::optional(std::max(Seconds(), left - kTimeToRequeue))
                          : std::nullopt;
}

void fit_to_slurm(const JobFlags& flags, agent::AgentOptions& options) {
  const SlurmTask task = slurm_task();
  if (const char* name = variable({"SLURMD_NODENAME"})) {
    options.host = name;
  }
  if (const auto left = time_left_in_slurm();
      left && now() + *left < options.deadline.value_or(Instant::max())) {
    options.deadline = now() + *left;
    if (task.number == 0) {
      log_note(fmt::format("Slurm's time limit sets --max-runtime to {}", format_duration(*left)));
    }
  }
  if (task.place.on_host > 1) {
    share_host(task.place, options);
  }
  if (!flags.simulated_nodes && options.spec.nodes > 1) {
    options.spec.spares = std::max(0, task.tasks - options.spec.nodes);
  }
}

}  // namespace backstay::cli
