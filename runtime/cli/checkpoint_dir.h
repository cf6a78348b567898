#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/catalog.h"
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
  // What its manifests show, without reading the pieces.
  State state = State::incomplete;
  std::vector<Part> parts;

  // Of any part that has one.
  const ckpt::ManifestHead* head() const;
  // Reads each chunk from the first part that has it intact. For a whole or abandoned checkpoint.
  std::unique_ptr<ckpt::TensorReader> open() const;
};

std::string_view name_of(StoredCheckpoint::State state);

// The checkpoints under a job's persistent folder, its local folder or its own folder, oldest
// first; with `step`, only those of that step. Throws InputError if there is no such folder or
// step.
std::vector<StoredCheckpoint> find_checkpoints(const std::filesystem::path& dir,
                                               std::optional<Step> step);

}  // namespace backstay::cli
