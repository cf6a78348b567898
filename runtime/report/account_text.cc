#include <fmt/chrono.h>

#include "base/units.h"
#include "runtime/report/account_views.h"
#include "runtime/report/event.h"
#include "runtime/report/terminal.h"

namespace backstay::report {
namespace {

constexpr std::size_t kMostHosts = 10;

std::string utc(double unix_time) {
  return fmt::format("{:%Y-%m-%d %H:%M:%S}", fmt::gmtime(static_cast<std::time_t>(unix_time)));
}

std::string culprit_in(const Incident& incident) {
  const std::string who = incident.node
                              ? culprit_of(Fault{.node = incident.node, .rank = incident.rank})
                          : incident.rank ? fmt::format("rank {}", *incident.rank)
                                          : "-";
  return incident.host.empty() ? who : fmt::format("{} ({})", who, incident.host);
}

std::string source_of(const Incident& incident) {
  if (!incident.restored) {
    return "-";
  }
  std::string tiers;
  for (const ckpt::Tier tier : incident.sources) {
    tiers += fmt::format("{}{}", tiers.empty() ? "" : "+", name_of(tier));
  }
  return tiers.empty() ? "nothing" : tiers;
}

}  // namespace

std::string describe_outcome(const Account& account) {
  const Status& status = account.status;
  if (status.state == JobState::not_running) {
    return "nothing has run yet";
  }
  const bool has_ended = status.state >= JobState::stopped;
  return fmt::format("{}{} at step {}{}", has_ended ? "" : "last seen ", name_of(status.state),
                     status.step, account.failure.empty() ? "" : ": " + account.failure);
}

std::string describe_period(const Account& account) {
  return fmt::format("{} from {} UTC", format_duration(account.wall()), utc(account.begin));
}

std::vector<std::string> caveats_of(const Account& account) {
  std::vector<std::string> caveats;
  if (account.lags.empty() && !account.spans.empty()) {
    caveats.emplace_back(
        "No step was reported, so no time counts as training. A script reports its steps through "
        "backstay.Job.");
  }
  if (account.unreadable_lines > 0) {
    caveats.push_back(fmt::format("Passed over {} of the log.",
                                  format_count(account.unreadable_lines, "unreadable line")));
  }
  return caveats;
}

Table cause_table(const Account& account) {
  Table table{"<>>", {"cause", "time", "share"}};
  for (std::size_t cause = 0; cause < kCauses.size(); ++cause) {
    const Seconds time = account.seconds[cause];
    table.rows.push_back({std::string(kCauses[cause].label), format_duration(time),
                          format_share(account.share(time))});
  }
  return table;
}

Table incident_table(const Account& account) {
  Table table{
      "<><<<>><",
      {"time (UTC)", "step", "kind", "culprit", "restored from", "redone", "cost", "reason"}};
  for (const Incident& incident : account.incidents) {
    table.rows.push_back({utc(incident.time), fmt::format("{}", incident.step), incident.kind,
                          culprit_in(incident), source_of(incident),
                          std::to_string(incident.redone_steps),
                          format_duration(incident.cost.total()), incident.reason});
  }
  return table;
}

Table host_table(const Account& account) {
  Table table{"<>>", {"host", "incidents", "cost"}};
  for (const HostRecord& record : account.hosts) {
    if (table.rows.size() < kMostHosts) {
      table.rows.push_back(
          {record.host, std::to_string(record.incidents), format_duration(record.cost)});
    }
  }
  return table;
}

std::string as_text(const Account& account) {
  std::string text = printable(fmt::format("job {}: {}", account.job, describe_outcome(account)));
  if (account.spans.empty()) {
    return text + "\n";
  }
  text += fmt::format("\n{}; goodput {}\n\n{}", describe_period(account),
                      format_share(account.goodput()), cause_table(account).text());
  if (!account.incidents.empty()) {
    text += fmt::format("\n{}\n{}", format_count(std::ssize(account.incidents), "incident"),
                        incident_table(account).text());
  }
  if (!account.hosts.empty()) {
    text += "\nhosts that fail most\n" + host_table(account).text();
  }
  for (const std::string& caveat : caveats_of(account)) {
    text += "\n" + caveat + "\n";
  }
  return text;
}

}  // namespace backstay::report
