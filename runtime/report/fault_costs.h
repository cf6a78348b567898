#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/ids.h"

// What injected faults cost, read from a job's event log.
namespace backstay::report {

// All that happened from one injection until the next.
struct FaultCost {
  std::string kind;
  // The last step that was complete before it.
  Step step;
  // The kinds of the faults that were detected, and "stop", "restart" or "warning" for those.
  std::set<std::string> seen_as;
  std::set<std::string> sources;
  std::int64_t redone_steps = 0;
  // Beyond what the new steps would have taken at the usual pace.
  Seconds lost{};
};

struct LogSummary {
  // Between two steps, the median. 0 with fewer than two.
  Seconds usual_step{};
  int faults = 0;
  std::vector<FaultCost> costs;
};

// Costs are against `usual_step`, or the log's own.
LogSummary summarise_log(const std::filesystem::path& job_dir,
                         std::optional<Seconds> usual_step = {});

}  // namespace backstay::report
