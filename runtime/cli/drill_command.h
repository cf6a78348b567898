#pragma once

#include <functional>

#include "base/error.h"

namespace CLI {
class App;
}

namespace backstay::cli {

// Adds `drill`, which runs a job undisturbed and under a storm of faults, and compares the two.
// Parsing it sets `chosen` to run it.
void add_drill_command(CLI::App& app, std::function<ExitStatus()>& chosen);

}  // namespace backstay::cli
