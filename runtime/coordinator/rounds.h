#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "ckpt/tier.h"
#include "runtime/coordinator/action.h"
#include "runtime/coordinator/placement.h"
#include "runtime/coordinator/roster.h"

// The two job-wide exchanges behind every save: hold a step on all nodes, then copy it. Pure.
namespace backstay::coordinator {

// One lane's agreement on a step. Nodes that chose alone would never complete the same step.
class HoldRound {
 public:
  enum class Answer { pending, held, missed };

  HoldRound(proto::Lane lane, const Roster& roster, Actions& actions)
      : lane_(lane), roster_(roster), actions_(actions) {}

  // What is proposed or held; nothing while the lane is free.
  const std::optional<ckpt::CheckpointId>& checkpoint() const { return checkpoint_; }
  bool held() const { return checkpoint_ && waiting_.empty(); }
  // How many steps ahead a proposal should be. It grows with misses, and shrinks with successes.
  std::int64_t lead() const { return lead_; }

  void propose(ckpt::CheckpointId id);
  // `pieces` are those of the node's ranks. Throws Error if two ranks that should hold one piece
  // alike don't, since then neither can stand in for the other.
  Answer answer(Node node, const proto::Held& held, const std::vector<Rank>& pieces);
  void release();
  // The agents have made the hold their lane's committed step.
  void hand_over() { checkpoint_.reset(); }

 private:
  proto::Lane lane_;
  const Roster& roster_;
  Actions& actions_;
  std::int64_t round_ = 0;
  std::optional<ckpt::CheckpointId> checkpoint_;
  std::set<AgentId> waiting_;
  std::map<Rank, std::uint32_t> fingerprints_;
  std::int64_t lead_ = 0;
};

// One tier's copy of a checkpoint.
class CopyRound {
 public:
  // `now` is the coordinator's own, which it keeps up to date.
  CopyRound(ckpt::Tier tier, const Roster& roster, const Instant& now, Actions& actions)
      : tier_(tier), roster_(roster), now_(now), actions_(actions) {}

  bool busy() const { return head_.has_value(); }
  // These are for a round that is busy.
  const ckpt::ManifestHead& head() const { return *head_; }
  std::int64_t round() const { return round_; }
  bool waits_for(Node node) const { return waiting_.contains(node); }
  bool all_copied() const { return waiting_.empty(); }
  const std::vector<proto::ManifestBody>& pieces() const { return pieces_; }
  // The most processor time that a node spent.
  Seconds cost() const { return cost_; }
  // Of the last round, were it committed now.
  report::SaveTimes times() const { return {copied_ - began_, now_ - copied_, slowest_}; }

  void start(const ckpt::ManifestHead& head, const Assignment& assignment);
  // False for an answer to an earlier round.
  bool answer(Node node, const proto::Copied& copied);
  void cancel();
  void end() { head_.reset(); }

 private:
  ckpt::Tier tier_;
  const Roster& roster_;
  const Instant& now_;
  Actions& actions_;
  std::int64_t round_ = 0;
  std::optional<ckpt::ManifestHead> head_;
  // Those that were told to copy, which may have lost their nodes since.
  std::vector<AgentId> copiers_;
  std::set<Node> waiting_;
  std::vector<proto::ManifestBody> pieces_;
  Seconds cost_{};
  Instant began_;
  Instant copied_;
  Node slowest_;
};

}  // namespace backstay::coordinator
