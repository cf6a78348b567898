#pragma once

#include <array>
#include <memory>
#include <optional>
#include <stop_token>
#include <thread>

#include "base/worker.h"
#include "runtime/agent/controls.h"
#include "runtime/agent/mailbox.h"
#include "runtime/agent/options.h"
#include "runtime/agent/pipeline.h"
#include "runtime/agent/sabotage.h"

namespace backstay::agent {

// A node's real tiers. Each has its own worker, so that a slow one delays no other.
class Tiers final : public TierControl {
 public:
  Tiers(const AgentOptions& options, ckpt::Store& persistent, const ckpt::Secret& secret,
        const Sabotage& sabotage, Mailbox& mailbox, Reporter report);
  ~Tiers() override;

  std::string address() const override { return server_.endpoint().text(); }
  SlotSets own_slots() const override { return memory_.own(); }
  Holds& holds() override { return holds_; }
  void list_disk(google::protobuf::RepeatedPtrField<proto::ManifestHead>& heads) const override;
  void list_memory(proto::Ready& ready) const override;

  void restore(const proto::Restore& order, const std::vector<Declaration>& ranks) override;
  void cancel_restore() override { restore_.cancel(); }
  bool restoring() const override { return restores_ > 0; }
  void resume(const ckpt::Lineage& lineage) override;

  void copy(const proto::Copy& order) override;
  void cancel(proto::Tier tier) override { copies_.at(tier - proto::REPLICA).cancel(); }
  void commit(const proto::Commit& order) override;
  void cancel_all() override;
  void forget() override;

  // Faults in a spare's slots, if they fit.
  void stand_by(const proto::Standby& order);
  // See Pipeline.
  void extend_tenure(Instant until) { pipeline_.extend_tenure(until); }

  // Injected faults: the loss of the local folder, and a flipped byte in the nearest disk tier that
  // has a checkpoint.
  void wipe_disk();
  void corrupt_newest(Rank rank);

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
  ckpt::Store& persistent_;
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
