#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "proto/coordinator.pb.h"
#include "runtime/agent/holds.h"
#include "runtime/agent/node_memory.h"

// All that a Steward can do to its node. No call blocks, and all come from one thread. Times are a
// WatchClock's.
namespace backstay::agent {

// Sends a report to the coordinator, or drops it if there is none at present.
using Reporter = std::function<void(proto::Report)>;

// Which node of how many.
struct Post {
  Node node;
  int nodes = 1;

  bool operator==(const Post&) const = default;
};

// The node's ranks. They report their own starts, steps and faults.
class RankControl {
 public:
  virtual ~RankControl() = default;

  // Ends the generation, and brings every rank of the node to life and to a halt. A script's ranks
  // are ended instead, and count as parked once they are gone, until they are launched.
  virtual void prepare(Post post, Instant now) = 0;
  virtual bool all_parked() const = 0;
  // Once all are parked, what each has declared.
  virtual std::vector<Declaration> declarations() const = 0;
  // Where the next launch's ranks are to meet, if this is a script's node 0.
  virtual proto::Rendezvous rendezvous() { return {}; }
  // `slots` are the ranks' own, in order, and hold `start`.
  virtual void resume(const proto::Resume& resume, std::optional<ckpt::CheckpointId> start,
                      const SlotSets& slots, Instant now) = 0;
  // Takes a Launch, an Exchanged, a Pace, a Proceed or a Condemn.
  virtual void pass_on(const proto::Command& command, Instant now) = 0;
  // Stops training, with the ranks' state left in their slots.
  virtual void halt() = 0;
  // Ends the ranks.
  virtual void stand_by() = 0;

  virtual proto::Whereabouts whereabouts() const = 0;
  // While a generation is open, no rank will publish a step up to this one any more.
  virtual std::optional<Step> settled() const = 0;
  virtual Step completed() const = 0;
};

// The node's part in the four tiers. It reports the end of each restore and copy.
class TierControl {
 public:
  virtual ~TierControl() = default;

  // Of its piece server.
  virtual std::string address() const = 0;
  virtual SlotSets own_slots() const = 0;
  virtual Holds& holds() = 0;
  virtual void list_disk(google::protobuf::RepeatedPtrField<proto::ManifestHead>& heads) const = 0;
  virtual void list_memory(proto::Ready& ready) const = 0;

  // The node's ranks must stay parked until the restore is answered, or is no longer restoring().
  virtual void restore(const proto::Restore& order, const std::vector<Declaration>& ranks) = 0;
  virtual void cancel_restore() = 0;
  virtual bool restoring() const = 0;
  // Drops from memory what a new generation has left behind, and readies the slots for it.
  virtual void resume(const ckpt::Lineage& lineage) = 0;

  virtual void copy(const proto::Copy& order) = 0;
  virtual void cancel(proto::Tier tier) = 0;
  virtual void commit(const proto::Commit& order) = 0;

  // Calls off all work for a coordinator that is gone. No answer to it will be sent.
  virtual void cancel_all() = 0;
  // Also frees every slot.
  virtual void forget() = 0;
};

}  // namespace backstay::agent
