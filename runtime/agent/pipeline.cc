#include "runtime/agent/pipeline.h"

#include <algorithm>
#include <ctime>
#include <numeric>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/in_parallel.h"
#include "ckpt/piece_file.h"
#include "ckpt/reshard.h"
#include "ckpt/wire.h"

namespace backstay::agent {
namespace {

using ckpt::CheckpointId;
using ckpt::Tier;

Seconds thread_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

bool fulfils(const ckpt::ManifestHead& written, const proto::Copy& order) {
  return written.ranks == order.head().ranks() &&
         std::ranges::all_of(order.fetches(), [&](const proto::Fetch& fetch) {
           return std::ranges::count(written.ranks_here, Rank(fetch.rank())) > 0;
         });
}

Pipeline::Pipeline(NodeMemory& memory, LocalDisk* local, ckpt::Store& persistent,
                   ckpt::Secret secret, Replication replication)
    : memory_(memory),
      local_(local),
      persistent_(persistent),
      secret_(std::move(secret)),
      throttle_(replication.bandwidth),
      urgent_{secret_, replication.streams},
      patient_{secret_, replication.streams, &throttle_} {}

proto::Loaded Pipeline::restore(const proto::Restore& order, const std::stop_token& stop) {
  proto::Loaded loaded;
  loaded.set_attempt(order.attempt());
  loaded.set_whole(true);
  const auto load = [&](int index) { return restore_piece(order, index, stop); };
  for (const ckpt::LoadResult& result : in_parallel(order.fetches_size(), load)) {
    loaded.set_whole(loaded.whole() && result.whole);
    loaded.set_other_layout(loaded.other_layout() || (result.other_layout && !result.whole));
    for (const Tier tier : result.tiers) {
      loaded.add_tiers(static_cast<proto::Tier>(tier));
    }
    loaded.mutable_problems()->Add(result.problems.begin(), result.problems.end());
  }
  return loaded;
}

ckpt::LoadResult Pipeline::restore_piece(const proto::Restore& order, int index,
                                         const std::stop_token& stop) {
  const CheckpointId id = ckpt::from_proto(order.checkpoint());
  const auto slots = memory_.own().at(index);
  ckpt::LoadResult result;
  try {
    result =
        ckpt::load_piece(*slots, id, candidates(id, order.fetches(index), urgent_, stop), stop);
    // A checkpoint with fewer pieces has none with this number.
    const bool other_layout = result.other_layout || slots->rank().value >= order.saved_pieces();
    result.other_layout = other_layout && !order.may_reshard();
    if (!result.whole && other_layout && order.may_reshard()) {
      result.problems.clear();
      ckpt::Store* spare = local_ != nullptr && local_->has(id) ? &local_->store() : nullptr;
      result.problems = ckpt::reshard_piece(*slots, persistent_, id, stop, spare);
      result.whole = true;
      result.tiers = {Tier::persistent, result.problems.empty() ? Tier::persistent : Tier::local};
    } else if (result.whole && result.tiers.contains(Tier::persistent) &&
               slots->ranks() != order.saved_pieces()) {
      // This piece is as it was, but the job may have dropped the layers of another.
      ckpt::check_same_model(*slots, persistent_, id);
    }
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    result.problems.emplace_back(error.what());
  }
  return result;
}

proto::Copied Pipeline::copy(const proto::Copy& order, const std::stop_token& stop) {
  proto::Copied copied;
  copied.set_tier(order.tier());
  copied.set_round(order.round());
  try {
    if (order.tier() == proto::REPLICA) {
      const CheckpointId id = ckpt::from_proto(order.head().checkpoint());
      const auto costs = in_parallel(order.fetches_size(), [&](int index) {
        return replicate(id, order.fetches(index), stop);
      });
      copied.set_cpu_seconds(std::accumulate(costs.begin(), costs.end(), Seconds()).count());
    } else if (order.tier() == proto::LOCAL) {
      write_local(order, stop);
    } else {
      *copied.mutable_pieces() = ckpt::to_proto(write(persistent_, order, stop));
    }
  } catch (const Error& error) {
    copied.set_error(error.what());
  }
  return copied;
}

std::unique_ptr<ckpt::PieceSource> Pipeline::open_here(const ckpt::PieceRequest& request) {
  if (!request.on_disk) {
    return memory_.open(request.checkpoint, request.rank);
  }
  if (local_ == nullptr) {
    throw Error("the local tier is off");
  }
  return ckpt::open_piece(local_->store(), request.checkpoint, request.rank);
}

std::vector<ckpt::Candidate> Pipeline::candidates(CheckpointId id, const proto::Fetch& fetch,
                                                  const ckpt::Route& route,
                                                  const std::stop_token& stop) {
  std::vector<ckpt::Candidate> candidates;
  for (const proto::Source& source : fetch.sources()) {
    const auto tier = static_cast<Tier>(source.tier());
    const ckpt::PieceRequest request{id, Rank(fetch.rank()), tier == Tier::local};
    candidates.push_back({tier, [this, tier, request, &route, stop, address = source.address()] {
                            if (tier == Tier::persistent) {
                              return open_piece(persistent_, request.checkpoint, request.rank);
                            }
                            return address.empty() ? open_here(request)
                                                   : open_remote_piece(Endpoint::parse(address),
                                                                       route, request, stop);
                          }});
  }
  return candidates;
}

// Returns the processor time that it took, apart from making the slots.
Seconds Pipeline::replicate(CheckpointId id, const proto::Fetch& fetch,
                            const std::stop_token& stop) {
  Instant began(thread_cpu_time());
  auto source = candidates(id, fetch, patient_, stop).at(0).open();
  const Seconds connecting = Instant(thread_cpu_time()) - began;
  const auto slots = memory_.replica_for(source->info());
  began = Instant(thread_cpu_time());
  // Only after a recovery is the step here already. It may be the one copy that a fault would need.
  const ckpt::Candidate here{Tier::replica, [&] { return memory_.open(id, slots->rank()); }};
  const ckpt::Candidate peer{Tier::memory, [&] { return std::move(source); }};
  const auto order = slots->table().find(id) ? std::vector{here, peer} : std::vector{peer};
  const ckpt::LoadResult result = ckpt::load_piece(*slots, id, order, stop);
  if (!result.whole) {
    throw Error("{}", result.problems.empty() ? "its layout has changed" : result.problems.back());
  }
  // This thread did one stream's share.
  return (connecting + (Instant(thread_cpu_time()) - began)) *
         patient_.streams_for(slots->layout().bytes);
}

std::vector<ckpt::PieceRecord> Pipeline::write(ckpt::Store& store, const proto::Copy& order,
                                               const std::stop_token& stop) {
  const CheckpointId id = ckpt::from_proto(order.head().checkpoint());
  const auto compression =
      order.tier() == proto::PERSISTENT ? ckpt::Compression::zstd : ckpt::Compression::none;
  return in_parallel(order.fetches_size(), [&](int index) {
    const auto copies = candidates(id, order.fetches(index), patient_, stop);
    for (std::size_t copy = 0;; ++copy) {
      try {
        const auto source = copies.at(copy).open();
        if (order.tier() == proto::PERSISTENT) {
          await_tenure(stop);
        }
        return ckpt::write_piece(store, *source, compression, stop);
      } catch (const Error&) {
        if (copy + 1 == copies.size()) {
          throw;
        }
      }
    }
  });
}

void Pipeline::await_tenure(const std::stop_token& stop) const {
  while (now() >= tenure_.load()) {
    ckpt::throw_if_stopped(stop);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void Pipeline::write_local(const proto::Copy& order, const std::stop_token& stop) {
  const ckpt::ManifestHead head = ckpt::from_proto(order.head());
  if (const auto written = local_->head_of(head.checkpoint)) {
    if (!fulfils(*written, order)) {
      throw Error("its disk has other pieces of that step, from an earlier placement");
    }
    return;
  }
  try {
    auto pieces = write(local_->store(), order, stop);
    // A copy is called off before its slots are released, so these were read while they were held.
    ckpt::throw_if_stopped(stop);
    local_->commit(head, std::move(pieces));
  } catch (const Error&) {
    ckpt::remove_checkpoint(local_->store(), head.checkpoint);
    throw;
  }
}

}  // namespace backstay::agent
