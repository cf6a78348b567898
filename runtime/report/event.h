#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/clock.h"
#include "base/ids.h"
#include "ckpt/tier.h"

// What happens in a job, as the event log and the terminal are told it. docs/events.md has the
// fields' meanings.
namespace backstay::report {

enum class FaultKind {
  rank_killed,
  rank_hung,
  rank_stuck,
  rank_failed,
  link_lost,
  node_lost,
  gpu_failed,
  rank_slow,
  coordinator_killed,
  nan,
  bit_flip,
  loss_spike,
  // These are injected under their own names, and show under others or as warnings.
  node_frozen,
  preempt,
  ckpt_corrupt,
  disk_full,
  storage_stalled
};

constexpr std::string_view name_of(FaultKind kind) {
  constexpr std::string_view kNames[] = {"rank_killed", "rank_hung",      "rank_stuck",
                                         "rank_failed", "link_lost",      "node_lost",
                                         "gpu_failed",  "rank_slow",      "coordinator_killed",
                                         "nan",         "bit_flip",       "loss_spike",
                                         "node_frozen", "preempt",        "ckpt_corrupt",
                                         "disk_full",   "storage_stalled"};
  return kNames[static_cast<int>(kind)];
}

struct CoordinatorStarted {
  std::int64_t pid;
  std::string host;
  // When its command began, in Unix seconds.
  double launched;
};
struct NodeStarted {
  Node node;
  std::int64_t pid;
  std::string host;
};
struct SpareStarted {
  std::int64_t pid;
  std::string host;
};
struct RankStarted {
  Rank rank;
  Node node;
  std::int64_t pid;
};
struct Waiting {
  int nodes_missing;
};
struct Planned {
  // Copies of a node's state that it has room for: its own, and its peers'.
  int slots;
  int replica_slots;
  std::uint64_t state_bytes;
};
struct StepDone {
  Step step;
  // Without the phases that are evaluation.
  Seconds duration;
  Seconds snapshot_time;
  std::optional<double> loss;
  std::map<std::string, Seconds> phases;
  std::map<std::string, double> values;

  Seconds evaluation() const;
};
// How a save went, from when the nodes were told to copy.
struct SaveTimes {
  Seconds copy{};
  // From the last node's copy, for the manifest.
  Seconds commit{};
  Node slowest;
};
struct Committed {
  Step step;
  ckpt::Tier tier;
  std::int64_t skipped = 0;
  std::optional<SaveTimes> times;
};
struct FaultInjected {
  FaultKind kind;
  std::optional<Node> node;
  std::optional<Rank> rank;
};
struct Fault {
  FaultKind kind;
  std::string reason;
  std::optional<Node> node;
  std::optional<Rank> rank;
  std::string host;
  std::vector<Rank> waiting;
  std::string stack;
  // How long it had lasted. Nothing if the job goes on in spite of it.
  std::optional<Seconds> unseen;
};

struct Excluded {
  std::string host;
};

struct Resized {
  int nodes;
};

struct RolledBack {
  Step step;
  std::int64_t skipped_steps = 0;
  std::optional<double> lr;
};
struct Restored {
  Step step;
  std::set<ckpt::Tier> sources;
  // Since the fault. Nothing when a job resumes as a whole.
  std::optional<Seconds> downtime;
  std::int64_t redone_steps = 0;
};
struct Warning {
  std::string message;
};
struct Stopping {
  std::string reason;
};
struct Stopped {
  Step step;
};
struct Failed {
  std::string reason;
};
struct Finished {
  Step step;
};

bool is_evaluation(std::string_view phase);
// "rank 3 on node 1", "node 1" or "the job": the subject of the fault's reason.
std::string culprit_of(const Fault& fault);
std::string describe(const RolledBack& rollback);

using Event = std::variant<CoordinatorStarted, NodeStarted, SpareStarted, RankStarted, Waiting,
                           Planned, StepDone, Committed, FaultInjected, Fault, Excluded, Resized,
                           RolledBack, Restored, Warning, Stopping, Stopped, Failed, Finished>;

}  // namespace backstay::report
