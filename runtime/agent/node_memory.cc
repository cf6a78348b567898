#include "runtime/agent/node_memory.h"

#include "base/error.h"

namespace backstay::agent {

void NodeMemory::provide(Rank first, std::int64_t ranks,
                         const std::vector<std::shared_ptr<const ckpt::Layout>>& layouts,
                         int slots) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t index = own_.size(); index < layouts.size(); ++index) {
    own_.push_back(std::make_shared<ckpt::SlotSet>(first + index, ranks, layouts[index]));
  }
  for (const auto& set : own_) {
    set->grow(slots);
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
  set->grow(2);
  replicas_[piece.rank] = set;
  lock.unlock();
  ckpt::fault_in_slots({}, set->states());
  return set;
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
