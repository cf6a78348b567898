#include "runtime/cli/slurm.h"

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <sstream>

namespace backstay::cli {
namespace {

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

}  // namespace backstay::cli
