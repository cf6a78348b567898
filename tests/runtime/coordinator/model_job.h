#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "runtime/coordinator/coordinator.h"

namespace backstay::coordinator {

// The real coordinator with model agents, one rank each, that answer at once. No threads, no clock.
class ModelJob {
 public:
  struct Agent {
    std::optional<Node> node;
    Generation generation;
    // The checkpoints of which it has its own piece in memory, and its peer's.
    std::set<ckpt::CheckpointId> own;
    std::set<ckpt::CheckpointId> replicas;
    std::map<proto::Lane, proto::Hold> holds;
    bool silent = false;
    // The tiers whose copies it was told to call off.
    std::set<proto::Tier> cancelled;
  };

  explicit ModelJob(JobSpec spec, Inheritance inheritance = {Generation(100)});

  AgentId join(std::optional<Node> node);
  // An agent that has trained to `newest` under an earlier coordinator, which went with `lost`.
  AgentId rejoin(Node node, ckpt::CheckpointId newest, std::optional<Node> lost);
  void report(AgentId agent, const proto::Report& report);
  void disconnect(AgentId agent);
  void kill_rank(AgentId agent);
  void train(int steps);
  // Time passes, with heartbeats from all but the silent.
  void wait(Seconds time);
  // Copies to this tier get no answer until it is released.
  void stall(ckpt::Tier tier) { stalled_tier_ = static_cast<proto::Tier>(tier); }
  void release();
  // Answers the Discard that was asked for last.
  void finish_discard() { carry_out(coordinator_.on_discarded(now_)); }

  template <class Kind>
  std::vector<Kind> events() const {
    std::vector<Kind> found;
    for (const report::Event& event : events_) {
      if (const auto* each = std::get_if<Kind>(&event)) {
        found.push_back(*each);
      }
    }
    return found;
  }
  std::vector<std::int64_t> committed(ckpt::Tier tier) const;
  report::Status status() const { return coordinator_.status(); }

  std::map<AgentId, Agent> agents;
  // Restores of these steps fail.
  std::set<Step> damaged;
  // The next copy of each of these fails.
  std::set<AgentId> unlucky;
  std::optional<proto::Exit> exit;

 private:
  AgentId admit(proto::Join join, Agent agent);
  void carry_out(Actions actions);
  void obey(AgentId id, const proto::Command& command);
  proto::Ready take_stock(const Agent& agent) const;
  void answer_copy(AgentId id, const proto::Copy& copy);
  void answer_holds(AgentId id);

  JobSpec spec_;
  Instant now_;
  Coordinator coordinator_;
  AgentId last_agent_;
  Generation generation_;
  Step step_;
  std::deque<Action> pending_;
  bool carrying_out_ = false;
  std::vector<report::Event> events_;
  std::vector<ckpt::ManifestHead> stored_;
  std::optional<proto::Tier> stalled_tier_;
  std::vector<std::pair<AgentId, proto::Copy>> stalled_;
};

}  // namespace backstay::coordinator
