#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>

#include "ckpt/slot_table.h"

namespace backstay::simulation {

// The job's state after a step.
struct State {
  // Of every step so far, its batch and the generation that computed it.
  std::uint64_t digest = 0;
  // The step's own.
  std::int64_t batch = -1;
  // Unless 0, it looks sound but gives NaN at this step.
  Step goes_bad_at;

  bool operator==(const State&) const = default;
};

// What stands for a piece's bytes.
struct Piece {
  State state;
  Rank number;
  // How many the checkpoint has, which is its layout.
  std::int64_t pieces = 0;

  bool operator==(const Piece&) const = default;
};

// Stands for ckpt::SlotSet, around a real table.
struct Slots {
  std::optional<Piece> open(ckpt::CheckpointId id) const {
    const auto slot = table.find(id);
    return slot ? std::optional(contents[*slot]) : std::nullopt;
  }

  int evict_for(ckpt::CheckpointId id) {
    const auto worth = [&](int index) {
      const auto held = table.contents(index);
      return std::tuple(held && table.is_held(held->step), held && *held < id, held);
    };
    int least = 0;
    for (int index = 1; index < size; ++index) {
      least = worth(index) < worth(least) ? index : least;
    }
    table.clear(least);
    return least;
  }

  void keep_only(const ckpt::Lineage& lineage) {
    for (int index = 0; index < size; ++index) {
      if (const auto id = table.contents(index); id && !lineage.contains(*id)) {
        table.clear(index);
      }
    }
  }

  Rank piece;
  std::int64_t pieces = 0;
  int size = 0;
  ckpt::SlotTable table{};
  std::array<Piece, ckpt::SlotTable::kMostSlots> contents{};
};

}  // namespace backstay::simulation
