#pragma once

#include <functional>

#include "base/error.h"

namespace CLI {
class App;
}

namespace backstay::cli {

// Adds `data`. Parsing it sets `chosen` to become the program backstay-data, with all that follows.
void add_data_command(CLI::App& app, std::function<ExitStatus()>& chosen);

}  // namespace backstay::cli
