#include "ckpt/lineage.h"

#include <algorithm>

namespace backstay::ckpt {

bool Lineage::contains(CheckpointId id) const {
  return id.generation == generation || std::ranges::any_of(ancestors, [&](CheckpointId last) {
           return id.generation == last.generation && id.step <= last.step;
         });
}

Lineage Lineage::branch(Generation next, std::optional<CheckpointId> parent) const {
  Lineage child{next, {}};
  if (parent) {
    for (const CheckpointId last : ancestors) {
      if (last.generation < parent->generation) {
        child.ancestors.push_back(last);
      }
    }
    child.ancestors.push_back(*parent);
  }
  return child;
}

}  // namespace backstay::ckpt
