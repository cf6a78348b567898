#pragma once

#include <optional>
#include <thread>
#include <vector>

#include "ckpt/slot.h"
#include "ckpt/slot_table.h"
#include "runtime/rank/protocol.h"

namespace backstay::rank {

// The rank's side of its slots: which to write next, and whether a step is a snapshot.
// Not thread-safe. Client documents the methods that it forwards.
class Snapshots {
 public:
  // Maps the slots that are new, and takes over from the agent as their writer.
  Start resume(const ckpt::Layout& layout, const Resume& resume, std::vector<Fd> descriptors);

  std::vector<MutableBytes> slots() const;
  void set_stride(std::int64_t stride) { stride_ = stride; }
  bool due(Step step) const;
  Draft acquire(Step step, bool last);
  void publish(const Draft& draft);

  // The memory tier's newest snapshot.
  Step kept() const { return kept_step_; }
  // The highest step, up to `completed`, that will not be published any more.
  Step settled(Step completed) const;

 private:
  ckpt::SlotTable& table() const;
  bool on_stride(Step step) const;
  int claim_slot();

  Mapping table_;
  std::vector<ckpt::Slot> slots_;
  Generation generation_;
  std::int64_t stride_ = 0;
  int current_slot_ = 0;
  std::optional<int> kept_slot_;
  Step kept_step_;
  std::optional<Step> open_snapshot_;
  bool keep_open_snapshot_ = false;
  // Declared last: it must stop before the slots are unmapped.
  std::jthread faulting_in_;
};

}  // namespace backstay::rank
