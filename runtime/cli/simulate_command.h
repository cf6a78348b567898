#pragma once

#include <functional>

#include "base/error.h"

namespace CLI {
class App;
}

namespace backstay::cli {

// If it is the one that is given, it puts its action in `chosen`.
void add_simulate_command(CLI::App& app, std::function<ExitStatus()>& chosen);

}  // namespace backstay::cli
