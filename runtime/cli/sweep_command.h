#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"

namespace CLI {
class App;
}

namespace backstay::cli {

// Adds `sweep`, which runs each configuration in a folder for a few steps, and ranks them. Parsing
// it sets `chosen` to run it, by when `words` must hold the command line.
void add_sweep_command(CLI::App& app, const std::vector<std::string>& words,
                       std::function<ExitStatus()>& chosen);

}  // namespace backstay::cli
