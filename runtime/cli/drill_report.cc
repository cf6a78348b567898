#include "runtime/cli/drill_report.h"

#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>

#include "base/units.h"

namespace backstay::cli {
namespace {

// How each kind that must not go unnoticed may show. The others need no recovery.
const std::map<std::string, std::set<std::string>> kSigns = {
    {"rank_killed", {"rank_killed"}},
    {"rank_hung", {"rank_hung", "rank_stuck"}},
    {"rank_stuck", {"rank_stuck"}},
    {"node_lost", {"node_lost", "restart"}},
    {"node_frozen", {"node_lost", "restart"}},
    {"coordinator_killed", {"node_lost", "coordinator_killed", "restart"}},
    {"preempt", {"stop"}},
    {"nan", {"nan"}},
    {"bit_flip", {"bit_flip"}}};

// A job that was stopping already may end before a fault can show.
bool went_unseen(const report::FaultCost& cost) {
  const auto signs = kSigns.find(cost.kind);
  return signs != kSigns.end() && !cost.seen_as.contains("stop") &&
         std::ranges::find_first_of(cost.seen_as, signs->second) == cost.seen_as.end();
}

std::string listed(const std::set<std::string>& words) {
  return words.empty() ? "-" : fmt::format("{}", fmt::join(words, "+"));
}

void print_table(const DrillResult& result) {
  constexpr const char* kRow = "{:>6}  {:<18}  {:<18}  {:<16}  {:>6}  {:>8}\n";
  fmt::print(kRow, "step", "fault", "seen as", "restored from", "redone", "cost");
  Seconds total{};
  for (const report::FaultCost& cost : result.storm.costs) {
    fmt::print(kRow, cost.step.value, cost.kind, listed(cost.seen_as), listed(cost.sources),
               cost.redone_steps, format_duration(cost.lost));
    total += cost.lost;
  }
  fmt::print("\n{} cost {}; an undisturbed step takes {}\n",
             format_count(std::ssize(result.storm.costs), "fault"), format_duration(total),
             format_duration(result.calm.usual_step));
  const std::vector<std::string> objections = result.objections();
  if (objections.empty()) {
    fmt::print("passed: both runs end with digest {}\n", result.calm_digest);
  }
  for (const std::string& objection : objections) {
    fmt::print("FAILED: {}\n", objection);
  }
}

}  // namespace

std::vector<std::string> DrillResult::objections() const {
  std::vector<std::string> found;
  if (storm_digest.empty()) {
    found.emplace_back("the job didn't get through the storm");
  } else if (storm_digest != calm_digest) {
    found.push_back(fmt::format("the storm ends with digest {}, and the undisturbed run with {}",
                                storm_digest, calm_digest));
  } else if (std::ssize(storm.costs) < planned_faults) {
    found.push_back(fmt::format("the log has only {} of {} faults. Do all nodes share --log-dir?",
                                storm.costs.size(), planned_faults));
  }
  if (calm.faults > 0) {
    found.push_back(
        fmt::format("the undisturbed run had {} of its own", format_count(calm.faults, "fault")));
  }
  for (const report::FaultCost& cost : storm.costs) {
    if (went_unseen(cost)) {
      found.push_back(fmt::format("{} at step {} was not detected", cost.kind, cost.step));
    }
  }
  return found;
}

void print_drill(const DrillResult& result, bool as_json) {
  if (!as_json) {
    return print_table(result);
  }
  nlohmann::ordered_json json = {{"passed", result.objections().empty()},
                                 {"objections", result.objections()},
                                 {"undisturbed_digest", result.calm_digest},
                                 {"digest", result.storm_digest},
                                 {"step_seconds", result.calm.usual_step.count()},
                                 {"faults", nlohmann::ordered_json::array()}};
  for (const report::FaultCost& cost : result.storm.costs) {
    json["faults"].push_back({{"step", cost.step.value},
                              {"kind", cost.kind},
                              {"seen_as", cost.seen_as},
                              {"sources", cost.sources},
                              {"redone_steps", cost.redone_steps},
                              {"seconds", cost.lost.count()}});
  }
  fmt::print("{}\n", json.dump(2));
}

}  // namespace backstay::cli
