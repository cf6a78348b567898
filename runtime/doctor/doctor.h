#pragma once

#include <string>
#include <vector>

#include "runtime/agent/checkup.h"

namespace backstay::doctor {

using agent::Finding;
using agent::Severity;

struct DoctorOptions {
  // The job whose nodes are examined. Only its folders, addresses and layout count.
  agent::AgentOptions job;
  // How many doctors are to meet.
  int nodes = 1;
  // "cpu" or "cuda", and the ranks that this node brings to the all-reduce.
  std::string device;
  int ranks = 1;
  // The path of backstay-probe.
  std::string probe;
  // What each timing moves: a multiple of a MiB.
  std::uint64_t bytes = 0;
  bool json = false;
};

// Checks and times this node, together with the others. One of them prints all nodes' findings,
// and each returns `failed` if any check did. SIGPIPE must be ignored.
ExitStatus examine(const DoctorOptions& options);

}  // namespace backstay::doctor
