#pragma once

#include <functional>

#include "base/error.h"

namespace CLI {
class App;
}

namespace backstay::cli {

// Adds `ckpt` and its commands. Parsing one of them sets `chosen` to run it.
void add_ckpt_commands(CLI::App& app, std::function<ExitStatus()>& chosen);

}  // namespace backstay::cli
