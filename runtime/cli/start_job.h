#pragma once

#include <string>

#include "runtime/cli/job_flags.h"

namespace backstay::cli {

// The path of a file that comes with this program, given as seen from the program's folder. Throws
// Error if it is missing.
std::string installed_file(const char* relative_path);

// With what a scheduler says of this node: Slurm's environment, and its name in BACKSTAY_HOST.
agent::AgentOptions fitted_to_host(const JobFlags& flags, agent::AgentOptions options);

// Checks the job's folders and this node, and runs this command's nodes until the job ends.
ExitStatus start_job(const JobFlags& flags, const agent::AgentOptions& resolved);

}  // namespace backstay::cli
