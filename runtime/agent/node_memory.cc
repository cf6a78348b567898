#include "runtime/agent/node_memory.h"

#include "base/error.h"

namespace backstay::agent {

void NodeMemory::provide(const std::vector<Declaration>& ranks, std::int64_t pieces, int slots) {
  const std::scoped_lock lock(mutex_);
  for (const Declaration& rank : std::span(ranks).subspan(own_.size())) {
    own_.push_back(std::make_shared<ckpt::SlotSet>(rank.piece, pieces, rank.layout));
  }
  for (const auto& set : own_) {
    set->grow(slots, &reserve_);
  }
}

SlotSets NodeMemory::own() const {
  const std::scoped_lock lock(mutex_);
  return own_;
}

SlotSets NodeMemory::replicas() const {
  const std::scoped_lock lock(mutex_);
  SlotSets sets;
  for (const auto& [rank, set] : replicas_) {
    sets.push_back(set);
  }
  return sets;
}

std::shared_ptr<ckpt::SlotSet> NodeMemory::replica_for(const ckpt::PieceInfo& piece) {
  std::unique_lock lock(mutex_);
  if (const auto found = replicas_.find(piece.rank); found != replicas_.end()) {
    return found->second;
  }
  auto set = std::make_shared<ckpt::SlotSet>(piece.rank, piece.ranks, piece.layout);
  set->grow(2, &reserve_);
  replicas_[piece.rank] = set;
  lock.unlock();
  ckpt::fault_in_slots({}, set->states());
  return set;
}

void NodeMemory::commit_replicas(ckpt::CheckpointId id) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(replicas_, [&](const auto& entry) {
    entry.second->table().hold(0, id.step);
    return !entry.second->table().find(id);
  });
}

std::unique_ptr<ckpt::PieceSource> NodeMemory::open(ckpt::CheckpointId id, Rank rank) const {
  for (const SlotSets& sets : {own(), replicas()}) {
    for (const auto& set : sets) {
      if (auto source = set->rank() == rank ? set->open(id) : nullptr) {
        return source;
      }
    }
  }
  throw Error("rank {}'s step {} is no longer in memory", rank, id.step);
}

void NodeMemory::clear() {
  const std::scoped_lock lock(mutex_);
  own_.clear();
  replicas_.clear();
}

}  // namespace backstay::agent
