// What the coordinator tells of the job as it stands. It decides nothing.

#include <algorithm>

#include "runtime/coordinator/coordinator.h"

namespace backstay::coordinator {

using ckpt::Tier;
using report::JobState;

report::Status Coordinator::status() const {
  const Step step = timeline_.newest;
  report::Status status{state(), step};
  status.last_step = spec_.runs_script() ? std::nullopt : std::optional(spec_.last_step);
  status.loss = timeline_.loss_at(step);
  status.step_time = watchdog_.step_time();
  const auto stored = disks_.newest_stored(step);
  const auto note = [&](Tier tier, std::optional<ckpt::CheckpointId> id) {
    if (id && timeline_.lineage.contains(*id)) {
      status.newest.at(static_cast<int>(tier)) = id->step;
    }
  };
  note(Tier::memory, memory_.committed());
  note(Tier::replica, replicas_.committed());
  note(Tier::local, disks_.newest_local());
  note(Tier::persistent, stored);
  if (kept_ > Step(0) && spec_.interval(Tier::memory).on()) {
    status.newest[0] = std::max(status.newest[0], std::optional(kept_));
  }
  if (timeline_.replicas > 0) {
    // What no node needs to be sent, several hosts have in their own ranks' slots.
    status.outlives_node = timeline_.placement.sends_any() ? Tier::replica : Tier::memory;
  }
  status.nodes = spec_.nodes;
  status.nodes_missing = roster_.vacancies();
  status.spares = static_cast<int>(roster_.members().size()) - status.nodes + status.nodes_missing;
  return status;
}

JobState Coordinator::state() const {
  if (stopping_) {
    return JobState::stopping;
  }
  if (relayout_since_) {
    return JobState::resizing;
  }
  if (timeline_.training) {
    return disks_.halted() ? JobState::saving : JobState::training;
  }
  if (roster_.vacancies() > 0) {
    return JobState::waiting;
  }
  const bool has_trained = timeline_.lineage.generation != Generation();
  return (fault_at_ || has_trained) && !runs_unjoined() ? JobState::recovering : JobState::starting;
}

std::vector<report::AgentStatus> Coordinator::agents() const {
  std::vector<report::AgentStatus> agents;
  for (const auto& [id, member] : roster_.members()) {
    report::AgentStatus& agent = agents.emplace_back(
        report::AgentStatus{member.node, member.join.host(), member.join.pid(),
                            member.join.hosts_coordinator(), timeline_.now - member.last_heard});
    for (const proto::Whereabouts::Rank& rank : member.whereabouts.ranks()) {
      agent.ranks.push_back({Rank(rank.rank()), rank.pid(), rank.phase()});
    }
  }
  std::ranges::stable_sort(agents, {}, [](const report::AgentStatus& agent) {
    return std::pair(!agent.node, agent.node);
  });
  return agents;
}

}  // namespace backstay::coordinator
