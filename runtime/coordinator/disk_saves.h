#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ckpt/catalog.h"
#include "runtime/coordinator/cadence.h"
#include "runtime/coordinator/inventory.h"
#include "runtime/coordinator/rounds.h"
#include "runtime/coordinator/timeline.h"

namespace backstay::coordinator {

// Drives the local and persistent tiers, which share one held step. Where there is a local disk, an
// upload reads from it, so that slow storage holds no slot. Saves go on across recoveries. Pure.
class DiskSaves {
 public:
  DiskSaves(const Timeline& timeline, Actions& actions, const std::vector<ckpt::Entry>& stored,
            bool has_committed);

  // Call before ranks resume, with the newest checkpoint that the local disks were found to have.
  void resume(std::optional<ckpt::CheckpointId> on_local_disks);
  void node_lost(Node node);
  // Starts a save if one is due.
  void advance();

  void on_held(Node node, const proto::Held& held);
  // These return the checkpoint, if they have made it whole or committed it.
  std::optional<ckpt::CheckpointId> on_copied(Node node, const proto::Copied& copied);
  std::optional<ckpt::CheckpointId> on_manifest(ManifestResult result);
  void on_discarded() { discarding_ = false; }
  void note_pruned(ckpt::CheckpointId id) { lacking_.insert(id); }

  // Ends periodic saves with one to the persistent tier: of `id`, or of the first step that can be
  // held.
  void close(std::optional<ckpt::CheckpointId> id);
  // Likewise for a job that is missing nodes, from wherever the pieces are. It does nothing
  // while an upload is under way, so call it until closed().
  void salvage(const ckpt::ManifestHead& head, const Assignment& assignment);
  bool salvaging() const { return last_ && (upload_.busy() || is_stored(*last_)); }
  // Goes back to periodic saves, from the next generation.
  void reopen();
  // A closing step is chosen, so the ranks have stopped.
  bool halted() const { return last_.has_value(); }
  // The closing checkpoint, once it is committed.
  std::optional<ckpt::CheckpointId> closed() const;
  // Why it couldn't be, once that is certain.
  const std::string& closing_error() const { return closing_error_; }

  // Whether the job has ever committed to disk.
  bool has_committed() const { return has_committed_; }
  // How long it would take from now to commit another upload.
  Seconds time_to_upload(std::uint64_t bytes_of_node) const;
  // The newest persistent checkpoint on the line, up to a step.
  std::optional<ckpt::CheckpointId> newest_stored(Step latest) const;
  const std::optional<ckpt::CheckpointId>& newest_local() const { return newest_local_; }
  void list_into(Inventory& inventory) const;

 private:
  enum class Manifest { unwritten, perhaps_written };

  std::optional<Step> next_step() const;
  void start_copies(ckpt::CheckpointId id);
  void start_upload(ckpt::CheckpointId id, ckpt::Tier from);
  void end_local(const std::string& error);
  void fail_upload(const std::string& error, Manifest manifest);
  void abandon_upload(Manifest manifest = Manifest::unwritten);
  void record_commit(ckpt::Tier tier, Cadence& cadence, const CopyRound& copy);
  void release_if_unused();
  bool can_upload() const { return !upload_.busy() && !discarding_; }
  bool may_prune(ckpt::CheckpointId id) const;
  bool is_stored(ckpt::CheckpointId id) const;

  const Timeline& timeline_;
  Actions& actions_;
  HoldRound hold_;
  Cadence local_cadence_;
  Cadence upload_cadence_;
  CopyRound local_;
  CopyRound upload_;
  // A new upload could be of the very checkpoint that is being removed.
  bool discarding_ = false;
  bool upload_follows_local_ = false;
  bool upload_reads_memory_ = false;
  Instant upload_began_;
  std::optional<Seconds> upload_time_;

  std::optional<ckpt::CheckpointId> newest_local_;
  std::vector<ckpt::ManifestHead> stored_;
  // Those of them that were found with files missing.
  std::set<ckpt::CheckpointId> lacking_;
  bool has_committed_;

  bool closing_ = false;
  std::optional<ckpt::CheckpointId> last_;
  int closing_failures_ = 0;
  Instant retry_at_;
  std::string closing_error_;
};

}  // namespace backstay::coordinator
