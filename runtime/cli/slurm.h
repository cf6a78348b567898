#pragma once

#include "runtime/agent/options.h"

namespace backstay::cli {

// This process's place among the tasks that srun has started.
struct SlurmTask {
  int number = 0;
  int tasks = 1;
  agent::Task place;
};

// The only task, outside a step: in a batch script's own shell, say.
SlurmTask slurm_task();

}  // namespace backstay::cli
