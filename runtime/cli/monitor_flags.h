#pragma once

#include <functional>

#include "base/error.h"
#include "runtime/report/outputs.h"

namespace CLI {
class App;
}

namespace backstay::cli {

// For a command that runs a job: TensorBoard, the trace and the metrics. `outputs` must outlive
// the parsing.
void add_monitor_flags(CLI::App& command, report::Outputs& outputs);

// `report` and `status`. The one that is given puts its action in `chosen`.
void add_monitor_commands(CLI::App& app, std::function<ExitStatus()>& chosen);

}  // namespace backstay::cli
