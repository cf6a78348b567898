#pragma once

#include <optional>

#include "runtime/coordinator/cadence.h"
#include "runtime/coordinator/rounds.h"
#include "runtime/coordinator/timeline.h"

namespace backstay::coordinator {

// Drives a tier whose checkpoint stays in held slots: the replica tier, or the memory tier when it
// goes by the clock. The committed step stays held until the next one is whole. Pure.
class MemorySaves {
 public:
  MemorySaves(ckpt::Tier tier, const Timeline& timeline, Actions& actions);

  // Call before ranks resume. If the tier has nothing that it can count on, it saves the restored
  // step at once, and meanwhile keeps `whole`.
  void resume(std::optional<ckpt::CheckpointId> whole);
  void node_lost();
  // The tier has yet to commit a step of the job as it now stands.
  bool is_exposed() const;
  const std::optional<ckpt::CheckpointId>& committed() const { return committed_; }
  // Starts a save if one is due.
  void advance(std::optional<Seconds> time_between_faults);

  void on_held(Node node, const proto::Held& held);
  // Returns the checkpoint, if this has made it whole.
  std::optional<ckpt::CheckpointId> on_copied(Node node, const proto::Copied& copied);

 private:
  bool enabled() const;
  void send_commit(ckpt::CheckpointId id);
  void commit(ckpt::CheckpointId id, Seconds cost);

  ckpt::Tier tier_;
  const Timeline& timeline_;
  Actions& actions_;
  Cadence cadence_;
  HoldRound hold_;
  CopyRound copy_;
  std::optional<ckpt::CheckpointId> committed_;
};

}  // namespace backstay::coordinator
