#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "runtime/coordinator/coordinator.h"

namespace backstay::forecast {

using coordinator::AgentId;

// The real coordinator, with model agents of one rank each that answer at once. A subclass makes
// them take time, or fail. No threads, no clock.
class ModelCluster {
 public:
  struct Agent {
    std::optional<Node> node;
    Generation generation;
    // The checkpoints of which it has its own piece in memory, and its peer's.
    std::set<ckpt::CheckpointId> own;
    std::set<ckpt::CheckpointId> replicas;
    // Those that it is yet to answer.
    std::map<proto::Lane, proto::Hold> holds;
    bool silent = false;
  };

  ModelCluster(coordinator::JobSpec spec, coordinator::Inheritance inheritance);
  virtual ~ModelCluster() = default;

  AgentId join(std::optional<Node> node);
  void report(AgentId agent, const proto::Report& report);
  void disconnect(AgentId agent);
  void kill_rank(AgentId agent);

  std::map<AgentId, Agent> agents;
  std::optional<proto::Exit> exit;

 protected:
  virtual void on_event(const report::Event& event) = 0;
  // Does all that is asked, and answers.
  virtual void obey(AgentId id, const proto::Command& command);
  virtual void answer(AgentId id, proto::Report& answer) { report(id, answer); }

  // The store has removed an abandoned upload.
  virtual void discard() { carry_out(coordinator_.on_discarded(now_)); }

  AgentId admit(proto::Join join, Agent agent);
  void carry_out(coordinator::Actions actions);
  // Every node reports the next step, with these times and this `kept`.
  void complete_step(const proto::Progress& progress, bool is_snapshot);
  // A heartbeat from all but the silent, and a tick.
  void beat();

  coordinator::JobSpec spec_;
  Instant now_;
  coordinator::Coordinator coordinator_;
  Generation generation_;
  Step step_;

 private:
  void perform(const coordinator::Action& action);
  proto::Ready take_stock(const Agent& agent) const;
  void answer_holds(AgentId id);

  AgentId last_agent_;
  std::deque<coordinator::Action> pending_;
  bool carrying_out_ = false;
  std::vector<ckpt::ManifestHead> stored_;
};

}  // namespace backstay::forecast
