#include "tests/simulation/store.h"

#include "ckpt/wire.h"

namespace backstay::simulation {

Task<bool> Store::reach(const Process& process) {
  co_await loop_.sleep(process, loop_.random.seconds(0, latency_.count()));
  const Seconds outage = process.host.storeless_until - loop_.now();
  if (outage > Seconds()) {
    const Seconds wait = loop_.random.chance(0.5) ? outage : loop_.random.seconds(0.05, 1);
    co_await loop_.sleep(process, wait);
  }
  co_return loop_.now() >= process.host.storeless_until;
}

bool Store::take(std::int64_t seen, Door door) {
  if (lease_.epoch != seen) {
    return false;
  }
  lease_ = {seen + 1};
  door_ = door;
  loop_.trace(door.process->host, "takes office, in epoch {}", lease_.epoch);
  return true;
}

void Store::renew(std::int64_t epoch) {
  if (epoch == lease_.epoch) {
    lease_.renewal = std::to_string(++renewals_);
  }
}

void Store::resign(std::int64_t epoch) {
  if (epoch == lease_.epoch) {
    lease_.renewal = "resigned";
  }
}

coordinator::History Store::history() const {
  coordinator::History history;
  for (const auto& [generation, rollback] : rollbacks_) {
    history.add(rollback);
  }
  return history;
}

bool Store::record(const coordinator::RecordRollback& order) {
  if (order.target && disk.head_of(*order.target) == nullptr) {
    return false;
  }
  const ckpt::Lineage line = ckpt::from_proto(order.rollback.lineage());
  for (auto& [id, folder] : disk.folders) {
    folder.pinned = folder.pinned || (order.pin_abandoned && folder.head && !line.contains(id));
  }
  rollbacks_.emplace(line.generation, order.rollback);
  return true;
}

}  // namespace backstay::simulation
