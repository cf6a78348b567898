#pragma once

#include <functional>

#include "base/error.h"

namespace CLI {
class App;
}

namespace backstay::cli {

// Adds `completion`, which prints a shell's completion script. At each Tab that script asks this
// program, which answers from `app` as it then is. Parsing it sets `chosen` to run it.
void add_completion_command(CLI::App& app, std::function<ExitStatus()>& chosen);

}  // namespace backstay::cli
