#pragma once

#include "base/error.h"
#include "runtime/cli/starting_point.h"

namespace backstay::cli {

// A job that runs the built-in trainer. For a dry run, it prints the plan. Throws InputError.
agent::AgentOptions resolve_training_job(const JobFlags& flags, const train::TrainOptions& given);

// The same, after what its checkpoint or the one that it loads says of it. Unless it is a dry run,
// that one is copied into its persistent folder.
agent::AgentOptions prepare_training_job(const JobFlags& typed, train::TrainOptions given,
                                         const LoadFlags& load);

// `backstay train`: starts or resumes a job that runs the built-in trainer, and waits for its end.
ExitStatus run_train(const JobFlags& flags, const train::TrainOptions& training,
                     const LoadFlags& load = {});

}  // namespace backstay::cli
