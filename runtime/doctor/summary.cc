#include "runtime/doctor/summary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "base/units.h"

namespace backstay::doctor {
namespace {

constexpr std::size_t kHostsNamed = 8;

const char* name_of(Severity severity) {
  return std::array{"ok", "warning", "failed"}.at(static_cast<int>(severity));
}

std::vector<std::string> checks_in(const std::vector<HostFinding>& findings) {
  std::vector<std::string> checks;
  for (const HostFinding& finding : findings) {
    if (std::ranges::count(checks, finding.check) == 0) {
      checks.push_back(finding.check);
    }
  }
  return checks;
}

std::string name_hosts(std::vector<std::string> hosts) {
  std::ranges::sort(hosts);
  hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
  if (const std::size_t count = hosts.size(); count > kHostsNamed) {
    hosts.resize(kHostsNamed);
    hosts.push_back(fmt::format("{} more", count - kHostsNamed));
  }
  return fmt::format("{}: ", fmt::join(hosts, ", "));
}

std::string describe_check(const std::string& check, const std::vector<HostFinding>& findings,
                           int nodes) {
  const auto line = [&](Severity severity, const std::string& text) {
    return fmt::format("{:9}{:19}{}\n", name_of(severity), check, text);
  };
  std::map<std::pair<Severity, std::string>, std::vector<std::string>, std::greater<>> amiss;
  std::vector<const HostFinding*> sound;
  for (const HostFinding& finding : findings) {
    if (finding.check == check && finding.severity == Severity::ok) {
      sound.push_back(&finding);
    } else if (finding.check == check) {
      amiss[{finding.severity, finding.detail}].push_back(finding.host);
    }
  }
  std::string text;
  for (const auto& [what, hosts] : amiss) {
    text += line(what.first, (nodes > 1 ? name_hosts(hosts) : "") + what.second);
  }
  if (!sound.empty()) {
    const HostFinding& shown = *std::ranges::min(sound, {}, &HostFinding::rate);
    const bool is_slowest = shown.rate > 0 && sound.size() > 1;
    text += line(Severity::ok,
                 fmt::format("{}{}{}", nodes > 1 ? name_hosts({shown.host}) : "", shown.detail,
                             is_slowest ? fmt::format(" (the slowest of {})", sound.size()) : ""));
  }
  return text;
}

std::int64_t count_of(const std::vector<HostFinding>& findings, Severity severity) {
  return std::ranges::count(findings, severity, &HostFinding::severity);
}

}  // namespace

void mark_laggards(std::vector<HostFinding>& findings) {
  for (const std::string& check : checks_in(findings)) {
    std::vector<HostFinding*> timed;
    for (HostFinding& finding : findings) {
      if (finding.check == check && finding.rate > 0) {
        timed.push_back(&finding);
      }
    }
    std::ranges::sort(timed, {}, &HostFinding::rate);
    for (HostFinding* finding : timed) {
      const double share = finding->rate / timed[timed.size() / 2]->rate;
      if (timed.size() >= 3 && share < 0.5) {
        finding->severity = std::max(finding->severity, Severity::warning);
        finding->detail += fmt::format(": only {:.0f}% of the median", 100 * share);
      }
    }
  }
}

std::string summary_as_text(const std::vector<HostFinding>& findings, int nodes) {
  std::string text;
  for (const std::string& check : checks_in(findings)) {
    text += describe_check(check, findings, nodes);
  }
  return fmt::format("{}{}: {}, {}\n", text, format_count(nodes, "node"),
                     format_count(count_of(findings, Severity::failed), "failure"),
                     format_count(count_of(findings, Severity::warning), "warning"));
}

std::string summary_as_json(const std::vector<HostFinding>& findings, int nodes) {
  using json = nlohmann::ordered_json;
  json summary{{"nodes", nodes},
               {"failures", count_of(findings, Severity::failed)},
               {"warnings", count_of(findings, Severity::warning)}};
  for (const HostFinding& finding : findings) {
    summary["findings"].push_back({{"host", finding.host},
                                   {"check", finding.check},
                                   {"severity", name_of(finding.severity)},
                                   {"detail", finding.detail},
                                   {"rate", finding.rate > 0 ? json(finding.rate) : json()}});
  }
  return summary.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

}  // namespace backstay::doctor
