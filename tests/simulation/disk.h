#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ckpt/catalog.h"
#include "tests/simulation/slots.h"

namespace backstay::simulation {

// The checkpoints of a local folder or of the persistent store.
struct Disk {
  struct File {
    // Each writer makes a new file in the old one's place.
    int inode = 0;
    // Nothing until it is complete.
    std::optional<Piece> piece;
  };
  struct Folder {
    bool is_whole() const;

    std::optional<ckpt::ManifestHead> head;
    std::map<Rank, File> files;
    bool pinned = false;
  };

  // Returns the inode.
  int create(ckpt::CheckpointId id, Rank piece);
  void finish(ckpt::CheckpointId id, int inode, const Piece& piece);
  std::optional<Piece> open(ckpt::CheckpointId id, Rank piece) const;
  // Null without a manifest.
  const ckpt::ManifestHead* head_of(ckpt::CheckpointId id) const;
  bool has_whole(ckpt::CheckpointId id) const;
  std::vector<ckpt::Entry> list() const;
  // Unless it is pinned.
  void remove(ckpt::CheckpointId id);

  std::map<ckpt::CheckpointId, Folder> folders;
  int inodes = 0;
};

}  // namespace backstay::simulation
