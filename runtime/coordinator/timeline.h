#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "base/clock.h"
#include "ckpt/lineage.h"
#include "ckpt/manifest.h"
#include "runtime/coordinator/action.h"
#include "runtime/coordinator/job_spec.h"
#include "runtime/coordinator/roster.h"
#include "runtime/coordinator/rounds.h"

namespace backstay::coordinator {

// Where training stands. The coordinator keeps it, and the tiers choose their steps by it.
struct Timeline {
  const JobSpec& spec;
  const Roster& roster;
  Instant now;
  // A generation is open, so steps can be held.
  bool training = false;
  ckpt::Lineage lineage;
  // What the generation started from.
  std::optional<ckpt::CheckpointId> start;
  // The newest step that every rank has completed.
  Step newest;
  // Only a later step shows that the checkpoints before it are not needed to go back to.
  Step proven;
  // The last save may prune even so.
  bool trusted = true;
  // Steps between the snapshots that ranks take unasked; 0 if they take none.
  std::int64_t stride = 0;
  int replicas = 0;
  Placement placement;
  // Those of the latest steps.
  std::map<Step, double> losses;
  // See Inheritance.
  Generation imported;

  void note_loss(Step step, double loss);
  std::optional<double> loss_at(Step step) const;
  ckpt::CheckpointId checkpoint_at(Step step) const;
  // The first step that a hold could still catch.
  Step earliest_hold(const HoldRound& hold) const;
  ckpt::ManifestHead head_for(ckpt::CheckpointId id) const;
};

}  // namespace backstay::coordinator
