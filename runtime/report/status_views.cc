#include "runtime/report/status_views.h"

#include <algorithm>
#include <map>

#include "base/units.h"
#include "runtime/report/report_json.h"
#include "runtime/report/table.h"
#include "runtime/report/terminal.h"

namespace backstay::report {
namespace {

constexpr std::size_t kMostRows = 32;
// Four heartbeats.
constexpr Seconds kNotableSilence{2};

std::string headline(const Sighting& sighting) {
  const Status& status = sighting.status;
  std::string state(name_of(status.state));
  std::ranges::replace(state, '_', ' ');
  std::string line = fmt::format("job {}: {} at step {}", sighting.job, state, status.step);
  if (status.last_step) {
    line += fmt::format(" of {}", *status.last_step);
  }
  if (status.loss) {
    line += fmt::format("; loss {:.4f}", *status.loss);
  }
  if (status.step_time > Seconds() && status.state < JobState::stopped) {
    line += fmt::format("; {} a step", format_duration(status.step_time));
  }
  return printable(line) + "\n" +
         (sighting.remark.empty() ? "" : printable(sighting.remark) + "\n");
}

// "0-2 computing, 3 eval".
std::string describe(const std::vector<RankStatus>& ranks) {
  std::vector<std::string> runs;
  for (auto first = ranks.begin(); first != ranks.end();) {
    const auto end = std::find_if(
        first, ranks.end(), [&](const RankStatus& rank) { return rank.phase != first->phase; });
    runs.push_back(end - first == 1
                       ? fmt::format("{} {}", first->rank, first->phase)
                       : fmt::format("{}-{} {}", first->rank, (end - 1)->rank, first->phase));
    first = end;
  }
  return fmt::format("{}", fmt::join(runs, ", "));
}

bool is_notable(const AgentStatus& agent) {
  return agent.hosts_coordinator || agent.silent_for > kNotableSilence ||
         std::ranges::any_of(agent.ranks, [](const RankStatus& rank) {
           return rank.phase != "computing" && rank.phase != "waiting";
         });
}

std::string describe_agents(const Status& status) {
  std::map<std::string, int> phases;
  std::vector<const AgentStatus*> shown;
  for (const AgentStatus& agent : status.agents) {
    shown.push_back(&agent);
    for (const RankStatus& rank : agent.ranks) {
      ++phases[rank.phase];
    }
  }
  std::string text =
      fmt::format("{} of {}, {}", status.nodes - status.nodes_missing,
                  format_count(status.nodes, "node"), format_count(status.spares, "spare"));
  for (const auto& [phase, count] : phases) {
    text += printable(fmt::format("; {} {}", format_count(count, "rank"), phase));
  }
  if (shown.size() > kMostRows) {
    std::ranges::stable_partition(shown,
                                  [](const AgentStatus* agent) { return is_notable(*agent); });
    shown.resize(kMostRows);
  }
  Table table{"><><<", {"node", "host", "pid", "ranks", ""}};
  for (const AgentStatus* agent : shown) {
    table.rows.push_back({agent->node ? fmt::format("{}", *agent->node) : "spare", agent->host,
                          std::to_string(agent->pid), describe(agent->ranks),
                          agent->silent_for > kNotableSilence
                              ? "silent for " + format_duration(agent->silent_for)
                              : (agent->hosts_coordinator ? "coordinator" : "")});
  }
  text += "\n" + table.text();
  const std::size_t hidden = status.agents.size() - shown.size();
  return hidden == 0 ? text : text + fmt::format("  and {} more; --json has them all\n", hidden);
}

Table tier_table(const Status& status) {
  Table table{"<>>", {"tier", "newest step", "behind"}};
  for (int tier = 0; tier < std::ssize(status.newest); ++tier) {
    const auto step = status.newest[tier];
    table.rows.push_back(
        {std::string(name_of(ckpt::Tier{tier})), step ? fmt::format("{}", *step) : "-",
         step ? std::to_string(std::max<std::int64_t>(0, status.step - *step)) : "-"});
  }
  return table;
}

std::string describe_fallback(const Exposure& exposure) {
  return exposure.source ? fmt::format("step {} ({})", exposure.step, name_of(*exposure.source))
                         : "the start";
}

Table exposure_table(const Status& status) {
  constexpr std::array kFaults = {"a rank dies", "a node is lost", "every process dies",
                                  "every node is lost"};
  Table table{"<<>>", {"if, now,", "it goes back to", "steps lost", "work lost"}};
  for (const Exposure& exposure : exposure_of(status)) {
    table.rows.push_back({kFaults.at(table.rows.size()), describe_fallback(exposure),
                          std::to_string(exposure.lost_steps),
                          format_duration(exposure.lost_time)});
  }
  return table;
}

Json fields(const AgentStatus& agent) {
  Json json = {{"node", or_null(agent.node)},
               {"host", agent.host},
               {"pid", agent.pid},
               {"coordinator", agent.hosts_coordinator},
               {"silent_seconds", agent.silent_for.count()},
               {"ranks", Json::array()}};
  for (const RankStatus& rank : agent.ranks) {
    json["ranks"].push_back({{"rank", rank.rank.value}, {"pid", rank.pid}, {"phase", rank.phase}});
  }
  return json;
}

}  // namespace

std::string as_text(const Sighting& sighting) {
  const Status& status = sighting.status;
  if (status.state < JobState::stopped) {
    return fmt::format("{}\n{}\n{}\n{}", headline(sighting), describe_agents(status),
                       tier_table(status).text(), exposure_table(status).text());
  }
  return fmt::format("{}\n{}\nits command would go on from {}\n", headline(sighting),
                     tier_table(status).text(), describe_fallback(exposure_of(status).front()));
}

std::string as_json(const Sighting& sighting, int indent) {
  const Status& status = sighting.status;
  Json json = {{"job", sighting.job},
               {"state", name_of(status.state)},
               {"live", sighting.is_live},
               {"remark", sighting.remark},
               {"step", status.step.value},
               {"max_steps", or_null(status.last_step)},
               {"loss", status.loss ? Json(*status.loss) : Json()},
               {"step_seconds", status.step_time.count()},
               {"nodes_missing", status.nodes_missing},
               {"nodes", Json::array()},
               {"spares", Json::array()}};
  for (const AgentStatus& agent : status.agents) {
    json[agent.node ? "nodes" : "spares"].push_back(fields(agent));
  }
  for (int tier = 0; tier < std::ssize(status.newest); ++tier) {
    json["tiers"][std::string(name_of(ckpt::Tier{tier}))] = or_null(status.newest[tier]);
  }
  for (const Exposure& exposure : exposure_of(status)) {
    json["at_risk"][std::string(exposure.fault)] = {
        {"step", exposure.step.value},
        {"source", exposure.source ? Json(name_of(*exposure.source)) : Json()},
        {"lost_steps", exposure.lost_steps},
        {"lost_seconds", exposure.lost_time.count()}};
  }
  return dump(json, indent);
}

}  // namespace backstay::report
