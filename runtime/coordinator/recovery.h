#pragma once

#include <optional>
#include <set>
#include <string>

#include "runtime/coordinator/disk_saves.h"
#include "runtime/coordinator/inventory.h"
#include "runtime/coordinator/slot_plan.h"
#include "runtime/coordinator/timeline.h"

namespace backstay::coordinator {

// Takes the job from a start or a fault to one checkpoint loaded on every rank. Each attempt has
// every node prepare and list what it has, then load the newest checkpoint that is whole. One that
// turns out damaged is struck off, and the next attempt goes further back. Pure.
class Recovery {
 public:
  struct Outcome {
    // The history so far, and the checkpoint on it that was loaded. Nothing at step 0.
    ckpt::Lineage lineage;
    std::optional<ckpt::CheckpointId> checkpoint;
    std::set<ckpt::Tier> sources;
    SlotPlan plan;
    Placement placement;
  };

  Recovery(const Timeline& timeline, Roster& roster, const DiskSaves& disks, Actions& actions)
      : timeline_(timeline), roster_(roster), disks_(disks), actions_(actions) {}

  // Begins anew, after a fault.
  void restart();
  // Brings a newly seated agent into the present attempt.
  void invite(const Member& member);
  void on_ready(Member& member, const proto::Ready& ready);

  // Asks for the restore once every node is ready. Throws Error or InputError if the job must not
  // go on.
  void advance();
  std::optional<Outcome> on_loaded(const proto::Loaded& loaded);

  // With nodes missing: whether those that are here have all answered, and what they can save.
  bool all_seated_are_ready() const;
  std::optional<std::pair<ckpt::ManifestHead, Assignment>> plan_salvage() const;

 private:
  void next_attempt();
  Inventory take_inventory() const;
  const ckpt::Lineage& line_of(const Inventory& inventory) const;
  Placement place(int replicas) const;
  SlotPlan fit_slots();
  void check(const Inventory& inventory, std::optional<ckpt::CheckpointId> id,
             std::int64_t pieces) const;

  const Timeline& timeline_;
  Roster& roster_;
  const DiskSaves& disks_;
  Actions& actions_;

  std::int64_t attempt_ = 1;
  int ready_ = 0;
  std::set<ckpt::CheckpointId> unusable_;
  std::string first_problem_;
  std::optional<SlotPlan> plan_;
  // Set while nodes are loading.
  std::optional<Outcome> outcome_;
  int loaded_ = 0;
  bool all_whole_ = true;
};

}  // namespace backstay::coordinator
