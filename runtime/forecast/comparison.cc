#include "runtime/forecast/comparison.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>
#include <utility>

#include "base/in_parallel.h"
#include "base/units.h"
#include "runtime/report/report_json.h"
#include "runtime/report/table.h"
#include "runtime/report/terminal.h"

namespace backstay::forecast {
namespace {

using coordinator::Interval;
using report::Cause;
using report::with_commas;

// As its flag takes it.
std::string text_of(const Interval& interval) {
  if (interval.kind == Interval::Kind::time) {
    const bool is_minutes = std::fmod(interval.time.count(), 60) == 0;
    return fmt::format("{:g}{}", interval.time.count() / (is_minutes ? 60 : 1),
                       is_minutes ? "m" : "s");
  }
  return interval.kind == Interval::Kind::steps ? std::to_string(interval.steps)
                                                : (interval.on() ? "auto" : "-1");
}

std::string size_of(double bytes) {
  const char* prefix = " kMGTPE";
  for (; bytes >= 1000; bytes /= 1000) {
    ++prefix;
  }
  return *prefix == ' ' ? fmt::format("{:.3g} B", bytes)
                        : fmt::format("{:.3g} {}B", bytes, *prefix);
}

}  // namespace

Comparison::Comparison(Cluster cluster, int gpus_per_node, const std::vector<Policy>& policies)
    : cluster_(std::move(cluster)), gpus_per_node_(gpus_per_node), rows_(policies.size()) {
  const int threads = std::clamp<int>(std::thread::hardware_concurrency(), 1, std::ssize(rows_));
  std::atomic<std::size_t> next = 0;
  in_parallel(threads, [&](int thread) {
    for (std::size_t row = next++; row < rows_.size(); row = next++) {
      rows_[row] = run(policies[row]);
    }
    return thread;
  });
}

Comparison::Row Comparison::run(const Policy& policy) const {
  const report::Account account = foretell(cluster_, policy);
  const double idle_nodes = cluster_.nodes * (1 - account.goodput()) + policy.spares;
  Row row{policy, account.seconds,   std::ssize(account.incidents),
          0,      account.goodput(), 24 * idle_nodes * gpus_per_node_};
  for (const report::Incident& incident : account.incidents) {
    row.redone_steps += incident.redone_steps;
  }
  return row;
}

std::string Comparison::describe_cluster() const {
  const Cluster& c = cluster_;
  const std::string faults =
      c.fault_period ? fmt::format("a fault every {}, and {:.0f}% lose a node",
                                   format_duration(*c.fault_period), 100 * c.node_loss_share)
                     : "no random faults";
  return fmt::format(
      "SIMULATED, not measured: {} GPUs on {} nodes, for {}\n"
      "  a step takes {} and a snapshot {}; state {}; network {}/s a node; storage {}/s\n"
      "  {}; detection {}, restart {}, repair {}\n",
      with_commas(c.nodes * gpus_per_node_), with_commas(c.nodes),
      c.last_step ? format_count(c.last_step->value, "step") : format_duration(c.duration),
      format_duration(c.step_time), format_duration(c.snapshot_time), size_of(c.state_bytes),
      size_of(c.network_bandwidth), size_of(c.storage_bandwidth), faults,
      format_duration(c.detection_time), format_duration(c.restart_time),
      format_duration(c.repair_time));
}

std::string Comparison::text() const {
  report::Table table{"<<<>>>>>>>>",
                      {"memory", "replica", "persistent", "spares", "faults", "stalls", "detection",
                       "recovery", "redone", "goodput", "GPU-h/day"}};
  for (const Row& row : rows_) {
    const auto time = [&](Cause cause) { return format_duration(row.seconds.of(cause)); };
    table.rows.push_back({text_of(row.policy.memory), text_of(row.policy.replica),
                          text_of(row.policy.persistent), std::to_string(row.policy.spares),
                          std::to_string(row.incidents), time(Cause::checkpoint_stalls),
                          time(Cause::detection), time(Cause::recovery), time(Cause::redone_steps),
                          report::format_share(row.goodput),
                          with_commas(row.gpu_hours_lost_daily)});
  }
  return fmt::format(
      "{}\n{}\nRecovery includes waiting for a node. GPU-h/day are those lost, with the spares' "
      "own.\n",
      describe_cluster(), table.text());
}

std::string Comparison::json() const {
  report::Json json = {{"simulated", true},
                       {"nodes", cluster_.nodes},
                       {"gpus", cluster_.nodes * gpus_per_node_},
                       {"modelled_nodes", cluster_.modelled_nodes},
                       {"seed", cluster_.seed}};
  for (const Row& row : rows_) {
    json["runs"].push_back({{"spares", row.policy.spares},
                            {"memory_interval", text_of(row.policy.memory)},
                            {"replica_interval", text_of(row.policy.replica)},
                            {"persistent_interval", text_of(row.policy.persistent)},
                            {"faults", row.incidents},
                            {"redone_steps", row.redone_steps},
                            {"wall_seconds", row.seconds.total().count()},
                            {"goodput", row.goodput},
                            {"seconds", report::by_cause(row.seconds)},
                            {"gpu_hours_lost_per_day", row.gpu_hours_lost_daily}});
  }
  return report::dump(json);
}

}  // namespace backstay::forecast
