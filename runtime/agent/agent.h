#pragma once

#include "runtime/agent/options.h"

namespace backstay::agent {

// Runs one node of a job until the job ends: joins or becomes its coordinator, supervises the
// node's ranks, and keeps their checkpoints. Call it before the process has other threads.
Outcome run_agent(const AgentOptions& options);

}  // namespace backstay::agent
