#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "ckpt/lineage.h"

namespace backstay::ckpt {

// Says which checkpoint each of a rank's slots holds, and which steps the agent wants kept. It
// lives in memory that the rank and its agent share, where all zeros is the empty table. It has no
// locks, so either side may die or freeze at any instruction without harm to the other.
//
// Off-line checkpoints are cleared before a generation starts, so holds name only a step.
class SlotTable {
 public:
  static constexpr int kMostSlots = 8;
  static constexpr int kMostHolds = 6;

  std::optional<CheckpointId> contents(int slot) const;
  std::optional<int> find(CheckpointId id) const;

  // Keeps the snapshot of `step` from being overwritten, be it past or still to come, in place of
  // whatever `entry` kept before. The hold has taken once find() succeeds after this call.
  void hold(int entry, Step step);
  void release(int entry);
  bool is_held(Step step) const;

  // The rest is for the slots' one writer: the rank while it trains, otherwise the agent.

  // Empties a slot for writing, unless it is held.
  bool claim(int slot);
  void clear(int slot);
  void publish(int slot, CheckpointId id);

 private:
  static constexpr std::int64_t kNoStep = 0;

  struct Tag {
    std::atomic<std::int64_t> generation;
    std::atomic<std::int64_t> step;
  };

  std::array<Tag, kMostSlots> tags_;
  std::array<std::atomic<std::int64_t>, kMostHolds> holds_;
};

}  // namespace backstay::ckpt
