#pragma once

#include <atomic>
#include <memory>
#include <stop_token>

#include "ckpt/load.h"
#include "ckpt/secret.h"
#include "ckpt/transfer.h"
#include "proto/coordinator.pb.h"
#include "runtime/agent/local_disk.h"
#include "runtime/agent/node_memory.h"
#include "runtime/agent/options.h"

namespace backstay::agent {

// Whether a local manifest of the order's checkpoint lists all that it asks for. The host may have
// been another node when it wrote that, and a manifest is never written twice.
bool fulfils(const ckpt::ManifestHead& written, const proto::Copy& order);

// Moves pieces between a node's tiers and its peers, a thread for each piece. The calls block, and
// several may run at once. The caller sees to it that no two write to the same slots or folder.
class Pipeline {
 public:
  // `local` is null when that tier is off.
  Pipeline(NodeMemory& memory, LocalDisk* local, ckpt::Store& persistent, ckpt::Secret secret,
           Replication replication);

  // Failures are reported in the answer, except that a checkpoint which this job can never load
  // throws InputError.
  proto::Loaded restore(const proto::Restore& order, const std::stop_token& stop);
  proto::Copied copy(const proto::Copy& order, const std::stop_token& stop);

  // No upload begins after this time, by which another node may have this one's work. So a node
  // that wakes from a freeze replaces none of its successor's files.
  void extend_tenure(Instant until) { tenure_ = until; }
  // A piece that this node has, for a peer.
  std::unique_ptr<ckpt::PieceSource> open_here(const ckpt::PieceRequest& request);

 private:
  std::vector<ckpt::Candidate> candidates(ckpt::CheckpointId id, const proto::Fetch& fetch,
                                          const ckpt::Route& route, const std::stop_token& stop);
  ckpt::LoadResult restore_piece(const proto::Restore& order, int index,
                                 const std::stop_token& stop);
  Seconds replicate(ckpt::CheckpointId id, const proto::Fetch& fetch, const std::stop_token& stop);
  std::vector<ckpt::PieceRecord> write(ckpt::Store& store, const proto::Copy& order,
                                       const std::stop_token& stop);
  void await_tenure(const std::stop_token& stop) const;
  void write_local(const proto::Copy& order, const std::stop_token& stop);

  NodeMemory& memory_;
  LocalDisk* local_;
  ckpt::Store& persistent_;
  ckpt::Secret secret_;
  std::atomic<Instant> tenure_;
  ckpt::Throttle throttle_;
  // For restores, and for copies in the background.
  ckpt::Route urgent_;
  ckpt::Route patient_;
};

}  // namespace backstay::agent
