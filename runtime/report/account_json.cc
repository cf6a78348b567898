#include "runtime/report/account_views.h"
#include "runtime/report/report_json.h"

namespace backstay::report {
namespace {

Json fields(const Incident& incident) {
  Json sources = Json::array();
  for (const ckpt::Tier tier : incident.sources) {
    sources.push_back(name_of(tier));
  }
  return {{"time", incident.time},
          {"step", incident.step.value},
          {"kind", incident.kind},
          {"reason", incident.reason},
          {"node", or_null(incident.node)},
          {"rank", or_null(incident.rank)},
          {"host", incident.host.empty() ? Json() : Json(incident.host)},
          {"restored_step", or_null(incident.restored)},
          {"sources", sources},
          {"redone_steps", incident.redone_steps},
          {"cost_seconds", incident.cost.total().count()},
          {"seconds", by_cause(incident.cost)}};
}

}  // namespace

std::string as_json(const Account& account) {
  Json json = {{"job", account.job},
               {"state", name_of(account.status.state)},
               {"step", account.status.step.value},
               {"began", account.begin},
               {"wall_seconds", account.wall().count()},
               {"goodput", account.goodput()},
               {"seconds", by_cause(account.seconds)},
               {"incidents", Json::array()},
               {"hosts", Json::array()},
               {"unreadable_lines", account.unreadable_lines}};
  for (const Incident& incident : account.incidents) {
    json["incidents"].push_back(fields(incident));
  }
  for (const HostRecord& record : account.hosts) {
    json["hosts"].push_back({{"host", record.host},
                             {"incidents", record.incidents},
                             {"cost_seconds", record.cost.count()}});
  }
  return dump(json);
}

}  // namespace backstay::report
