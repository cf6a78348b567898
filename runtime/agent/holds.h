#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "ckpt/slot_table.h"
#include "proto/coordinator.pb.h"

namespace backstay::agent {

// The steps that a node keeps in its slots for the tiers: in each lane, the one that is being saved
// and the one that was last committed. It belongs to the agent's thread.
class Holds {
 public:
  // One rank's slots.
  struct Shelf {
    ckpt::SlotTable& table;
    // Of what a slot holds.
    std::function<std::uint32_t(int slot)> fingerprint;
  };

  // `shelves` gives those of the node's ranks, in order.
  explicit Holds(std::function<std::vector<Shelf>()> shelves) : shelves_(std::move(shelves)) {}

  void hold(const proto::Hold& hold);
  void release(proto::Lane lane);
  // The lane's held step replaces its committed one.
  void commit(proto::Lane lane);
  // The coordinator is gone, and gets no more answers. It may have committed a step in memory
  // without this node's hearing of it, so those stay held until its successor says.
  void orphan();
  // Forgets every hold, along with the slots that they were in.
  void clear() { lanes_ = {}; }
  bool holds(proto::Lane lane, ckpt::CheckpointId id) const;

  // The answers that are now certain. `completed` and `settled` are those of Ranks.
  std::vector<proto::Held> answers(Step completed, std::optional<Step> settled);

 private:
  // Each lane has two entries in the slot tables, which swap roles at a commit. Moving a step from
  // one entry to another instead could hide it from a rank that is reading them.
  struct Lane {
    int next = 0;
    std::array<std::optional<ckpt::CheckpointId>, 2> entries;
    std::optional<std::int64_t> unanswered_round;
  };

  void set(proto::Lane lane, int entry, std::optional<ckpt::CheckpointId> id);

  std::function<std::vector<Shelf>()> shelves_;
  std::array<Lane, proto::Lane_ARRAYSIZE> lanes_;
};

}  // namespace backstay::agent
