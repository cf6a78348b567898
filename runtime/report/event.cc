#include "runtime/report/event.h"

#include "base/units.h"

namespace backstay::report {

std::string culprit_of(const Fault& fault) {
  if (!fault.node) {
    return "the job";
  }
  return fault.rank ? fmt::format("rank {} on node {}", *fault.rank, *fault.node)
                    : fmt::format("node {}", *fault.node);
}

std::string describe(const RolledBack& rollback) {
  std::string line = fmt::format("rolled back to step {}", rollback.step);
  if (rollback.skipped_steps > 0) {
    line += fmt::format(", skipping the data of {}", format_count(rollback.skipped_steps, "step"));
  }
  return rollback.lr ? fmt::format("{}, with --lr {}", line, *rollback.lr) : line;
}

}  // namespace backstay::report
