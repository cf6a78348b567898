#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/agent/controls.h"
#include "runtime/agent/options.h"

namespace backstay::agent {

// All of an agent's decisions: what it tells the coordinator, and what it makes of each command. It
// reads no clock and does no I/O. Times are a WatchClock's.
class Steward {
 public:
  // The stream to the coordinator.
  struct Link {
    Reporter send;
    // on_link_lost() follows later.
    std::function<void()> hang_up;
  };

  Steward(const AgentOptions& options, RankControl& ranks, TierControl& tiers, Link link,
          Instant now);

  // A stream has opened. `join` has what the process knows of itself.
  void on_link(proto::Join join, Instant now);
  void on_command(const proto::Command& command, Instant now);
  // The ranks train on if they can. The next coordinator will open a new generation.
  void on_link_lost(Instant now);
  // Call after anything has happened, and several times a second.
  void advance(Instant now);
  // Has the job save a step and stop.
  void stop(std::string reason);

  // Nothing for a spare.
  std::optional<Post> post() const { return post_; }
  // Set once the agent's part in the job is over.
  const std::optional<Outcome>& outcome() const { return outcome_; }

 private:
  void become(std::optional<Post> post);
  void prepare(const proto::Prepare& order, Instant now);
  void resume(const proto::Resume& order, Instant now);
  template <class Order>
  void note_coordinator(const Order& order);
  void answer_ready(Instant now);
  void beat(Instant now);
  void send_stop();
  void end(Outcome outcome);

  const AgentOptions& options_;
  RankControl& ranks_;
  TierControl& tiers_;
  Link link_;

  bool linked_ = false;
  Instant last_heard_;
  Instant last_beat_;

  // The node that it is or, before it is told, would like to be.
  std::optional<Node> claim_;
  std::optional<Post> post_;
  // Set once this agent has been at its post in a generation.
  std::optional<proto::Lineage> lineage_;
  std::optional<ckpt::CheckpointId> start_;
  std::optional<std::int64_t> unanswered_attempt_;
  std::int64_t launches_ = 0;
  std::optional<proto::Streak> streak_;

  // The coordinator that it is linked to has set ranks going here, and is this node's if any's.
  bool resumed_by_link_ = false;
  std::optional<Node> coordinator_node_;
  std::optional<Node> lost_node_;
  bool lost_coordinator_ = false;
  Instant lost_at_;

  // When its first ranks were started and first resumed, and how long each took.
  std::optional<Instant> first_prepared_;
  std::optional<Instant> resumed_;
  std::optional<Seconds> start_up_;
  std::optional<Seconds> first_step_;

  std::optional<std::string> stop_reason_;
  std::optional<Outcome> outcome_;
};

}  // namespace backstay::agent
