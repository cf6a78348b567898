#pragma once

#include <stop_token>

#include "ckpt/slot_set.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// Throws InputError, with their names, if the checkpoint and the slots' model have other tensors.
void check_same_model(const SlotSet& slots, Store& store, CheckpointId id);

// Fills one of `slots` from a checkpoint that is committed in `store` at any layout, reading only
// the chunks that the slots' layout needs. The caller must be the slots' only writer. Throws
// InputError with the tensors' names if it is of another model, and Error if it is damaged.
// What is damaged in `store` is taken from `spare`, if that has it, and the damage is returned.
std::vector<std::string> reshard_piece(SlotSet& slots, Store& store, CheckpointId id,
                                       const std::stop_token& stop, Store* spare = nullptr);

}  // namespace backstay::ckpt
