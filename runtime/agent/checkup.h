#pragma once

#include <string>
#include <vector>

#include "runtime/agent/options.h"

// The checks of a node that take a few system calls. Every launch and `backstay doctor` make them.
namespace backstay::agent {

enum class Severity { ok, warning, failed };

struct Finding {
  // What was checked, such as "local disk".
  std::string check;
  Severity severity = Severity::ok;
  std::string detail;
  // Bytes or operations a second, where something was timed.
  double rate = 0;
};

std::vector<Finding> check_quickly(const AgentOptions& options);

// Logs those that are not ok.
void warn_of_findings(const AgentOptions& options);

}  // namespace backstay::agent
