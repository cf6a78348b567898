#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/ids.h"
#include "ckpt/tier.h"

// Where a job stands at one moment.
namespace backstay::report {

enum class JobState {
  waiting,
  starting,
  training,
  recovering,
  resizing,
  saving,
  stopping,
  // No coordinator gives these.
  stopped,
  finished,
  failed,
  not_running
};

constexpr std::array<std::string_view, 11> kJobStateNames = {
    "waiting",  "starting", "training", "recovering", "resizing",   "saving",
    "stopping", "stopped",  "finished", "failed",     "not_running"};

constexpr std::string_view name_of(JobState state) {
  return kJobStateNames.at(static_cast<int>(state));
}

// The newest step of the job's history that each tier has whole.
using TierSteps = std::array<std::optional<Step>, 4>;

struct RankStatus {
  Rank rank;
  std::int64_t pid = 0;
  // A name of the program's own, or one of ours. Empty where it isn't known.
  std::string phase;
};

// A node or a spare.
struct AgentStatus {
  std::optional<Node> node;
  std::string host;
  std::int64_t pid = 0;
  bool hosts_coordinator = false;
  Seconds silent_for{};
  std::vector<RankStatus> ranks;
};

struct Status {
  JobState state = JobState::not_running;
  // The last that every rank has completed.
  Step step;
  // Nothing for a script.
  std::optional<Step> last_step;
  std::optional<double> loss;
  // Of late.
  Seconds step_time{};
  TierSteps newest;
  // The nearest tier that outlives the loss of a node.
  ckpt::Tier outlives_node = ckpt::Tier::persistent;
  int nodes = 0;
  int nodes_missing = 0;
  int spares = 0;
  // Nodes in order, and then spares.
  std::vector<AgentStatus> agents;
};

// What one kind of fault would undo.
struct Exposure {
  std::string_view fault;
  // Where the job would go back to. No tier for a start from nothing.
  std::optional<ckpt::Tier> source;
  Step step;
  std::int64_t lost_steps = 0;
  Seconds lost_time{};
};

// To the death of a rank, the loss of a node, the death of every process and the loss of every
// node.
std::array<Exposure, 4> exposure_of(const Status& status);

// From a coordinator to an operator.
std::string encode(const Status& status);
Status decode_status(const std::string& bytes);

}  // namespace backstay::report
