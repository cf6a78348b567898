#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "ckpt/piece.h"
#include "ckpt/slot.h"
#include "ckpt/slot_reserve.h"
#include "ckpt/slot_table.h"

namespace backstay::ckpt {

// A slot's bytes as the piece that `info` describes, with the slot's checksums.
std::unique_ptr<PieceSource> open_slot(std::shared_ptr<const Slot> slot, PieceInfo info);

// The slots that an agent owns for one rank's pieces, be the rank its own or a peer's, with their
// table. Thread-safe, but only one thread or process at a time may write to the slots.
class SlotSet {
 public:
  SlotSet(Rank rank, std::int64_t ranks, std::shared_ptr<const Layout> layout);

  Rank rank() const { return rank_; }
  std::int64_t ranks() const { return ranks_; }
  const Layout& layout() const { return *layout_; }
  SlotTable& table() const;

  // Adds slots until there are `count`.
  void grow(int count, SlotReserve* reserve = nullptr);
  int size() const;
  std::shared_ptr<const Slot> slot(int index) const;
  std::vector<MutableBytes> states() const;
  // The table's descriptor, then each slot's, for a rank to map.
  std::vector<int> descriptors() const;

  std::vector<CheckpointId> contents() const;
  // Null if no slot holds `id`. This keeps nobody from overwriting the slot: a reader that nothing
  // holds the step for may see chunks that fail their checksums.
  std::unique_ptr<PieceSource> open(CheckpointId id) const;
  // Empties the slot whose loss matters least if `id` is to be loaded: an empty one, else one that
  // is newer than `id`, else the oldest. Held slots go last.
  int evict_for(CheckpointId id);
  // Empties the slots whose checkpoints are off the line.
  void keep_only(const Lineage& lineage);

 private:
  Rank rank_;
  std::int64_t ranks_;
  std::shared_ptr<const Layout> layout_;
  Fd table_memory_;
  Mapping table_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<const Slot>> slots_;
};

}  // namespace backstay::ckpt
