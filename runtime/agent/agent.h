#pragma once

#include "base/process.h"
#include "runtime/agent/options.h"

namespace backstay::agent {

// SIGCHLD, and the signals that ask a job to stop.
Signals listen_for_signals();

// Runs one node of a job until the job ends: joins or becomes its coordinator, supervises the
// node's ranks, and keeps their checkpoints. Call it before the process has other threads.
Outcome run_agent(const AgentOptions& options);

}  // namespace backstay::agent
