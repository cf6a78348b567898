#pragma once

#include <string>
#include <vector>

#include "runtime/report/fault_costs.h"

namespace backstay::cli {

struct DrillResult {
  int planned_faults = 0;
  report::LogSummary calm;
  report::LogSummary storm;
  std::string calm_digest;
  // Empty if the job didn't finish.
  std::string storm_digest;

  // Why the drill has failed, if it has.
  std::vector<std::string> objections() const;
};

void print_drill(const DrillResult& result, bool as_json);

}  // namespace backstay::cli
