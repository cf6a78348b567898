#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/catalog.h"
#include "ckpt/claim.h"
#include "ckpt/tensor_reader.h"
#include "ckpt/tier.h"

namespace backstay::cli {

// One checkpoint in one tier. In the local tier it is spread over the nodes' folders.
struct StoredCheckpoint {
  struct Part {
    std::shared_ptr<ckpt::Store> store;
    ckpt::Entry entry;
  };
  enum class State { whole, abandoned, incomplete, damaged };

  ckpt::CheckpointId id;
  ckpt::Tier tier;
  // What its manifests and its folders' listings show, without reading the pieces.
  State state = State::incomplete;
  std::vector<Part> parts;

  // Of any part that has one.
  const ckpt::ManifestHead* head() const;
  bool pinned() const;
  // Summed over the parts.
  std::uint64_t total(std::uint64_t ckpt::ManifestHead::*bytes) const;
};

// A whole or abandoned checkpoint that is claimed against pruning. Its reader takes each chunk from
// the first part that has it intact.
class OpenCheckpoint {
 public:
  explicit OpenCheckpoint(StoredCheckpoint checkpoint);

  const StoredCheckpoint& stored() const { return checkpoint_; }
  ckpt::TensorReader& reader() { return reader_; }
  // Of the logical tensors.
  std::uint64_t bytes() const;

 private:
  StoredCheckpoint checkpoint_;
  std::list<ckpt::Claim> claims_;
  ckpt::TensorReader reader_;
};

std::string_view name_of(StoredCheckpoint::State state);

// The checkpoints under a job's persistent folder or URL, its local folder or its own folder,
// oldest first; with `step`, only those of that step. Throws InputError if there is no such folder
// or step.
std::vector<StoredCheckpoint> find_checkpoints(const std::string& dir, std::optional<Step> step);

// The newest of those that was committed. Throws InputError if there is none, and Error if it is
// damaged, since an older one must not pass for it.
StoredCheckpoint find_newest(const std::string& dir, std::optional<Step> step);

[[noreturn]] void throw_no_checkpoint(const std::string& dir, std::optional<Step> step);

}  // namespace backstay::cli
