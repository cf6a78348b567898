#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "base/ids.h"
#include "ckpt/catalog.h"
#include "ckpt/posix_store.h"
#include "runtime/agent/sabotage.h"

namespace backstay::agent {

// "<dir>/node-<number>"
std::filesystem::path node_folder(const std::filesystem::path& dir, std::int64_t number);
bool is_node_folder(const std::string& name);
// Those that exist, sorted.
std::vector<std::filesystem::path> node_folders(const std::filesystem::path& dir);

// The folder of the local tier that this agent has to itself, and the list of its checkpoints,
// which is kept in memory so that a recovery needn't touch the disk. Thread-safe, with one writer.
class LocalDisk {
 public:
  // Takes the folder of `host` if that is given. Otherwise it takes the folder of `node`, else one
  // that an earlier agent left, else a new one, since a host needn't be the same node each time.
  // `owner` is the job's persistent folder. Throws InputError if the folder has another's
  // checkpoints.
  LocalDisk(const std::filesystem::path& dir, std::optional<int> host, std::optional<Node> node,
            const std::string& owner, const Sabotage& sabotage);

  ckpt::Store& store() { return *store_; }
  std::vector<ckpt::ManifestHead> heads() const;
  std::optional<ckpt::ManifestHead> head_of(ckpt::CheckpointId id) const;
  bool has(ckpt::CheckpointId id) const;

  // Writes the manifest of pieces that are durable in store().
  void commit(const ckpt::ManifestHead& head, std::vector<ckpt::PieceRecord> pieces);
  // `committed` is whole on every node.
  void prune(ckpt::CheckpointId committed, std::vector<ckpt::CheckpointId> in_use);
  // Removes the whole folder, as the loss of the node would.
  void wipe();

 private:
  std::filesystem::path claim(const std::filesystem::path& dir, std::optional<int> host,
                              std::optional<Node> node);
  void sign(const std::string& owner);
  bool try_lock(const std::filesystem::path& folder);

  Fd lock_;
  std::filesystem::path folder_;
  std::unique_ptr<ckpt::Store> store_;
  mutable std::mutex mutex_;
  std::vector<ckpt::ManifestHead> heads_;
};

}  // namespace backstay::agent
