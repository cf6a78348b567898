#include "runtime/report/fault_costs.h"

#include <algorithm>

#include "base/overloaded.h"
#include "runtime/report/event_log.h"
#include "runtime/report/event_reader.h"

namespace backstay::report {
namespace {

Seconds median_step(const std::filesystem::path& log) {
  std::vector<double> gaps;
  std::optional<double> before;
  read_events(log, [&](const Event& event, double time) {
    if (std::holds_alternative<StepDone>(event)) {
      if (before) {
        gaps.push_back(time - *before);
      }
      before = time;
    }
  });
  std::ranges::sort(gaps);
  return Seconds(gaps.empty() ? 0 : gaps[gaps.size() / 2]);
}

void account(const Event& event, FaultCost& cost) {
  const auto on_restore = [&](const Restored& restored) {
    // With no fault before it, the whole job was started again.
    if (cost.seen_as.empty() || cost.seen_as == std::set<std::string>{"warning"}) {
      cost.seen_as.insert("restart");
    }
    for (const ckpt::Tier tier : restored.sources) {
      cost.sources.emplace(name_of(tier));
    }
  };
  std::visit(Overloaded{[&](const Fault& fault) { cost.seen_as.emplace(name_of(fault.kind)); },
                        [&](const Stopping&) { cost.seen_as.insert("stop"); },
                        [&](const Stopped&) { cost.seen_as.insert("stop"); },
                        [&](const Warning&) { cost.seen_as.insert("warning"); }, on_restore,
                        [](const auto&) {}},
             event);
}

}  // namespace

LogSummary summarise_log(const std::filesystem::path& job_dir, std::optional<Seconds> usual_step) {
  const std::filesystem::path log = job_dir / kEventLogName;
  LogSummary summary{usual_step ? *usual_step : median_step(log)};
  Step highest;
  double struck_at = 0;
  read_events(log, [&](const Event& event, double time) {
    FaultCost* const cost = summary.costs.empty() ? nullptr : &summary.costs.back();
    const auto* fault = std::get_if<Fault>(&event);
    summary.faults += fault != nullptr ? 1 : 0;
    if (const auto* injected = std::get_if<FaultInjected>(&event)) {
      summary.costs.push_back({std::string(name_of(injected->kind)), highest});
      struck_at = time;
    } else if (const auto* done = std::get_if<StepDone>(&event)) {
      if (cost != nullptr) {
        cost->redone_steps += done->step <= highest ? 1 : 0;
        const Seconds useful = summary.usual_step * (std::max(highest, done->step) - cost->step);
        cost->lost = std::max(Seconds(), Seconds(time - struck_at) - useful);
      }
      highest = std::max(highest, done->step);
    } else if (fault != nullptr && fault->kind == FaultKind::rank_slow) {
      // It takes many steps to see, by when other faults have come.
      const auto slowed = std::ranges::find(summary.costs.rbegin(), summary.costs.rend(),
                                            "rank_slow", &FaultCost::kind);
      if (slowed != summary.costs.rend()) {
        slowed->seen_as.insert("rank_slow");
      }
    } else if (cost != nullptr) {
      account(event, *cost);
    }
  });
  return summary;
}

}  // namespace backstay::report
