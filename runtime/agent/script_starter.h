#pragma once

#include <memory>

#include "runtime/agent/starter.h"

namespace backstay::agent {

// Starts a script's ranks as torchrun would: warm if it can, and otherwise cold.
std::unique_ptr<Starter> create_script_starter(const AgentOptions& options);

}  // namespace backstay::agent
