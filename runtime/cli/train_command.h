#pragma once

#include "base/error.h"
#include "runtime/cli/job_flags.h"
#include "runtime/train/options.h"

namespace backstay::cli {

// A job that runs the built-in trainer. For a dry run, it prints the plan. Throws InputError.
agent::AgentOptions resolve_training_job(const JobFlags& flags, const train::TrainOptions& given);

// `backstay train`: starts or resumes a job that runs the built-in trainer, and waits for its end.
ExitStatus run_train(const JobFlags& flags, const train::TrainOptions& training);

}  // namespace backstay::cli
