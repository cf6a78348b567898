#pragma once

#include <string>

#include "runtime/cli/job_flags.h"

namespace backstay::cli {

// The path of a file that comes with this program, given as seen from the program's folder. Throws
// Error if it is missing.
std::string installed_file(const char* relative_path);

// Checks the job's folders, and runs this command's nodes until the job ends.
ExitStatus start_job(const JobFlags& flags, const agent::AgentOptions& options);

}  // namespace backstay::cli
