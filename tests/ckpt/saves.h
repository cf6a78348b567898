#pragma once

#include "ckpt/catalog.h"
#include "ckpt/load.h"
#include "ckpt/piece_file.h"
#include "tests/ckpt/fixtures.h"

// Whole checkpoints of two small pieces, whose bytes follow from their step.
namespace backstay::ckpt {

constexpr std::int64_t kSavedRanks = 2;

inline std::unique_ptr<SlotSet> slots_of_step(Rank rank, std::optional<CheckpointId> id) {
  Layout layout = *float_layout(3);
  layout.slices[0].tensor.name += std::to_string(rank.value);
  auto slots = std::make_unique<SlotSet>(rank, kSavedRanks, std::make_shared<Layout>(layout));
  slots->grow(1);
  if (id) {
    fill_with_weights(slots->slot(0)->state(), id->step.value * kSavedRanks + rank.value);
    publish(*slots, 0, *id);
  }
  return slots;
}

inline ManifestHead save_step(Store& store, std::int64_t step,
                              Compression compression = Compression::zstd) {
  const CheckpointId id = id_of(1, step);
  std::vector<PieceRecord> pieces;
  for (Rank rank; rank.value < kSavedRanks; rank = rank + 1) {
    pieces.push_back(write_piece(store, *slots_of_step(rank, id)->open(id), compression, {}));
  }
  return write_manifest(store, {id, {id.generation}, kSavedRanks}, pieces);
}

inline bool restores(Store& store, CheckpointId id) {
  for (Rank rank; rank.value < kSavedRanks; rank = rank + 1) {
    const auto slots = slots_of_step(rank, std::nullopt);
    const Candidate file{Tier::persistent, [&] { return open_piece(store, id, rank); }};
    if (!load_piece(*slots, id, {file}, {}).whole ||
        !same_piece(*slots, *slots_of_step(rank, id), id)) {
      return false;
    }
  }
  return true;
}

inline std::vector<std::int64_t> steps_of(const std::vector<ManifestHead>& heads) {
  std::vector<std::int64_t> steps;
  steps.reserve(heads.size());
  for (const ManifestHead& head : heads) {
    steps.push_back(head.checkpoint.step.value);
  }
  return steps;
}

inline std::vector<std::int64_t> committed_steps(Store& store) {
  return steps_of(heads_of(list_checkpoints(store)));
}

}  // namespace backstay::ckpt
