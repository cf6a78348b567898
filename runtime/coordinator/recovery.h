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
    // Of the node that has the most.
    std::uint64_t state_bytes = 0;
    // What the replica tier can count on, whatever each node last heard was committed.
    std::optional<ckpt::CheckpointId> replicated;
    std::optional<ckpt::CheckpointId> on_local_disks;
  };

  Recovery(const Timeline& timeline, Roster& roster, const DiskSaves& disks, const History& history,
           Actions& actions)
      : timeline_(timeline), roster_(roster), disks_(disks), history_(history), actions_(actions) {}

  // Begins anew, after a fault.
  void restart();
  // Until the next generation, only a checkpoint on disk will do, and one before this step.
  void go_back_before(std::optional<Step> step) { before_ = step; }
  // The number of nodes has changed.
  void replan() { plan_.reset(); }
  // Brings a newly seated agent, or a new donor, into the present attempt.
  void invite(const Member& member);
  void on_ready(Member& member, const proto::Ready& ready);
  // A copy that outlived its generation has become whole, or has been committed.
  void on_saved(ckpt::CheckpointId id);

  // Asks for a script's launch, and then for the restore, once every node is ready. Returns false
  // if the checkpoint is of another layout, and so must first be salvaged. Throws Error or
  // InputError if the job must not go on.
  bool advance(const proto::Streak& streak);
  std::optional<Outcome> on_loaded(const proto::Loaded& loaded);

  // Whether a script's ranks have been started in this attempt.
  bool launched() const { return launched_; }
  // Returns true once every node has said so.
  bool on_exited() { return launched_ && ++exited_ == timeline_.spec.nodes; }

  // Whether those that are here have all answered, and what they can save.
  bool all_are_ready() const { return awaited_.empty(); }
  std::optional<std::pair<ckpt::ManifestHead, Assignment>> plan_salvage() const;
  // What would be restored if the member gave up its memory.
  std::optional<ckpt::CheckpointId> newest_without(const Member& member) const;

 private:
  void next_attempt();
  void ask(const Member& member);
  Inventory take_inventory(const Member* emptied = nullptr) const;
  void launch(const proto::Streak& streak);
  ckpt::Lineage line_of(const Inventory& inventory) const;
  Placement place(int replicas) const;
  SlotPlan fit_slots();
  void check_start_from_nothing() const;

  const Timeline& timeline_;
  Roster& roster_;
  const DiskSaves& disks_;
  const History& history_;
  Actions& actions_;

  std::int64_t attempt_ = 1;
  std::set<AgentId> awaited_;
  bool launched_ = false;
  std::int64_t launches_ = 0;
  int exited_ = 0;
  std::optional<Step> before_;
  std::set<ckpt::CheckpointId> unusable_;
  // With as many pieces as the job has now, which hold other slices.
  std::set<ckpt::CheckpointId> of_other_layouts_;
  std::string first_problem_;
  std::optional<SlotPlan> plan_;
  // Set while nodes are loading.
  std::optional<Outcome> outcome_;
  int loaded_ = 0;
  bool all_whole_ = true;
};

}  // namespace backstay::coordinator
