#include "base/units.h"
#include "runtime/report/account_views.h"
#include "runtime/report/charts.h"

namespace backstay::report {
namespace {

// The causes' colours are Okabe and Ito's, which were chosen for colour-blind readers, and a grey.
constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5b6575; --line: #dfe3ea; --paper: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ef; --faint: #9aa4b5; --line: #333b49; --paper: #151922 }
}
body { margin: 0 auto; padding: 24px; max-width: 1120px; background: var(--paper);
  color: var(--ink); font: 14px/1.45 system-ui, sans-serif }
h1 { margin: 0; font-size: 24px } h1, p { overflow-wrap: anywhere }
h2 { margin: 22px 0 4px; font-size: 16px } h3 { margin: 0; font-size: 13px }
p { margin: 2px 0 } h2 small, h3, p, th { color: var(--faint); font-weight: 400 }
.summary { display: flex; flex-wrap: wrap; gap: 8px 40px; margin-top: 16px }
.summary b { display: block; color: var(--ink); font-size: 26px; line-height: 1.2 }
.causes { display: grid; grid-template-columns: repeat(auto-fill, minmax(250px, 1fr));
  gap: 2px 32px; margin: 4px 0; padding: 0 }
.causes li { display: grid; grid-template-columns: 18px 1fr auto 56px; align-items: center }
.causes li > :nth-child(n + 3) { text-align: right }
.causes i { width: 11px; height: 11px; border-radius: 2px; background: var(--colour) }
.training { --colour: #0072b2 } .start_up { --colour: #56b4e9 }
.checkpoint_stalls { --colour: #f0e442 } .detection { --colour: #cc79a7 }
.recovery { --colour: #d55e00 } .redone_steps { --colour: #e69f00 }
.evaluation { --colour: #009e73 } .not_running { --colour: #b4bac4 }
.wide { overflow-x: auto } svg { display: block; width: 100%; min-width: 720px }
svg text { fill: var(--faint); font-size: 12px }
.up { text-anchor: end; dominant-baseline: middle } .across { text-anchor: middle }
.grid { stroke: var(--line) } .area { fill: var(--colour); shape-rendering: crispEdges }
.incident { fill: #d55e00 } .rule { stroke: #d55e00; stroke-opacity: .45; stroke-dasharray: 3 3 }
.loss { fill: none; stroke: #0072b2; stroke-width: 1.6; stroke-linejoin: round }
.validation { fill: #009e73 } .lag { fill: #56b4e9 }
table { border-collapse: collapse } body { font-variant-numeric: tabular-nums }
th, td { padding: 4px 16px 4px 0; border-bottom: 1px solid var(--line); text-align: left;
  vertical-align: top; white-space: nowrap }
.right { text-align: right }
#incidents td:is(:nth-child(4), :last-child) { min-width: 150px; white-space: normal;
  overflow-wrap: anywhere }
)";

std::string table_element(std::string_view id, const Table& table) {
  std::string html = fmt::format(R"(<div class="wide"><table id="{}">)", id);
  const auto add_row = [&](std::string_view cell, const std::vector<std::string>& row) {
    html += "<tr>";
    for (std::size_t column = 0; column < row.size(); ++column) {
      html += fmt::format("<{0}{1}>{2}</{0}>", cell,
                          table.alignment[column] == '>' ? R"( class="right")" : "",
                          escaped(row[column]));
    }
    html += "</tr>\n";
  };
  add_row("th", table.heads);
  for (const auto& row : table.rows) {
    add_row("td", row);
  }
  return html + "</table></div>\n";
}

std::string summary(const Account& account) {
  Seconds lost{};
  for (const Incident& incident : account.incidents) {
    lost += incident.cost.total();
  }
  return fmt::format(
      R"(<div class="summary"><p><b id="goodput">{}</b>goodput</p><p><b>{}</b>wall time</p>)"
      "<p><b>{}</b>incidents</p><p><b>{}</b>lost to them</p></div>\n",
      format_share(account.goodput()), format_duration(account.wall()), account.incidents.size(),
      format_duration(lost));
}

std::string legend(const Account& account) {
  std::string html = R"(<ul class="causes">)";
  const Table causes = cause_table(account);
  for (std::size_t cause = 0; cause < kCauses.size(); ++cause) {
    html += fmt::format(R"(<li class="{}"><i></i><span>{}</span></li>)", kCauses[cause].key,
                        fmt::join(causes.rows[cause], "</span><span>"));
  }
  return html + "</ul>\n";
}

std::string section(std::string_view title, std::string_view note, std::string_view chart) {
  return fmt::format("<h2>{} <small>{}</small></h2>\n<div class=\"wide\">{}</div>\n", title, note,
                     chart);
}

std::string charts(const Account& account) {
  std::string html =
      section("Where the time went", "triangles mark incidents", timeline_chart(account)) +
      legend(account);
  if (const std::string loss = loss_chart(account); !loss.empty()) {
    html += section("Loss",
                    account.validation_losses.empty() ? "by step" : "by step; dots are validation",
                    loss);
  }
  std::string lags;
  for (const ckpt::Tier tier : account.tiers_used) {
    lags += fmt::format("<h3>{}</h3>{}\n", name_of(tier), lag_chart(account, tier));
  }
  return lags.empty() ? html : html + section("Lag", "complete steps that each tier lacked", lags);
}

}  // namespace

std::string as_page(const Account& account) {
  std::string html = fmt::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}: Backstay report</title>
<style>{1}</style>
<h1>{0}</h1>
<p id="outcome">{2}</p>
)",
                                 escaped(account.job), kStyle, escaped(describe_outcome(account)));
  if (account.spans.empty()) {
    return html;
  }
  html += fmt::format("<p>{}</p>\n", describe_period(account));
  for (const std::string& caveat : caveats_of(account)) {
    html += fmt::format("<p>{}</p>\n", escaped(caveat));
  }
  html += summary(account) + charts(account);
  if (!account.incidents.empty()) {
    html += "<h2>Incidents</h2>\n" + table_element("incidents", incident_table(account));
  }
  if (!account.hosts.empty()) {
    html += "<h2>Hosts that fail most</h2>\n" + table_element("hosts", host_table(account));
  }
  return html;
}

}  // namespace backstay::report
