#pragma once

#include <deque>

#include "runtime/agent/candidacy.h"
#include "tests/simulation/shell.h"

namespace backstay::simulation {

// Stands for agent::Election, around a real Candidacy.
class Election {
 public:
  Election(World& world, const Process& process) : world_(world), process_(process) {}

  // Opens a stream to the coordinator, which it may first become. Null after the join timeout.
  Task<Stream*> connect();
  // The embedded coordinator, or null.
  Shell* shell() const { return shell_; }

 private:
  Task<Shell*> look();
  Task<> stand(Store::Lease lease);

  World& world_;
  const Process& process_;
  agent::Candidacy candidacy_;
  std::deque<Shell> shells_;
  Shell* shell_ = nullptr;
};

// Probes the door, and takes the time that that does.
Task<Network::Probe> knock(World& world, const Process& client, Store::Door door);

}  // namespace backstay::simulation
