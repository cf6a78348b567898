#pragma once

#include <algorithm>
#include <cstdint>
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
  int replicas = 0;

  // Steps between the snapshots that ranks take unasked; 0 if they take none.
  std::int64_t stride() const;
  ckpt::CheckpointId checkpoint_at(Step step) const;
  // The first step that a hold could still catch.
  Step earliest_hold(const HoldRound& hold) const;
  ckpt::ManifestHead head_for(ckpt::CheckpointId id) const;

  // Each node's own pieces, to be read from `tier` on that node.
  Assignment own_pieces(ckpt::Tier tier) const;
  // Adds the pieces of which each node keeps replicas: those of the nodes before it, in a ring.
  Assignment with_peers_pieces(Assignment assignment) const;
};

}  // namespace backstay::coordinator
