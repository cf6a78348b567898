#pragma once

#include "runtime/cli/job_flags.h"

namespace backstay::cli {

// This process's place among the tasks that srun has started.
struct SlurmTask {
  int number = 0;
  int tasks = 1;
  agent::Task place;
};

// The only task, outside a step: in a batch script's own shell, say.
SlurmTask slurm_task();

// Makes each of a step's tasks a node, unless the flags give the number of nodes.
JobFlags laid_out_by_slurm(JobFlags flags);

// Takes from Slurm's environment the host's name, the deadline, the spares to expect, and this
// task's share of its host. It may reorder CUDA_VISIBLE_DEVICES. Outside Slurm it does nothing.
void fit_to_slurm(const JobFlags& flags, agent::AgentOptions& options);

// The time until Slurm ends the allocation, less what a batch script needs to requeue it.
std::optional<Seconds> time_left_in_slurm();

}  // namespace backstay::cli
