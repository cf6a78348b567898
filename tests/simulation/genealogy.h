#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ckpt/lineage.h"
#include "proto/coordinator.pb.h"
#include "runtime/rank/amendment.h"
#include "tests/simulation/slots.h"

namespace backstay::simulation {

inline std::vector<rank::Amendment> amendments_of(const proto::Resume& resume) {
  std::vector<rank::Amendment> amendments;
  for (const proto::Amendment& each : resume.amendments()) {
    amendments.push_back({Step(each.after()), each.skipped()});
  }
  return amendments;
}

// What each generation and each rollback truly began from, and the states that ranks computed. It
// uses no ckpt::Lineage, which is under test.
struct Genealogy {
  using Start = std::optional<ckpt::CheckpointId>;

  // The checkpoint of that step on a generation's line. Nothing at step 0.
  Start at(Generation generation, Step step) const {
    Start parent = parents.at(generation);
    for (; parent && step <= parent->step; parent = parents.at(generation)) {
      generation = parent->generation;
    }
    return step > Step(0) ? Start({generation, step}) : std::nullopt;
  }
  bool is_on_line(Generation generation, ckpt::CheckpointId id) const {
    return at(generation, id.step) == id;
  }

  // Generation 0 stands for a job with no history.
  std::map<Generation, Start> parents{{Generation(), std::nullopt}};
  std::map<ckpt::CheckpointId, State> states;
};

}  // namespace backstay::simulation
