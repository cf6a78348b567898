#pragma once

#include <functional>

#include "base/error.h"

namespace CLI {
class App;
}

namespace backstay::cli {

// Adds `doctor`, which checks and times a node or a job's nodes. Parsing it sets `chosen` to run
// it.
void add_doctor_command(CLI::App& app, std::function<ExitStatus()>& chosen);

}  // namespace backstay::cli
