#pragma once

#include <string>

#include "runtime/agent/options.h"
#include "runtime/train/options.h"

namespace backstay::cli {

// What `backstay train --dry-run` prints: the job as it would run, and what it would take.
std::string describe_plan(const agent::AgentOptions& job, const train::TrainOptions& training);

}  // namespace backstay::cli
