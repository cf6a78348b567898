#pragma once

#include <deque>
#include <vector>

#include "tests/simulation/agent.h"

namespace backstay::simulation {

// The hosts, and a scheduler that starts an agent again wherever one has ended.
class Cluster {
 public:
  explicit Cluster(World& world);

  // Those that are part of the job, a lone coordinator's among them.
  std::vector<Host*> hosts();
  // Null unless one is running there.
  Agent* agent_on(const Host& host) const;
  bool has_stuck_rank() const;

  void add_host();
  // Kills its processes.
  void kill(Host& host);
  // Likewise with no word to anyone, and perhaps with its disk, or for good.
  void power_off(Host& host);
  void kill_and_requeue_all();

 private:
  struct Site {
    Host host;
    Agent* agent = nullptr;
    bool retired = false;
    // Only the latest order to start counts.
    int starts = 0;
  };

  Site& site_of(const Host& host) { return sites_.at(host.number); }
  bool is_lone(const Host& host) const {
    return world_.scenario.lone_coordinator && host.number == 0;
  }
  void end_processes(Site& site);
  void start_after(Site& site, Seconds delay);
  void start(Site& site);
  Task<> run_lone_coordinator(Shell& shell);

  World& world_;
  std::deque<Site> sites_;
  std::deque<Agent> agents_;
  std::deque<Shell> lone_shells_;
};

}  // namespace backstay::simulation
