#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/layout.h"
#include "ckpt/lineage.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// The flags behind a checkpoint, by name.
struct Recipe {
  // What a job must share with this one to resume from it.
  std::map<std::string, std::string> identity;
  // The other flags that shaped the result.
  std::map<std::string, std::string> settings;
};

// The part of a manifest that listing and recovery need. See proto::ManifestHead.
struct ManifestHead {
  CheckpointId checkpoint;
  Lineage lineage;
  std::int64_t ranks = 1;
  std::vector<Rank> ranks_here;
  double unix_time = 0;
  std::uint64_t bytes = 0;
  std::uint64_t stored_bytes = 0;
  Recipe recipe;
  // Of the checkpoint's step, where known.
  std::optional<double> loss;
};

struct PieceRecord {
  Rank rank;
  std::shared_ptr<const Layout> layout;
  std::uint64_t stored_bytes = 0;
  // See contents_of().
  std::optional<std::uint32_t> contents;
};

constexpr std::uint64_t kLargestManifest = 1024 * kMiB;

class Atlas;
class AtlasBuilder;

struct Manifest {
  ManifestHead head;
  std::shared_ptr<const Atlas> atlas;
};

// Commits a checkpoint whose pieces are already durable in `store`, and then writes its receipt.
// Fills in the parts of the head that follow from the pieces, and the time, and returns it. If
// these are all of its pieces, and their slices overlap or leave a hole, it throws and commits
// nothing.
ManifestHead write_manifest(Store& store, ManifestHead head, AtlasBuilder pieces);
ManifestHead write_manifest(Store& store, ManifestHead head, std::vector<PieceRecord> pieces);

// These verify the whole file. They throw NewerFormat, or Error with the file's name.
ManifestHead read_manifest_head(Store& store, CheckpointId id);
Manifest read_manifest(Store& store, CheckpointId id);
Manifest read_receipt(Store& store, CheckpointId id);

}  // namespace backstay::ckpt
