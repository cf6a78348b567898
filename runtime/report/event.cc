#include "runtime/report/event.h"

#include "base/units.h"

namespace backstay::report {

bool is_evaluation(std::string_view phase) {
  return phase.starts_with("eval") || phase.starts_with("valid") || phase.starts_with("test");
}

Seconds StepDone::evaluation() const {
  Seconds total{};
  for (const auto& [name, time] : phases) {
    total += is_evaluation(name) ? time : Seconds();
  }
  return total;
}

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
