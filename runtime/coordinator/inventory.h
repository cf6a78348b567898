#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ckpt/manifest.h"
#include "ckpt/tier.h"
#include "proto/coordinator.pb.h"

namespace backstay::coordinator {

// Every known copy of every piece, from which a restore is planned. Pure.
class Inventory {
 public:
  // `address` is the piece server of the node that has it; empty for the persistent tier.
  void add(ckpt::CheckpointId id, std::int64_t ranks, Rank rank, ckpt::Tier tier,
           const std::string& address);
  void add_local(const ckpt::ManifestHead& head, const std::string& address);
  void add_persistent(const ckpt::ManifestHead& head);
  void add_lineage(const ckpt::Lineage& lineage);

  // The history of the highest generation that left any trace.
  const ckpt::Lineage& latest_lineage() const { return latest_lineage_; }

  // The newest checkpoint on `line` whose every piece exists somewhere, other than `unusable`.
  // Given `on_disk_before`, only those count that disks have whole, and of an earlier step.
  std::optional<ckpt::CheckpointId> newest(const ckpt::Lineage& line,
                                           const std::set<ckpt::CheckpointId>& unusable,
                                           std::optional<Step> on_disk_before = {}) const;

  // The newest on `line` that the local disks have whole.
  std::optional<ckpt::CheckpointId> newest_local(const ckpt::Lineage& line) const;

  // Of the checkpoints on `line` that are in memory with every piece on two nodes or more, the one
  // that has the most copies, up to `enough`, and then the newest.
  std::optional<ckpt::CheckpointId> best_replicated(const ckpt::Lineage& line, int enough) const;

  std::int64_t ranks_of(ckpt::CheckpointId id) const { return checkpoints_.at(id).ranks; }
  bool is_persistent(ckpt::CheckpointId id) const { return checkpoints_.at(id).persistent; }

  // Where the node at `address` should look for a piece, nearest copy first.
  proto::Fetch fetch(ckpt::CheckpointId id, Rank rank, const std::string& address) const;

 private:
  struct Copy {
    ckpt::Tier tier;
    std::string address;
  };
  struct Checkpoint {
    std::int64_t ranks = 0;
    // Committed in the persistent tier, which then has every piece.
    bool persistent = false;
    std::map<Rank, std::vector<Copy>> copies;
  };

  std::map<ckpt::CheckpointId, Checkpoint> checkpoints_;
  ckpt::Lineage latest_lineage_;
};

// Adds a place to look. `address` is empty for the node itself.
void add_source(proto::Fetch& fetch, ckpt::Tier tier, const std::string& address = "");

}  // namespace backstay::coordinator
