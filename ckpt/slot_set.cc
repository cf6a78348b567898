#include "ckpt/slot_set.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace backstay::ckpt {
namespace {

class SlotSource : public PieceSource {
 public:
  SlotSource(const PieceInfo& info, std::shared_ptr<const Slot> slot)
      : PieceSource(info,
                    fmt::format("rank {}'s step {} in memory", info.rank, info.checkpoint.step)),
        slot_(std::move(slot)) {}

  Chunks read(std::size_t first_chunk, MutableBytes into, const std::stop_token& stop) override {
    const std::size_t chunk_bytes = info().layout->chunk_bytes;
    const Bytes from = slot_->state().subspan(first_chunk * chunk_bytes, into.size());
    ChunkCheck check(info(), first_chunk, into, stop);
    for (std::size_t done = 0; done < into.size();) {
      const std::size_t size = std::min(chunk_bytes, into.size() - done);
      // Reading a slot into itself only verifies it.
      if (from.data() != into.data()) {
        std::copy_n(&from[done], size, &into[done]);
      }
      done += size;
      check.advance(done);
    }
    return check.bad();
  }

  const Slot* slot() const override { return slot_.get(); }

 private:
  std::shared_ptr<const Slot> slot_;
};

}  // namespace

std::unique_ptr<PieceSource> open_slot(std::shared_ptr<const Slot> slot, PieceInfo info) {
  info.checksums.assign(slot->checksums().begin(), slot->checksums().end());
  return std::make_unique<SlotSource>(info, std::move(slot));
}

SlotSet::SlotSet(Rank rank, std::int64_t ranks, std::shared_ptr<const Layout> layout)
    : rank_(rank),
      ranks_(ranks),
      layout_(std::move(layout)),
      table_memory_(create_shared_memory("backstay-slot-table", sizeof(SlotTable))),
      table_(Mapping::shared(table_memory_, "a slot table")) {}

SlotTable& SlotSet::table() const {
  return *reinterpret_cast<SlotTable*>(table_.bytes().data());
}

void SlotSet::grow(int count, SlotReserve* reserve) {
  if (count > SlotTable::kMostSlots) {
    throw Error("a rank can't have {} slots", count);
  }
  const std::scoped_lock lock(mutex_);
  while (std::cmp_less(slots_.size(), count)) {
    slots_.push_back(std::make_shared<Slot>(
        Slot::reusing(*layout_, reserve != nullptr ? reserve->take() : Fd())));
  }
}

int SlotSet::size() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(slots_.size());
}

std::shared_ptr<const Slot> SlotSet::slot(int index) const {
  const std::scoped_lock lock(mutex_);
  return slots_.at(index);
}

std::vector<MutableBytes> SlotSet::states() const {
  const std::scoped_lock lock(mutex_);
  std::vector<MutableBytes> states;
  states.reserve(slots_.size());
  for (const auto& slot : slots_) {
    states.push_back(slot->state());
  }
  return states;
}

std::vector<int> SlotSet::descriptors() const {
  const std::scoped_lock lock(mutex_);
  std::vector<int> numbers{table_memory_.get()};
  for (const auto& slot : slots_) {
    numbers.push_back(slot->memory().get());
  }
  return numbers;
}

std::vector<CheckpointId> SlotSet::contents() const {
  std::vector<CheckpointId> ids;
  for (int index = 0; index < size(); ++index) {
    if (const auto id = table().contents(index)) {
      ids.push_back(*id);
    }
  }
  return ids;
}

std::unique_ptr<PieceSource> SlotSet::open(CheckpointId id) const {
  const auto index = table().find(id);
  if (!index) {
    return nullptr;
  }
  auto source = open_slot(slot(*index), {id, rank_, ranks_, layout_});
  // Had the slot been reused meanwhile, these could be the checksums of its next contents.
  if (table().contents(*index) != id) {
    return nullptr;
  }
  return source;
}

int SlotSet::evict_for(CheckpointId id) {
  const auto worth = [&](int index) {
    const auto held = table().contents(index);
    return std::tuple(held && table().is_held(held->step), held && *held < id, held);
  };
  int least = 0;
  for (int index = 1; index < size(); ++index) {
    least = worth(index) < worth(least) ? index : least;
  }
  table().clear(least);
  return least;
}

void SlotSet::keep_only(const Lineage& lineage) {
  for (int index = 0; index < size(); ++index) {
    const auto id = table().contents(index);
    if (id && !lineage.contains(*id)) {
      table().clear(index);
    }
  }
}

}  // namespace backstay::ckpt
