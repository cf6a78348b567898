#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/coordinator/injection.h"
#include "runtime/coordinator/interval.h"
#include "runtime/report/account.h"

// What a job would lose to faults, by the real coordinator's decisions on a modelled cluster.
namespace backstay::forecast {

struct Cluster {
  int nodes = 1;
  // The agents that stand for them. Nodes are alike, so few decide as all would.
  int modelled_nodes = 1;
  Seconds step_time{};
  // What a snapshot adds to a step.
  Seconds snapshot_time{};
  // Of the whole job, shared evenly among the nodes.
  double state_bytes = 0;
  // Bytes a second: of one node's link, and of the persistent store in all.
  double network_bandwidth = 0;
  double storage_bandwidth = 0;

  // The mean, over the whole job. Nothing for only the injected faults.
  std::optional<Seconds> fault_period;
  // Of those, the share that lose a node. The others kill a rank.
  double node_loss_share = 0;
  std::vector<coordinator::Injection> injections;
  Seconds detection_time{};
  // Until the ranks are ready to load their state.
  Seconds restart_time{};
  // Until a lost node is back, or another has come in its place.
  Seconds repair_time{};

  Seconds duration{};
  std::optional<Step> last_step;
  std::uint64_t seed = 0;
};

// What an operator chooses.
struct Policy {
  int spares = 0;
  coordinator::Interval memory;
  coordinator::Interval replica;
  coordinator::Interval persistent;
};

// One seed brings the same faults at the same times, whatever the policy.
report::Account foretell(const Cluster& cluster, const Policy& policy);

}  // namespace backstay::forecast
