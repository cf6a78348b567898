#include "runtime/agent/tiers.h"

#include <utility>

#include "base/checksum.h"
#include "base/log.h"
#include "ckpt/wire.h"

namespace backstay::agent {
namespace {

std::unique_ptr<LocalDisk> claim_disk(const AgentOptions& options, const Sabotage& sabotage) {
  if (options.local_dir.empty()) {
    return nullptr;
  }
  return std::make_unique<LocalDisk>(options.local_dir, options.simulated_host, options.node,
                                     options.store_location(), sabotage);
}

std::vector<Holds::Shelf> shelves_of(const NodeMemory& memory) {
  std::vector<Holds::Shelf> shelves;
  for (const auto& set : memory.own()) {
    shelves.push_back({set->table(), [set](int slot) {
                         return checksum(std::as_bytes(set->slot(slot)->checksums()));
                       }});
  }
  return shelves;
}

void list(const ckpt::SlotSet& set, ckpt::CheckpointId id, proto::Tier tier, proto::Ready& ready) {
  proto::Ready::InMemory& piece = *ready.add_in_memory();
  *piece.mutable_checkpoint() = ckpt::to_proto(id);
  piece.set_rank(set.rank().value);
  piece.set_tier(tier);
  piece.set_pieces(set.ranks());
}

}  // namespace

Tiers::Tiers(const AgentOptions& options, ckpt::Store& persistent, const ckpt::Secret& secret,
             const Sabotage& sabotage, Mailbox& mailbox, Reporter report)
    : options_(options),
      mailbox_(mailbox),
      report_(std::move(report)),
      persistent_(persistent),
      holds_([this] { return shelves_of(memory_); }),
      local_(claim_disk(options, sabotage)),
      pipeline_(memory_, local_.get(), persistent, secret, options.replication),
      server_(options.address, secret,
              [this](const ckpt::PieceRequest& request) { return pipeline_.open_here(request); }) {}

Tiers::~Tiers() {
  cancel_all();
}

void Tiers::list_disk(google::protobuf::RepeatedPtrField<proto::ManifestHead>& heads) const {
  for (const ckpt::ManifestHead& head :
       local_ ? local_->heads() : std::vector<ckpt::ManifestHead>()) {
    *heads.Add() = ckpt::to_proto(head);
  }
}

void Tiers::list_memory(proto::Ready& ready) const {
  const bool memory_tier = options_.spec.interval(ckpt::Tier::memory).on();
  for (const auto& set : memory_.own()) {
    for (const ckpt::CheckpointId id : set->contents()) {
      // With the memory tier off, a node's own pieces count only as its part of a replica step.
      if (memory_tier || holds_.holds(proto::REPLICA_LANE, id)) {
        list(*set, id, memory_tier ? proto::MEMORY : proto::REPLICA, ready);
      }
    }
  }
  for (const auto& set : memory_.replicas()) {
    for (const ckpt::CheckpointId id : set->contents()) {
      list(*set, id, proto::REPLICA, ready);
    }
  }
}

void Tiers::restore(const proto::Restore& order, const std::vector<Declaration>& ranks) {
  memory_.provide(ranks, order.pieces(), order.slots());
  ++restores_;
  restore_.worker.post([this, order, stop = restore_.stop.get_token()] {
    proto::Report report;
    try {
      *report.mutable_loaded() = pipeline_.restore(order, stop);
    } catch (const std::exception& error) {
      report.mutable_abort()->set_status(static_cast<int>(exit_status_of(error)));
      report.mutable_abort()->set_message(error.what());
    }
    mailbox_.post([this] { --restores_; });
    answer(stop, std::move(report));
  });
}

void Tiers::resume(const ckpt::Lineage& lineage) {
  const SlotSets own = memory_.own();
  for (const SlotSets& sets : {own, memory_.replicas()}) {
    for (const auto& set : sets) {
      set->keep_only(lineage);
    }
  }
  if (std::exchange(slots_faulted_in_, own.front()->size()) != own.front()->size()) {
    faulting_in_ = std::jthread([own](const std::stop_token& stop) {
      for (const auto& set : own) {
        ckpt::fault_in_slots(stop, set->states());
      }
    });
  }
}

void Tiers::copy(const proto::Copy& order) {
  Line& line = copies_.at(order.tier() - proto::REPLICA);
  line.worker.post([this, order, stop = line.stop.get_token()] {
    if (!stop.stop_requested()) {
      proto::Report report;
      *report.mutable_copied() = pipeline_.copy(order, stop);
      answer(stop, std::move(report));
    }
  });
}

void Tiers::commit(const proto::Commit& order) {
  const ckpt::CheckpointId id = ckpt::from_proto(order.checkpoint());
  if (order.tier() == proto::MEMORY) {
    return holds_.commit(proto::MEMORY_LANE);
  }
  if (order.tier() == proto::REPLICA) {
    memory_.commit_replicas(id);
    return holds_.commit(proto::REPLICA_LANE);
  }
  std::vector<ckpt::CheckpointId> in_use;
  for (const proto::CheckpointId& each : order.in_use()) {
    in_use.push_back(ckpt::from_proto(each));
  }
  copies_.at(proto::LOCAL - proto::REPLICA).worker.post([this, id, in_use] {
    try {
      local_->prune(id, in_use);
    } catch (const Error& error) {
      log_warning(fmt::format("old local checkpoints were not pruned: {}", error.what()));
    }
  });
}

void Tiers::cancel_all() {
  restore_.cancel();
  for (Line& line : copies_) {
    line.cancel();
  }
  for (const auto lane : {proto::MEMORY_LANE, proto::REPLICA_LANE, proto::DISK_LANE}) {
    holds_.release(lane);
  }
}

void Tiers::forget() {
  cancel_all();
  holds_.clear();
  memory_.clear();
  slots_faulted_in_ = 0;
}

void Tiers::stand_by(const proto::Standby& order) {
  const bool fits = order.slots() * order.slot_bytes() <= options_.memory_budget;
  memory_.reserve().fill(fits ? order.slots() : 0, order.slot_bytes());
}

void Tiers::wipe_disk() {
  if (local_) {
    local_->wipe();
  }
}

void Tiers::corrupt_newest(Rank rank) {
  const bool is_local = local_ && !local_->heads().empty();
  ckpt::Store& store = is_local ? local_->store() : persistent_;
  copies_.at((is_local ? proto::LOCAL : proto::PERSISTENT) - proto::REPLICA)
      .worker.post([&store, rank] {
        try {
          flip_stored_byte(store, rank);
        } catch (const Error& error) {
          log_warning(fmt::format("ckpt_corrupt had no effect: {}", error.what()));
        }
      });
}

// The stop is looked at on the agent's thread, where it is requested.
void Tiers::answer(const std::stop_token& stop, proto::Report report) {
  mailbox_.post([this, stop, report = std::move(report)] {
    if (!stop.stop_requested()) {
      report_(report);
    }
  });
}

}  // namespace backstay::agent
