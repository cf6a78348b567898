#pragma once

#include <optional>
#include <string>
#include <thread>

#include "base/clock.h"
#include "ckpt/lineage.h"
#include "ckpt/store.h"

namespace backstay::ckpt {

// Keeps a checkpoint from being pruned, by any process on any host, while it is read. It is a file
// beside the checkpoint whose name says when it expires, and a thread that renews it, so the claim
// of a reader that was killed lapses. Someone who may only read the store goes unprotected.
class Claim {
 public:
  static constexpr Seconds kLifetime{600};

  // Throws Error if the checkpoint was pruned first. `store` must outlive this.
  Claim(Store& store, CheckpointId id, Seconds lifetime = kLifetime);
  ~Claim();

 private:
  void replace(bool renewed);

  Store& store_;
  CheckpointId id_;
  Seconds lifetime_;
  std::string key_;
  std::jthread renewal_;
};

// The Unix time at which a claim expires, if this is the name of one.
std::optional<double> claim_expiry(const std::string& name);

// Whether the checkpoint has neither a manifest nor a receipt.
bool is_pruned(Store& store, CheckpointId id);
// Throws Error if so.
void require_unpruned(Store& store, CheckpointId id);

}  // namespace backstay::ckpt
