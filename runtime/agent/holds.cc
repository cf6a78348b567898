#include "runtime/agent/holds.h"

#include <algorithm>
#include <utility>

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

void Holds::commit(proto::Lane lane) {
  lanes_.at(lane).next ^= 1;
  release(lane);
}

void Holds::orphan() {
  for (Lane& lane : lanes_) {
    lane.unanswered_round.reset();
  }
  release(proto::DISK_LANE);
}

bool Holds::holds(proto::Lane lane, ckpt::CheckpointId id) const {
  return std::ranges::count(lanes_.at(lane).entries, std::optional(id)) > 0;
}

std::vector<proto::Held> Holds::answers(Step completed, std::optional<Step> settled) {
  std::vector<proto::Held> answers;
  for (std::size_t index = 0; index < lanes_.size(); ++index) {
    Lane& lane = lanes_[index];
    // The step's report goes first, so that its checkpoint can have its loss.
    if (!lane.unanswered_round || completed < lane.entries[lane.next]->step) {
      continue;
    }
    const ckpt::CheckpointId id = *lane.entries[lane.next];
    const std::vector<Shelf> own = shelves_();
    proto::Held answer;
    for (const Shelf& shelf : own) {
      if (const auto slot = shelf.table.find(id)) {
        answer.add_fingerprints(shelf.fingerprint(*slot));
      }
    }
    answer.set_held(answer.fingerprints_size() == std::ssize(own));
    if (answer.held() || settled >= id.step) {
      answer.set_lane(static_cast<proto::Lane>(index));
      answer.set_round(*std::exchange(lane.unanswered_round, std::nullopt));
      answers.push_back(std::move(answer));
    }
  }
  return answers;
}

void Holds::set(proto::Lane lane, int entry, std::optional<ckpt::CheckpointId> id) {
  lanes_.at(lane).entries.at(entry) = id;
  for (const Shelf& shelf : shelves_()) {
    if (id) {
      shelf.table.hold(2 * lane + entry, id->step);
    } else {
      shelf.table.release(2 * lane + entry);
    }
  }
}

}  // namespace backstay::agent
