#pragma once

#include <string>
#include <vector>

#include "runtime/cli/run_flags.h"

namespace backstay::cli {

ExitStatus run_script(JobFlags job, const RunFlags& run);

// What a program with no launcher tells the agent that it starts.
struct GuestFlags {
  int socket = -1;
  int pid = 0;
  int rank = 0;
  int ranks = 1;
  std::string launch;
  std::vector<std::string> command;
};

// Is one rank's agent, with the job flags in BACKSTAY_FLAGS. The rank is told how the job ended.
ExitStatus attend_guest(const GuestFlags& guest);

}  // namespace backstay::cli
