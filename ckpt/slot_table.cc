#include "ckpt/slot_table.h"

#include <algorithm>

namespace backstay::ckpt {

static_assert(std::atomic<std::int64_t>::is_always_lock_free);

namespace {

// Zeroed memory means no step, and imported weights are a step 0.
std::int64_t code_of(Step step) {
  return step.value + 1;
}

Step step_of(std::int64_t code) {
  return Step(code - 1);
}

}  // namespace

std::optional<CheckpointId> SlotTable::contents(int slot) const {
  const Tag& tag = tags_.at(slot);
  const std::int64_t step = tag.step;
  const std::int64_t generation = tag.generation;
  if (step == kNoStep || tag.step != step) {
    return std::nullopt;
  }
  return CheckpointId{Generation(generation), step_of(step)};
}

std::optional<int> SlotTable::find(CheckpointId id) const {
  for (int slot = 0; slot < kMostSlots; ++slot) {
    if (contents(slot) == id) {
      return slot;
    }
  }
  return std::nullopt;
}

void SlotTable::hold(int entry, Step step) {
  holds_.at(entry) = code_of(step);
}

void SlotTable::release(int entry) {
  holds_.at(entry) = kNoStep;
}

bool SlotTable::is_held(Step step) const {
  return code_of(step) != kNoStep &&
         std::ranges::any_of(holds_, [&](const auto& held) { return held == code_of(step); });
}

bool SlotTable::claim(int slot) {
  Tag& tag = tags_.at(slot);
  const Step step = step_of(tag.step);
  if (is_held(step)) {
    return false;
  }
  // The agent stores a hold and then reads the tag; we store the tag and then read the holds. So
  // at least one side sees the other, and a hold that the agent saw take is never overwritten.
  tag.step = kNoStep;
  if (is_held(step)) {
    tag.step = code_of(step);
    return false;
  }
  return true;
}

void SlotTable::clear(int slot) {
  tags_.at(slot).step = kNoStep;
}

void SlotTable::publish(int slot, CheckpointId id) {
  tags_.at(slot).generation = id.generation.value;
  tags_.at(slot).step = code_of(id.step);
}

}  // namespace backstay::ckpt
