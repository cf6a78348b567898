#pragma once

#include <string>

#include "runtime/coordinator/job_spec.h"
#include "runtime/report/terminal.h"

namespace backstay::coordinator {

// All that a coordinator needs from the command line, as it travels in a Join.
struct Job {
  JobSpec spec;
  report::Billing billing;
};

std::string encode_job(const Job& job);
// Throws Error.
Job decode_job(const std::string& bytes);

}  // namespace backstay::coordinator
