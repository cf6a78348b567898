#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/manifest.h"
#include "ckpt/store.h"

// Which checkpoints a store has, and which of them to keep.
namespace backstay::ckpt {

// A checkpoint's folder. With neither a head nor damage, it is a save that was never committed.
struct Entry {
  CheckpointId id;
  std::optional<ManifestHead> head;
  // Why its manifest can't be read.
  std::string damage;
  // A piece that its manifest lists is not there.
  bool lacks_pieces = false;
  bool pinned = false;
  // Some program holds a Claim on it.
  bool claimed = false;
  // It was committed, whatever has become of its manifest since.
  bool has_receipt = false;
};

// Oldest first. Throws NewerFormat rather than pass over a checkpoint that it can't read.
std::vector<Entry> list_checkpoints(Store& store);

struct Retention {
  // How many of the newest checkpoints on the line stay. At least 1.
  int keep = 1;
  // Checkpoints that are being read.
  std::vector<CheckpointId> in_use;
  // Unless 0, the first checkpoint at or after each multiple of this many steps gets pinned.
  std::int64_t keep_every = 0;
};

// What may go now that `committed` is whole job-wide. Nothing newer than it is touched, and
// checkpoints that are damaged or off the line stay until their step is older than all that is
// kept. Pinned and claimed ones stay, beside the `keep` newest.
std::vector<CheckpointId> choose_pruned(const std::vector<Entry>& entries,
                                        const ManifestHead& committed, const Retention& retention);

// Removes the receipt, the manifest, the pieces, then the folder unless it holds files that aren't
// ours. Returns false, and leaves the checkpoint whole, if it turns out to be pinned or claimed, or
// its folder is a link.
bool remove_checkpoint(Store& store, CheckpointId id);

// Throws Error if the checkpoint was pruned first.
void set_pinned(Store& store, CheckpointId id, bool pinned);

struct Pruning {
  // The checkpoints that the store still has, oldest first.
  std::vector<ManifestHead> kept;
  // The first thing that went wrong, if anything did.
  std::string problem;
};

// Applies choose_pruned() to a store. A checkpoint that can't be read or removed holds up no other.
// Those of `known` that can't be read just now are taken to be there still. Throws no Error.
Pruning prune(Store& store, const ManifestHead& committed, const Retention& retention,
              const std::vector<ManifestHead>& known = {});

std::vector<ManifestHead> heads_of(const std::vector<Entry>& entries);

}  // namespace backstay::ckpt
