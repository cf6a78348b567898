#pragma once

#include <functional>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "ckpt/piece.h"
#include "ckpt/slot_set.h"
#include "ckpt/tier.h"

namespace backstay::ckpt {

// A place where a copy of a piece should be. `open` throws Error if it isn't.
struct Candidate {
  Tier tier;
  std::function<std::unique_ptr<PieceSource>()> open;
};

struct LoadResult {
  bool whole = false;
  // The tiers that gave at least one chunk.
  std::set<Tier> tiers;
  // What was wrong with the copies that were tried.
  std::vector<std::string> problems;
  // A copy was passed over because it has another layout than the slots.
  bool other_layout = false;
};

// Leaves a verified `id` in one of `slots`, taking each chunk from the first candidate that has it
// intact. A slot that already holds `id` is verified, and repaired, where it lies; if that fails,
// it is emptied. The caller must be the slots' only writer.
LoadResult load_piece(SlotSet& slots, CheckpointId id, const std::vector<Candidate>& candidates,
                      const std::stop_token& stop);

}  // namespace backstay::ckpt
