#pragma once

#include <string>

#include "runtime/report/status.h"

namespace backstay::report {

// A status, and how it was come by.
struct Sighting {
  std::string job;
  Status status;
  // From the coordinator, rather than from the event log.
  bool is_live = false;
  // Why it failed, or why its coordinator couldn't be asked.
  std::string remark;
};

std::string as_text(const Sighting& sighting);
// An indent of -1 gives one line.
std::string as_json(const Sighting& sighting, int indent);

}  // namespace backstay::report
