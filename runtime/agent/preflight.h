#pragma once

#include <optional>

#include "runtime/agent/options.h"

namespace backstay::agent {

// Throws Error unless a file can be made in the folder and, for a job of several nodes, only once.
void check_writable(const std::filesystem::path& folder, const AgentOptions& options);

// Checks a launch against what is on disk, before any process starts: that the job's checkpoints
// are its own and that its folders can be written. Returns the step at which the job finished, if
// it already has. Throws InputError, and never deletes anything that it didn't make.
std::optional<Step> preflight(const AgentOptions& options);

}  // namespace backstay::agent
