#include "runtime/agent/holds.h"

#include <algorithm>

#include "ckpt/wire.h"

namespace backstay::agent {

static_assert(2 * proto::Lane_ARRAYSIZE <= ckpt::SlotTable::kMostHolds);

void Holds::hold(const proto::Hold& hold) {
  Lane& lane = lanes_.at(hold.lane());
  set(hold.lane(), lane.next, ckpt::from_proto(hold.checkpoint()));
  lane.unanswered_round = hold.round();
}

void Holds::release(proto::Lane lane) {
  set(lane, lanes_.at(lane).next, std::nullopt);
  lanes_.at(lane).unanswered_round.reset();
}

void Holds::commit(proto::Lane lane, ckpt::CheckpointId id) {
  lanes_.at(lane).next ^= 1;
  release(lane);
  if (lane == proto::REPLICA_LANE) {
    for (const auto& replica : memory_.replicas()) {
      replica->table().hold(0, id.step);
    }
  }
}

bool Holds::holds(proto::Lane lane, ckpt::CheckpointId id) const {
  return std::ranges::count(lanes_.at(lane).entries, std::optional(id)) > 0;
}

std::vector<proto::Held> Holds::answers(std::optional<Step> settled) {
  std::vector<proto::Held> answers;
  for (std::size_t index = 0; index < lanes_.size(); ++index) {
    Lane& lane = lanes_[index];
    if (!lane.unanswered_round) {
      continue;
    }
    const ckpt::CheckpointId id = *lane.entries[lane.next];
    const bool held = std::ranges::all_of(
        memory_.own(), [&](const auto& set) { return set->table().find(id).has_value(); });
    if (held || settled >= id.step) {
      proto::Held& answer = answers.emplace_back();
      answer.set_lane(static_cast<proto::Lane>(index));
      answer.set_round(*lane.unanswered_round);
      answer.set_held(held);
      lane.unanswered_round.reset();
    }
  }
  return answers;
}

void Holds::set(proto::Lane lane, int entry, std::optional<ckpt::CheckpointId> id) {
  lanes_.at(lane).entries.at(entry) = id;
  for (const auto& set : memory_.own()) {
    if (id) {
      set->table().hold(2 * lane + entry, id->step);
    } else {
      set->table().release(2 * lane + entry);
    }
  }
}

}  // namespace backstay::agent
