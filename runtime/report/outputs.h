#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace backstay::report {

// What a job's coordinator writes and serves, besides the event log and the terminal.
struct Outputs {
  // Empty for a folder in the job's own.
  std::optional<std::string> tensorboard_dir;
  std::optional<std::string> trace_name;
  // The trace has one save of each tier in so many steps.
  std::int64_t traced_save_interval = 1;
  // HOST:PORT.
  std::optional<std::string> metrics_address;
};

}  // namespace backstay::report
