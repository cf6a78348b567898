#pragma once

#include "runtime/agent/options.h"

namespace backstay::agent {

// Runs a job's nodes and spares as agent processes on this machine, each its own host. Like a
// scheduler, it replaces a lost host with an empty one if `replace` is set. Call it before the
// process has other threads.
Outcome simulate_nodes(const AgentOptions& options, int hosts, bool replace);

}  // namespace backstay::agent
