#pragma once

#include <map>
#include <set>
#include <string>

#include "runtime/coordinator/office.h"
#include "tests/simulation/disk.h"
#include "tests/simulation/loop.h"

namespace backstay::simulation {

class Shell;

// The persistent store: its checkpoints, and the records of coordinator::Office. Every access
// comes after a reach() that succeeded.
class Store {
 public:
  using Lease = coordinator::Office::Lease;

  // Who listens at the address in the latest epoch's record.
  struct Door {
    const Process* process = nullptr;
    // Null for an operator.
    Shell* shell = nullptr;
  };

  Store(Loop& loop, Seconds latency) : loop_(loop), latency_(latency) {}

  // Takes the time of one operation. In an outage, it fails or stalls.
  Task<bool> reach(const Process& process);

  const Lease& lease() const { return lease_; }
  Door door() const { return door_; }
  // Creates the epoch after `seen`, unless another was first.
  bool take(std::int64_t seen, Door door);
  bool is_held_by(std::int64_t epoch) const { return lease_.epoch <= epoch; }
  void renew(std::int64_t epoch);
  void resign(std::int64_t epoch);
  static Generation base_of(std::int64_t epoch) { return Generation(1000 * epoch); }

  coordinator::History history() const;
  // False, with nothing written, if its target is gone.
  bool record(const coordinator::RecordRollback& order);

  Disk disk;
  bool marked_committed = false;
  std::set<std::string> injected;

 private:
  Loop& loop_;
  Seconds latency_;
  Lease lease_;
  Door door_;
  int renewals_ = 0;
  std::map<Generation, proto::Rollback> rollbacks_;
};

}  // namespace backstay::simulation
