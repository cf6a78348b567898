#pragma once

#include <optional>
#include <vector>

#include "base/ids.h"

namespace backstay::ckpt {

// A checkpoint is named by its step and by the generation that computed that step. Along one
// lineage, a greater name is a newer checkpoint.
struct CheckpointId {
  Generation generation;
  Step step;

  auto operator<=>(const CheckpointId&) const = default;
};

// The one history that led to a generation.
struct Lineage {
  Generation generation;
  // For each earlier generation on the line, the last checkpoint of it that was kept. Oldest first.
  std::vector<CheckpointId> ancestors;

  bool contains(CheckpointId id) const;
  // The lineage of a new generation that starts from `parent`, or from step 0.
  Lineage branch(Generation next, std::optional<CheckpointId> parent) const;
};

}  // namespace backstay::ckpt
