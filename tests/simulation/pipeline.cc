// The part of the modelled tiers that moves pieces, as agent::Pipeline and ckpt::load_piece do.

#include "runtime/agent/pipeline.h"
#include "ckpt/wire.h"
#include "tests/simulation/tiers.h"

namespace backstay::simulation {
namespace {

using ckpt::CheckpointId;

constexpr Seconds kHandshakePatience{5};
constexpr int kLocalCheckpointsKept = 2;

}  // namespace

Task<> Tiers::load_all(proto::Restore order, Stop stop) {
  const CheckpointId id = ckpt::from_proto(order.checkpoint());
  proto::Report report;
  proto::Loaded& loaded = *report.mutable_loaded();
  loaded.set_attempt(order.attempt());
  loaded.set_whole(true);
  for (int index = 0; index < order.fetches_size() && !stop.requested(); ++index) {
    const std::shared_ptr<Slots> slots = own_.at(index);
    bool whole = co_await load(*slots, id, order.fetches(index), stop);
    const ckpt::ManifestHead* stored = world_.store.disk.head_of(id);
    if (!whole && order.may_reshard() && stored != nullptr && stored->ranks != slots->pieces) {
      whole = co_await reshard(*slots, id, stop);
    }
    loaded.set_whole(loaded.whole() && whole);
  }
  if (!stop.requested()) {
    report_(std::move(report));
  }
}

Task<bool> Tiers::load(Slots& slots, CheckpointId id, const proto::Fetch& fetch, Stop stop) {
  std::optional<int> index = slots.table.find(id);
  for (const proto::Source& source : fetch.sources()) {
    const Place place{id, Rank(fetch.rank()), &source};
    const auto piece = co_await open(place, stop);
    if (piece && piece->pieces == slots.pieces) {
      index = index ? *index : slots.evict_for(id);
      const bool intact = co_await transfer(place, *piece, world_.scenario.copy_time, stop);
      if (intact) {
        slots.contents.at(*index) = *piece;
        slots.table.publish(*index, id);
        co_return true;
      }
    }
    if (stop.requested()) {
      co_return false;
    }
  }
  if (index) {
    slots.table.clear(*index);
  }
  co_return false;
}

Task<bool> Tiers::reshard(Slots& slots, CheckpointId id, Stop stop) {
  proto::Source store;
  store.set_tier(proto::PERSISTENT);
  const auto piece = co_await open(Place{id, Rank(0), &store}, stop);
  if (!piece || !world_.store.disk.has_whole(id)) {
    co_return false;
  }
  const int index = slots.evict_for(id);
  slots.contents.at(index) = {piece->state, slots.piece, slots.pieces};
  slots.table.publish(index, id);
  co_return true;
}

Task<> Tiers::copy_all(proto::Copy order, Stop stop) {
  ckpt::ManifestHead head = ckpt::from_proto(order.head());
  const CheckpointId id = head.checkpoint;
  const ckpt::ManifestHead* written = order.tier() == proto::LOCAL ? local_.head_of(id) : nullptr;
  const bool writes_local = order.tier() == proto::LOCAL && written == nullptr;
  proto::Report report;
  proto::Copied& copied = *report.mutable_copied();
  copied.set_tier(order.tier());
  copied.set_round(order.round());
  copied.set_cpu_seconds(0.005);
  bool whole =
      !world_.is_unlucky(process_.host) && (written == nullptr || agent::fulfils(*written, order));
  for (int index = 0; index < order.fetches_size() && whole && !stop.requested(); ++index) {
    const proto::Fetch& fetch = order.fetches(index);
    if (order.tier() == proto::REPLICA) {
      whole = co_await replicate(id, fetch, stop);
    } else if (order.tier() == proto::PERSISTENT) {
      whole = co_await write(world_.store.disk, id, fetch, stop);
      copied.mutable_pieces()->add_pieces()->set_rank(fetch.rank());
    } else if (writes_local) {
      whole = co_await write(local_, id, fetch, stop);
      head.ranks_here.emplace_back(fetch.rank());
    }
  }
  if (writes_local && whole && !stop.requested()) {
    local_.folders[id].head = std::move(head);
  } else if (writes_local) {
    local_.remove(id);
  }
  if (!whole) {
    copied.set_error("the copy failed");
    copied.clear_pieces();
  }
  if (!stop.requested()) {
    report_(std::move(report));
  }
}

Task<bool> Tiers::replicate(CheckpointId id, const proto::Fetch& fetch, Stop stop) {
  const auto piece = co_await open(Place{id, Rank(fetch.rank()), &fetch.sources(0)}, stop);
  if (!piece) {
    co_return false;
  }
  std::shared_ptr<Slots>& entry = replicas_[piece->number];
  entry = entry ? entry : std::make_shared<Slots>(piece->number, piece->pieces, 2);
  const std::shared_ptr<Slots> slots = entry;
  if (slots->table.find(id)) {
    co_return true;
  }
  const bool whole = co_await load(*slots, id, fetch, stop);
  co_return whole;
}

Task<bool> Tiers::write(Disk& disk, CheckpointId id, const proto::Fetch& fetch, Stop stop) {
  const bool uploads = &disk != &local_;
  for (const proto::Source& source : fetch.sources()) {
    const Place place{id, Rank(fetch.rank()), &source};
    const auto piece = co_await open(place, stop);
    bool goes_on = piece.has_value();
    if (goes_on && uploads) {
      goes_on = co_await world_.store.reach(process_);
    }
    while (goes_on && uploads && world_.loop.now() >= tenure_ && !stop.requested()) {
      co_await world_.loop.sleep(process_, kTick);
    }
    if (!goes_on || stop.requested()) {
      continue;
    }
    const bool was_whole = uploads && disk.has_whole(id);
    const int inode = disk.create(id, place.piece);
    if (was_whole) {
      world_.referee.on_stored_lost(process_.host, id);
    }
    const Seconds longest = uploads ? world_.scenario.upload_time : world_.scenario.copy_time;
    goes_on = co_await transfer(place, *piece, longest, stop);
    if (goes_on && uploads) {
      goes_on = co_await world_.store.reach(process_);
    }
    if (goes_on) {
      disk.finish(id, inode, *piece);
      co_return true;
    }
  }
  co_return false;
}

Task<> Tiers::prune_local(proto::Commit order) {
  ckpt::Retention retention{kLocalCheckpointsKept};
  for (const proto::CheckpointId& each : order.in_use()) {
    retention.in_use.push_back(ckpt::from_proto(each));
  }
  if (const ckpt::ManifestHead* head = local_.head_of(ckpt::from_proto(order.checkpoint()))) {
    for (const CheckpointId id : ckpt::choose_pruned(local_.list(), *head, retention)) {
      local_.remove(id);
    }
  }
  co_return;
}

Task<std::optional<Piece>> Tiers::open(Place place, Stop stop) {
  const Tiers* server = this;
  bool reached = true;
  if (place.source->tier() == proto::PERSISTENT) {
    reached = co_await world_.store.reach(process_);
  } else if (!place.source->address().empty()) {
    server = world_.piece_servers.at(place.source->address());
    const auto probe = [&] { return world_.network.probe(process_.host, server->process_); };
    for (Seconds waited{};
         probe() == Network::Probe::silent && waited < kHandshakePatience && !stop.requested();
         waited += kTick) {
      co_await world_.loop.sleep(process_, kTick);
    }
    reached = probe() == Network::Probe::listening;
  }
  if (stop.requested()) {
    co_return std::nullopt;
  }
  if (!reached) {
    if (stop.line == &restores_) {
      world_.referee.on_source_unreachable();
    }
    co_return std::nullopt;
  }
  if (place.source->tier() == proto::PERSISTENT) {
    co_return world_.store.disk.open(place.id, place.piece);
  }
  co_return server->open_here(place);
}

// Returns whether the source stayed as it was, which the checksums would show.
Task<bool> Tiers::transfer(Place place, Piece piece, Seconds longest, Stop stop) {
  // The real copy stops within a chunk of being called off.
  for (Seconds left = world_.loop.random.seconds(0, longest.count());
       left > Seconds() && !stop.requested(); left -= 2 * kTick) {
    const Seconds part = std::min(left, 2 * kTick);
    co_await world_.loop.sleep(process_, part);
  }
  const auto after = co_await open(place, stop);
  co_return after == piece;
}

std::optional<Piece> Tiers::open_here(Place place) const {
  if (place.source->tier() == proto::LOCAL) {
    return local_.open(place.id, place.piece);
  }
  for (const auto& slots : own_) {
    if (auto piece = slots->piece == place.piece ? slots->open(place.id) : std::nullopt) {
      return piece;
    }
  }
  const auto replica = replicas_.find(place.piece);
  return replica == replicas_.end() ? std::nullopt : replica->second->open(place.id);
}

}  // namespace backstay::simulation
