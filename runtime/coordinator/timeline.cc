#include "runtime/coordinator/timeline.h"

namespace backstay::coordinator {

void Timeline::note_loss(Step step, double loss) {
  constexpr std::size_t kMostLosses = 1024;
  losses[step] = loss;
  if (losses.size() > kMostLosses) {
    losses.erase(losses.begin());
  }
}

ckpt::CheckpointId Timeline::checkpoint_at(Step step) const {
  return start && start->step == step ? *start : ckpt::CheckpointId{lineage.generation, step};
}

Step Timeline::earliest_hold(const HoldRound& hold) const {
  const bool newest_is_snapshot = stride > 0 && newest.value % stride == 0;
  return newest + (newest_is_snapshot && newest > Step(0) ? 0 : 1) + hold.lead();
}

ckpt::ManifestHead Timeline::head_for(ckpt::CheckpointId id) const {
  ckpt::ManifestHead head{id, lineage, placement.pieces()};
  head.recipe = spec.recipe;
  head.loss = loss_at(id.step);
  return head;
}

std::optional<double> Timeline::loss_at(Step step) const {
  const auto found = losses.find(step);
  return found == losses.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace backstay::coordinator
