#pragma once

#include <array>
#include <memory>
#include <optional>
#include <stop_token>
#include <thread>

#include "base/worker.h"
#include "runtime/agent/holds.h"
#include "runtime/agent/mailbox.h"
#include "runtime/agent/options.h"
#include "runtime/agent/pipeline.h"
#include "runtime/agent/ranks.h"

namespace backstay::agent {

// A node's part in the four tiers. It takes the coordinator's orders on the agent's thread and
// never blocks: each tier has its own worker, so that a slow one delays no other.
class Tiers {
 public:
  Tiers(const AgentOptions& options, ckpt::Store& persistent, const ckpt::Secret& secret,
        Mailbox& mailbox, Reporter report);
  ~Tiers();

  std::string address() const { return server_.endpoint().text(); }
  SlotSets own_slots() const { return memory_.own(); }
  Holds& holds() { return holds_; }
  void list_disk(google::protobuf::RepeatedPtrField<proto::ManifestHead>& heads) const;
  void list_memory(proto::Ready& ready) const;

  // The node's ranks must stay parked until the restore is answered, or is no longer restoring().
  void restore(const proto::Restore& order, const std::vector<Declaration>& ranks);
  void cancel_restore() { restore_.cancel(); }
  bool restoring() const { return restores_ > 0; }
  // Drops from memory what a new generation has left behind, and readies the slots for it.
  void resume(const ckpt::Lineage& lineage);

  void copy(const proto::Copy& order);
  void cancel(proto::Tier tier) { copies_.at(tier - proto::REPLICA).cancel(); }
  void commit(const proto::Commit& order);

  // Calls off all work for a coordinator that is gone. No answer to it will be sent.
  void cancel_all();
  // Also frees every slot.
  void forget();
  void wipe_disk();

 private:
  // A worker whose present order can be called off.
  struct Line {
    void cancel() { std::exchange(stop, {}).request_stop(); }

    std::stop_source stop;
    Worker worker;
  };

  void answer(const std::stop_token& stop, proto::Report report);

  const AgentOptions& options_;
  Mailbox& mailbox_;
  Reporter report_;
  NodeMemory memory_;
  Holds holds_;
  std::unique_ptr<LocalDisk> local_;
  Pipeline pipeline_;
  ckpt::PieceServer server_;
  int restores_ = 0;
  int slots_faulted_in_ = 0;
  std::jthread faulting_in_;
  Line restore_;
  // Replica, local, persistent.
  std::array<Line, 3> copies_;
};

}  // namespace backstay::agent
