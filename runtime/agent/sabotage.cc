#include "runtime/agent/sabotage.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "ckpt/catalog.h"
#include "ckpt/names.h"
#include "runtime/agent/ranks.h"
#include "runtime/agent/tiers.h"

namespace backstay::agent {

using rank::Affliction;
using report::FaultKind;

struct Sabotage::Spells {
  std::atomic<Instant> full_until;
  std::atomic<Instant> stalled_until;
};

// Nobody wants a real disk filled, so new files fail just above it as they would on a full one.
class Sabotage::ExposedStore final : public ckpt::Store {
 public:
  ExposedStore(std::unique_ptr<Store> store, std::shared_ptr<Spells> spells, bool stalls)
      : store_(std::move(store)), spells_(std::move(spells)), stalls_(stalls) {}

  std::unique_ptr<Writer> create(const std::string& key, std::uint64_t least_bytes) override {
    return with_room(key).create(key, least_bytes);
  }
  bool create_exclusively(const std::string& key, Bytes bytes) override {
    return with_room(key).create_exclusively(key, bytes);
  }
  std::unique_ptr<Reader> open(const std::string& key) override { return awake().open(key); }
  std::vector<std::string> list(const std::string& folder) override { return awake().list(folder); }
  void remove(const std::string& key) override { awake().remove(key); }
  void sync(const std::string& folder) override { awake().sync(folder); }
  std::string describe(const std::string& key) const override { return store_->describe(key); }

 private:
  Store& awake() {
    if (stalls_) {
      std::this_thread::sleep_for(spells_->stalled_until.load() - now());
    }
    return *store_;
  }

  Store& with_room(const std::string& key) {
    if (now() < spells_->full_until.load()) {
      errno = ENOSPC;
      throw_errno("write", describe(key));
    }
    return awake();
  }

  std::unique_ptr<Store> store_;
  std::shared_ptr<Spells> spells_;
  bool stalls_;
};

Sabotage::Sabotage() : spells_(std::make_shared<Spells>()) {}

std::unique_ptr<ckpt::Store> Sabotage::expose(std::unique_ptr<ckpt::Store> store,
                                              ckpt::Tier tier) const {
  return std::make_unique<ExposedStore>(std::move(store), spells_, tier == ckpt::Tier::persistent);
}

void Sabotage::strike(const proto::Inject& order, Ranks& ranks, Tiers& tiers) {
  const Rank rank(order.rank());
  switch (static_cast<FaultKind>(order.kind())) {
    case FaultKind::rank_killed:
      return ranks.signal(rank, SIGKILL);
    case FaultKind::rank_hung:
      return ranks.signal(rank, SIGSTOP);
    case FaultKind::rank_stuck:
      return ranks.afflict(rank, Affliction::stuck);
    case FaultKind::rank_slow:
      return ranks.afflict(rank, Affliction::slow);
    case FaultKind::nan:
      return ranks.afflict(rank, Affliction::nan);
    case FaultKind::bit_flip:
      return ranks.afflict(rank, Affliction::bit_flip);
    case FaultKind::ckpt_corrupt:
      return tiers.corrupt_newest(rank);
    case FaultKind::disk_full:
      spells_->full_until = now() + Seconds(order.seconds());
      return;
    case FaultKind::storage_stalled:
      spells_->stalled_until = now() + Seconds(order.seconds());
      return;
    case FaultKind::preempt:
      kill(getpid(), SIGTERM);
      return;
    case FaultKind::node_frozen:
      ranks.signal_all(SIGSTOP);
      raise(SIGSTOP);
      return ranks.signal_all(SIGCONT);
    case FaultKind::node_lost:
      tiers.wipe_disk();
      raise(SIGKILL);
      return;
    default:
      return;
  }
}

void flip_stored_byte(ckpt::Store& store, Rank rank) {
  const auto heads = ckpt::heads_of(ckpt::list_checkpoints(store));
  if (heads.empty() || heads.back().ranks_here.empty()) {
    throw Error("no checkpoint is on disk yet");
  }
  const std::vector<Rank>& pieces = heads.back().ranks_here;
  const std::string path = store.describe(ckpt::piece_key(
      heads.back().checkpoint, std::ranges::count(pieces, rank) > 0 ? rank : pieces.front()));
  const Fd file = open_file(path, O_RDWR);
  const auto offset = static_cast<off_t>(file_size(file, path) / 3);
  char byte = 0;
  checked(pread(file.get(), &byte, 1, offset), "read", path);
  byte ^= 1;
  checked(pwrite(file.get(), &byte, 1, offset), "write", path);
}

}  // namespace backstay::agent
