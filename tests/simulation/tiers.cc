#include "tests/simulation/tiers.h"

#include "ckpt/wire.h"

namespace backstay::simulation {

Tiers::Tiers(World& world, const Process& process, agent::Reporter report)
    : world_(world),
      process_(process),
      report_(std::move(report)),
      address_(fmt::format("{}:{}", process.host.name, world.piece_servers.size())),
      local_(world.local_disks.at(process.host.number)),
      holds_([this] { return shelves(); }),
      restores_{{world.loop, process}},
      copies_{{{{world.loop, process}}, {{world.loop, process}}, {{world.loop, process}}}} {
  world.piece_servers[address_] = this;
}

std::vector<agent::Holds::Shelf> Tiers::shelves() const {
  std::vector<agent::Holds::Shelf> shelves;
  shelves.reserve(own_.size());
  for (const auto& slots : own_) {
    shelves.push_back({slots->table, [&contents = slots->contents](int slot) {
                         return static_cast<std::uint32_t>(contents.at(slot).state.digest);
                       }});
  }
  return shelves;
}

void Tiers::list_disk(google::protobuf::RepeatedPtrField<proto::ManifestHead>& heads) const {
  for (const auto& [id, folder] : local_.folders) {
    if (folder.head) {
      *heads.Add() = ckpt::to_proto(*folder.head);
    }
  }
}

void Tiers::list_memory(proto::Ready& ready) const {
  const auto list = [&](const Slots& slots, proto::Tier tier, bool only_held) {
    for (int slot = 0; slot < slots.size; ++slot) {
      const auto id = slots.table.contents(slot);
      if (id && (!only_held || holds_.holds(proto::REPLICA_LANE, *id))) {
        proto::Ready::InMemory& piece = *ready.add_in_memory();
        *piece.mutable_checkpoint() = ckpt::to_proto(*id);
        piece.set_rank(slots.piece.value);
        piece.set_tier(tier);
        piece.set_pieces(slots.pieces);
      }
    }
  };
  const bool memory_tier = world_.scenario.spec.interval(ckpt::Tier::memory).on();
  for (const auto& slots : own_) {
    list(*slots, memory_tier ? proto::MEMORY : proto::REPLICA, !memory_tier);
  }
  for (const auto& [piece, slots] : replicas_) {
    list(*slots, proto::REPLICA, false);
  }
}

void Tiers::restore(const proto::Restore& order, const std::vector<agent::Declaration>& ranks) {
  for (const agent::Declaration& rank : std::span(ranks).subspan(own_.size())) {
    own_.push_back(std::make_shared<Slots>(rank.piece, order.pieces()));
  }
  for (const auto& slots : own_) {
    slots->size = std::max(slots->size, order.slots());
  }
  world_.referee.on_restore(process_);
  post(restores_, load_all(order, Stop(restores_)));
}

void Tiers::resume(const ckpt::Lineage& lineage) {
  for (const auto& slots : own_) {
    slots->keep_only(lineage);
  }
  for (const auto& [piece, slots] : replicas_) {
    slots->keep_only(lineage);
  }
}

void Tiers::copy(const proto::Copy& order) {
  Line& line = line_of(order.tier());
  post(line, copy_all(order, Stop(line)));
}

void Tiers::commit(const proto::Commit& order) {
  if (order.tier() == proto::LOCAL) {
    return post(line_of(proto::LOCAL), prune_local(order));
  }
  if (order.tier() == proto::REPLICA) {
    const ckpt::CheckpointId id = ckpt::from_proto(order.checkpoint());
    std::erase_if(replicas_, [&](const auto& entry) {
      entry.second->table.hold(0, id.step);
      return !entry.second->table.find(id);
    });
  }
  holds_.commit(order.tier() == proto::REPLICA ? proto::REPLICA_LANE : proto::MEMORY_LANE);
}

void Tiers::cancel_all() {
  cancel_restore();
  for (Line& line : copies_) {
    ++line.cancellations;
  }
  for (const auto lane : {proto::MEMORY_LANE, proto::REPLICA_LANE, proto::DISK_LANE}) {
    holds_.release(lane);
  }
}

void Tiers::forget() {
  cancel_all();
  holds_.clear();
  own_.clear();
  replicas_.clear();
  world_.referee.on_memory_lost(process_.host);
}

void Tiers::post(Line& line, Task<> task) {
  line.worker.post(std::move(task));
  world_.referee.on_backlog(process_.host, line.worker.backlog());
}

}  // namespace backstay::simulation
