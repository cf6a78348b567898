#pragma once

#include "base/error.h"
#include "runtime/cli/job_flags.h"

namespace backstay::cli {

// `backstay coordinator`: holds a job's office in a process of its own, until the job ends. The
// rest of the job's flags are those of the first node that joins.
ExitStatus run_coordinator(JobFlags flags);

}  // namespace backstay::cli
