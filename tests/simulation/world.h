#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <string>

#include "tests/simulation/network.h"
#include "tests/simulation/peers.h"
#include "tests/simulation/referee.h"
#include "tests/simulation/scenario.h"
#include "tests/simulation/store.h"

namespace backstay::simulation {

class Tiers;

// Short windows in which a fault is most likely to do harm, so that a storm can wait for one.
enum class Moment { joining, preparing, restoring, resuming, committing, in_store, rolling_back };

// All that the simulated processes share. Nothing in it is destroyed before the run ends.
struct World {
  World(const Scenario& scenario, Random random, bool tracing)
      : scenario(scenario),
        loop(random, tracing),
        network(loop, scenario.latency),
        store(loop, scenario.store_latency),
        referee(scenario, loop, store) {}

  // Whether a copy or a manifest of this host fails.
  bool is_unlucky(const Host& host) {
    return loop.now() < host.flaky_until && loop.random.chance(0.5);
  }

  const Scenario& scenario;
  Loop loop;
  Network network;
  Store store;
  Referee referee;
  // Where the storm, the scheduler and the operators run, out of any fault's reach.
  Host outside{kMostHosts - 1, "outside"};
  Process nature{outside};
  std::array<Disk, kMostHosts> local_disks;
  // The processes of operators that have taken office.
  std::deque<Process> commands;
  std::deque<Stream> streams;
  std::map<Generation, Peers> peers;
  // By address.
  std::map<std::string, Tiers*> piece_servers;
  // Told of each moment as a coordinator on that host comes to it.
  std::function<void(Moment, Host&)> on_moment;
  // Kills every process of the host.
  std::function<void(Host&)> kill;
};

}  // namespace backstay::simulation
