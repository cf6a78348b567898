#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"

// The commands that act on a job from outside. They find it through its folder, and need its
// secret.
namespace backstay::cli {

struct OperatorFlags {
  std::string job_dir;
  std::string fault;
  std::int64_t step = 0;
  std::int64_t skip_steps = 0;
  std::optional<double> lr;
};

// An encoded report::Status, or nothing if the job is not running.
std::optional<std::string> ask_for_status(const std::string& job_dir);

// Returns once the job has saved and ended.
ExitStatus run_stop(const OperatorFlags& flags);
ExitStatus run_inject(const OperatorFlags& flags);
// Whether or not the job is running. Returns once the rollback is durable.
ExitStatus run_rollback(const OperatorFlags& flags);

}  // namespace backstay::cli
