#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "ckpt/slot_set.h"

namespace backstay::agent {

// What a rank has said of its state.
struct Declaration {
  std::shared_ptr<const ckpt::Layout> layout;
  Rank piece;
  std::int64_t group = 0;
};

using SlotSets = std::vector<std::shared_ptr<ckpt::SlotSet>>;

// All of a node's slots: its own ranks', and those for its peers' replicas. They outlive the ranks.
// Thread-safe.
class NodeMemory {
 public:
  // Makes the own ranks' slot sets, unless they exist, and gives each `slots` slots.
  void provide(const std::vector<Declaration>& ranks, std::int64_t pieces, int slots);
  // In rank order.
  SlotSets own() const;
  SlotSets replicas() const;
  // The two slots for a peer's pieces, made and faulted in on first use.
  std::shared_ptr<ckpt::SlotSet> replica_for(const ckpt::PieceInfo& piece);
  // Holds a committed step in the replicas' slots, and frees those of pieces that now go elsewhere.
  void commit_replicas(ckpt::CheckpointId id);

  // Throws Error if no slot has the piece.
  std::unique_ptr<ckpt::PieceSource> open(ckpt::CheckpointId id, Rank rank) const;
  void clear();
  ckpt::SlotReserve& reserve() { return reserve_; }

 private:
  mutable std::mutex mutex_;
  ckpt::SlotReserve reserve_;
  SlotSets own_;
  std::map<Rank, std::shared_ptr<ckpt::SlotSet>> replicas_;
};

}  // namespace backstay::agent
