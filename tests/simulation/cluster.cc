#include "tests/simulation/cluster.h"

#include <algorithm>

namespace backstay::simulation {

Cluster::Cluster(World& world) : world_(world) {
  world.kill = [this](Host& host) { kill(host); };
  for (int count = world.scenario.lone_coordinator ? -1 : 0; count < world.scenario.hosts;
       ++count) {
    add_host();
  }
}

std::vector<Host*> Cluster::hosts() {
  std::vector<Host*> hosts;
  for (Site& site : sites_) {
    if (!site.retired) {
      hosts.push_back(&site.host);
    }
  }
  return hosts;
}

Agent* Cluster::agent_on(const Host& host) const {
  Agent* const agent = sites_.at(host.number).agent;
  return agent != nullptr && agent->alive() ? agent : nullptr;
}

bool Cluster::has_stuck_rank() const {
  return std::ranges::any_of(agents_, &Agent::has_stuck_rank);
}

void Cluster::add_host() {
  const int number = static_cast<int>(sites_.size());
  if (number == world_.outside.number) {
    return;
  }
  Site& site = sites_.emplace_back(Site{{number, fmt::format("h{}", number)}});
  if (is_lone(site.host)) {
    start_after(site, {});
  } else {
    world_.referee.on_host_added();
    start_after(site, world_.loop.random.seconds(0.2, 0.6));
  }
}

void Cluster::kill(Host& host) {
  world_.referee.on_trouble(host);
  Site& site = site_of(host);
  end_processes(site);
  if (host.powered && !is_lone(host)) {
    start_after(site, world_.loop.random.seconds(0.25, 3));
  }
}

void Cluster::power_off(Host& host) {
  Random& random = world_.loop.random;
  Site& site = site_of(host);
  host.powered = false;
  kill(host);
  ++site.starts;
  if (random.chance(0.6)) {
    world_.local_disks.at(host.number) = {};
    world_.referee.on_disk_lost(host);
  }
  const auto others = std::ranges::count_if(sites_, [&](const Site& each) {
    return &each != &site && !each.retired && !is_lone(each.host);
  });
  site.retired = others >= world_.scenario.spec.fewest_nodes() && random.chance(0.5);
  if (!site.retired && !is_lone(host)) {
    start_after(site, random.seconds(0.25, random.pick({2.0, 10.0, 50.0})));
  }
}

void Cluster::kill_and_requeue_all() {
  for (Site& site : sites_) {
    if (!site.retired && site.host.powered) {
      end_processes(site);
      start_after(site, is_lone(site.host) ? Seconds(0.5) : world_.loop.random.seconds(0.7, 1.1));
    }
  }
}

void Cluster::end_processes(Site& site) {
  if (site.agent != nullptr) {
    site.agent->kill();
  }
  if (is_lone(site.host) && !lone_shells_.empty() && lone_shells_.back().process().alive) {
    lone_shells_.back().process().vanished = !site.host.powered;
    lone_shells_.back().kill();
  }
}

void Cluster::start_after(Site& site, Seconds delay) {
  world_.loop.after(world_.nature, delay, [this, &site, order = ++site.starts] {
    const Seconds frozen = site.host.frozen_until - world_.loop.now();
    if (order == site.starts && frozen > Seconds()) {
      start_after(site, frozen + kTick);
    } else if (order == site.starts) {
      start(site);
    }
  });
}

void Cluster::start(Site& site) {
  const Scenario& scenario = world_.scenario;
  end_processes(site);
  site.host.powered = true;
  if (is_lone(site.host)) {
    return world_.loop.spawn(run_lone_coordinator(lone_shells_.emplace_back(world_, site.host)));
  }
  const int number = site.host.number - (scenario.lone_coordinator ? 1 : 0);
  const bool is_named = scenario.names_nodes && number < scenario.spec.nodes;
  const auto node = is_named ? std::optional(Node(number)) : std::nullopt;
  site.agent = &agents_.emplace_back(world_, site.host, node, [this, &site] {
    world_.referee.on_trouble(site.host);
    start_after(site, world_.loop.random.seconds(3, 3.4));
  });
}

// It is started only where it is first, as `backstay coordinator` must be.
Task<> Cluster::run_lone_coordinator(Shell& shell) {
  const Store::Door door = world_.store.door();
  if (door.process != nullptr && door.process->alive) {
    shell.kill();
    co_return;
  }
  co_await shell.take_office(world_.store.lease());
  while (shell.in_office() && !shell.has_closed()) {
    co_await world_.loop.sleep(shell.process(), kTick);
  }
  co_await shell.leave();
}

}  // namespace backstay::simulation
