#pragma once

#include <optional>
#include <string>

#include "base/error.h"

// The commands that look at a job from outside, and change nothing.
namespace backstay::cli {

struct MonitorFlags {
  std::string job_dir;
  bool json = false;
  bool watch = false;
  std::optional<std::string> page;
};

// Needs only the event log.
ExitStatus run_report(const MonitorFlags& flags);
ExitStatus run_status(const MonitorFlags& flags);

}  // namespace backstay::cli
