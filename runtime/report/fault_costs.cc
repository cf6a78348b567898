#include "runtime/report/fault_costs.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/fd.h"
#include "runtime/report/event_log.h"

namespace backstay::report {
namespace {

using nlohmann::json;

// A line that a crash tore is passed over.
std::vector<json> read_events(const std::filesystem::path& job_dir) {
  std::vector<json> events;
  std::istringstream lines(read_file(job_dir / kEventLogName));
  for (std::string line; std::getline(lines, line);) {
    if (json event = json::parse(line, nullptr, false); event.is_object()) {
      events.push_back(std::move(event));
    }
  }
  return events;
}

Seconds median_step(const std::vector<json>& events) {
  std::vector<double> gaps;
  std::optional<double> before;
  for (const json& event : events) {
    if (event.at("event") == "step") {
      const double time = event.at("time");
      if (before) {
        gaps.push_back(time - *before);
      }
      before = time;
    }
  }
  std::ranges::sort(gaps);
  return Seconds(gaps.empty() ? 0 : gaps[gaps.size() / 2]);
}

void account(const json& event, FaultCost& cost) {
  const std::string name = event.at("event");
  if (name == "fault") {
    cost.seen_as.insert(event.at("kind").get<std::string>());
  } else if (name == "stopping" || name == "stopped" || name == "warning") {
    cost.seen_as.insert(name == "warning" ? name : "stop");
  } else if (name == "restored") {
    // With no fault before it, the whole job was started again.
    if (cost.seen_as.empty() || cost.seen_as == std::set<std::string>{"warning"}) {
      cost.seen_as.insert("restart");
    }
    const std::set<std::string> sources = event.at("sources");
    cost.sources.insert(sources.begin(), sources.end());
  }
}

}  // namespace

LogSummary summarise_log(const std::filesystem::path& job_dir, std::optional<Seconds> usual_step) {
  const std::vector<json> events = read_events(job_dir);
  LogSummary summary{usual_step.value_or(median_step(events))};
  Step highest;
  double struck_at = 0;
  for (const json& event : events) {
    const double time = event.at("time");
    FaultCost* const cost = summary.costs.empty() ? nullptr : &summary.costs.back();
    summary.faults += event.at("event") == "fault" ? 1 : 0;
    if (event.at("event") == "fault_injected") {
      summary.costs.push_back({event.at("kind"), highest});
      struck_at = time;
    } else if (event.at("event") == "step") {
      const Step step(event.at("step").get<std::int64_t>());
      if (cost != nullptr) {
        cost->redone_steps += step <= highest ? 1 : 0;
        const Seconds useful = summary.usual_step * (std::max(highest, step) - cost->step);
        cost->lost = std::max(Seconds(), Seconds(time - struck_at) - useful);
      }
      highest = std::max(highest, step);
    } else if (event.value("kind", "") == "rank_slow") {
      // It takes many steps to see, by when other faults have come.
      const auto slowed = std::ranges::find(summary.costs.rbegin(), summary.costs.rend(),
                                            "rank_slow", &FaultCost::kind);
      if (slowed != summary.costs.rend()) {
        slowed->seen_as.insert("rank_slow");
      }
    } else if (cost != nullptr) {
      account(event, *cost);
    }
  }
  return summary;
}

}  // namespace backstay::report
