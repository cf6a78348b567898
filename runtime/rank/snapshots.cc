#include "runtime/rank/snapshots.h"

#include <utility>

namespace backstay::rank {

Start Snapshots::resume(const ckpt::Layout& layout, const Resume& resume,
                        std::vector<Fd> descriptors) {
  if (slots_.empty()) {
    table_ = Mapping::shared(descriptors.at(0), "the slot table");
  }
  if (slots_.size() + 1 < descriptors.size()) {
    while (slots_.size() + 1 < descriptors.size()) {
      slots_.emplace_back(layout, std::move(descriptors[slots_.size() + 1]));
    }
    faulting_in_ = std::jthread(ckpt::fault_in_slots, slots());
  }
  generation_ = resume.generation;
  stride_ = resume.stride;
  current_slot_ = resume.slot.value_or(0);
  kept_slot_ = stride_ > 0 ? resume.slot : std::nullopt;
  kept_step_ = resume.step;
  open_snapshot_.reset();
  return {resume.step, resume.slot ? slots_.at(*resume.slot).state() : Bytes(), resume.amendments};
}

std::vector<MutableBytes> Snapshots::slots() const {
  std::vector<MutableBytes> states;
  states.reserve(slots_.size());
  for (const ckpt::Slot& slot : slots_) {
    states.push_back(slot.state());
  }
  return states;
}

bool Snapshots::due(Step step) const {
  return on_stride(step) || table().is_held(step);
}

Draft Snapshots::acquire(Step step, bool last) {
  current_slot_ = claim_slot();
  const ckpt::Slot& slot = slots_[current_slot_];
  // A hold can reach one rank in time and miss another, so only a snapshot that every rank is
  // sure to take may displace the kept one.
  keep_open_snapshot_ = stride_ > 0 && (last || on_stride(step));
  const bool snapshot = step > Step(0) && (last || due(step));
  open_snapshot_ = snapshot ? std::optional(step) : std::nullopt;
  return {step, slot.state(), snapshot ? slot.checksums() : std::span<std::uint32_t>()};
}

void Snapshots::publish(const Draft& draft) {
  if (open_snapshot_ != draft.step) {
    return;
  }
  table().publish(current_slot_, {generation_, draft.step});
  open_snapshot_.reset();
  if (keep_open_snapshot_) {
    kept_slot_ = current_slot_;
    kept_step_ = draft.step;
  }
}

Step Snapshots::settled(Step completed) const {
  return open_snapshot_ ? *open_snapshot_ + -1 : completed;
}

ckpt::SlotTable& Snapshots::table() const {
  return *reinterpret_cast<ckpt::SlotTable*>(table_.bytes().data());
}

bool Snapshots::on_stride(Step step) const {
  return stride_ > 0 && step > Step(0) && step.value % stride_ == 0;
}

int Snapshots::claim_slot() {
  const auto claim = [this](int slot) { return slot != kept_slot_ && table().claim(slot); };
  if (claim(current_slot_)) {
    return current_slot_;
  }
  // There are more slots than holds, so a pass fails only if a hold moved during it.
  while (true) {
    for (int slot = 0; slot < static_cast<int>(slots_.size()); ++slot) {
      if (claim(slot)) {
        return slot;
      }
    }
    std::this_thread::yield();
  }
}

}  // namespace backstay::rank
