#include "tests/simulation/storm.h"

#include <algorithm>

#include "tests/simulation/operator.h"

namespace backstay::simulation {

Storm::Storm(World& world, Cluster& cluster)
    : world_(world),
      cluster_(cluster),
      random_(world.loop.random),
      blows_left_(random_.between(1, 12)) {
  omitted_ = random_.chance(0.5) ? random_.between(0, 1 << 30) : 0;
  world.on_moment = [this](Moment moment, Host& host) {
    if (ambush_ == moment && random_.chance(0.5)) {
      ambush_.reset();
      const Seconds delay = random_.chance(0.5) ? Seconds() : world_.network.latency();
      world_.loop.after(world_.nature, delay, [this, &host] { deal(&host); });
    }
  };
  const Scenario& scenario = world.scenario;
  const double length =
      scenario.step_time.count() * static_cast<double>(scenario.spec.last_step.value);
  world.loop.after(world.nature, random_.seconds(0.3, 1 + 0.4 * length), [this] { plan_next(); });
}

void Storm::plan_next() {
  constexpr Seconds kLongestAmbush{12};
  Loop& loop = world_.loop;
  if (random_.chance(0.5)) {
    const Seconds gap = random_.seconds(0, random_.pick({0.1, 1.0, 1.0, 7.0}));
    return loop.after(world_.nature, gap, [this] { deal(nullptr); });
  }
  ambush_ = static_cast<Moment>(random_.between(0, static_cast<int>(Moment::rolling_back)));
  // Some moments only come after another blow.
  const Seconds patience = random_.chance(0.5) ? kLongestAmbush : 2 * world_.scenario.step_time;
  loop.after(world_.nature, patience, [this, left = blows_left_] {
    if (left == blows_left_ && std::exchange(ambush_, std::nullopt)) {
      deal(nullptr);
    }
  });
}

void Storm::deal(Host* coordinator) {
  const std::vector<Host*> hosts = cluster_.hosts();
  const bool hits_coordinator = std::ranges::count(hosts, coordinator) > 0 && random_.chance(0.5);
  Host& victim = hits_coordinator ? *coordinator
                                  : *hosts[random_.between(0, static_cast<int>(hosts.size()) - 1)];
  const Blow& blow = pick_blow();
  world_.loop.trace(victim, "STORM: {}", blow.name);
  if (!blow.harmless) {
    world_.referee.on_harm();
  }
  until({});
  (this->*blow.deal)(victim);
  if (--blows_left_ > 0) {
    plan_next();
  }
}

const Storm::Blow& Storm::pick_blow() {
  static constexpr Blow kBlows[] = {
      {"a rank is killed", 4, false, &Storm::kill_rank},
      {"a rank is stopped", 1, false, &Storm::stop_rank},
      {"a rank gets stuck", 1, false, &Storm::block_rank},
      {"a collective's connection breaks", 1, false, &Storm::break_collective},
      {"numbers go bad", 2, false, &Storm::spoil_numbers},
      {"its processes are killed", 4, false, &Storm::kill_agent},
      {"it loses power", 4, false, &Storm::power_off},
      {"all processes are killed and requeued", 2, false, &Storm::kill_all},
      {"a GPU fails", 1, false, &Storm::lose_gpu},
      {"SIGTERM", 1, false, &Storm::terminate},
      {"it freezes", 3, false, &Storm::freeze},
      {"its stream breaks", 2, false, &Storm::break_stream},
      {"its stream stalls", 2, false, &Storm::stall_stream},
      {"a partition", 4, false, &Storm::partition},
      {"a link is cut", 2, false, &Storm::cut_link},
      {"the store is out of reach", 2, false, &Storm::cut_store},
      {"it freezes briefly", 1, true, &Storm::freeze_briefly},
      {"every host pauses", 2, true, &Storm::freeze_all},
      {"its stream is late", 1, true, &Storm::delay_stream},
      {"copies and manifests fail", 2, true, &Storm::fail_copies},
      {"backstay stop", 1, true, &Storm::stop_job},
      {"backstay rollback", 3, true, &Storm::roll_back},
      {"a host is added", 2, true, &Storm::add_host},
  };
  constexpr int kHeaviest = 4;
  while (true) {
    const int index = random_.between(0, std::size(kBlows) - 1);
    const Blow& blow = kBlows[index];
    const bool is_omitted = (omitted_ >> index & 1) != 0 && random_.chance(0.95);
    if (!is_omitted && random_.between(1, kHeaviest) <= blow.weight &&
        (blow.harmless || !world_.scenario.healthy)) {
      return blow;
    }
  }
}

Instant Storm::until(Seconds length) {
  const Instant end = world_.loop.now() + length;
  calm_at_ = std::max(calm_at_, end);
  if (length > Seconds()) {
    world_.loop.trace(world_.outside, "  for {:.2f} s", length.count());
  }
  return end;
}

// Short of the limits on silence and on the lease, about equal to them, or past both.
Seconds Storm::any_length() {
  const auto [least, most] =
      random_.pick<std::pair<double, double>>({{0.3, 4}, {4, 7}, {7, 15}, {15, 40}});
  return random_.seconds(least, most);
}

void Storm::afflict_rank(Host& host, Ranks::Ailment ailment) {
  if (Agent* agent = cluster_.agent_on(host)) {
    agent->afflict_rank(random_.between(0, 1), ailment);
  }
}

void Storm::break_collective(Host& /*host*/) {
  if (!world_.peers.empty()) {
    world_.peers.rbegin()->second.abort();
  }
}

void Storm::spoil_numbers(Host& /*host*/) {
  if (!world_.peers.empty()) {
    world_.peers.rbegin()->second.next_flaw =
        random_.pick({Peers::Flaw::at_once, Peers::Flaw::later});
  }
}

void Storm::lose_gpu(Host& host) {
  if (Agent* agent = cluster_.agent_on(host)) {
    world_.referee.on_trouble(host);
    agent->lose_gpu();
  }
}

void Storm::terminate(Host& host) {
  if (Agent* agent = cluster_.agent_on(host)) {
    agent->stop();
  }
}

void Storm::freeze(Host& host) {
  world_.referee.on_trouble(host);
  host.frozen_until = std::max(host.frozen_until, until(any_length()));
}

// Harmless delays don't overlap, or they would add up to a fault.
void Storm::freeze_briefly(Host& host) {
  if (world_.loop.now() > slow_until_) {
    host.frozen_until = std::max(host.frozen_until, until(random_.seconds(0.3, 1.5)));
    slow_until_ = host.frozen_until + Seconds(2);
  }
}

void Storm::delay_stream(Host& host) {
  Agent* const agent = cluster_.agent_on(host);
  if (agent != nullptr && world_.loop.now() > slow_until_) {
    slow_until_ = until(random_.seconds(0.3, 1.5));
    agent->stall_stream(slow_until_);
    slow_until_ += Seconds(2);
  }
}

void Storm::freeze_all(Host& /*host*/) {
  const Instant end = until(any_length());
  paused_until_ = std::max(paused_until_, end);
  slow_until_ = std::max(slow_until_, end + Seconds(2));
  for (Host* host : cluster_.hosts()) {
    host->frozen_until = std::max(host->frozen_until, end);
  }
}

void Storm::break_stream(Host& host) {
  if (Agent* agent = cluster_.agent_on(host)) {
    world_.referee.on_trouble(host);
    agent->break_stream();
  }
}

void Storm::stall_stream(Host& host) {
  if (Agent* agent = cluster_.agent_on(host)) {
    world_.referee.on_trouble(host);
    agent->stall_stream(until(any_length()));
  }
}

// The victim's side may lose the store too, and the cut may be in one direction only.
void Storm::partition(Host& host) {
  const Instant end = until(any_length());
  const bool outward = random_.chance(0.8);
  const bool inward = !outward || random_.chance(0.75);
  const bool loses_store = random_.chance(0.4);
  std::vector<Host*> side;
  std::vector<Host*> rest;
  for (Host* each : cluster_.hosts()) {
    (each == &host || random_.chance(0.3) ? side : rest).push_back(each);
    world_.referee.on_trouble(*each);
  }
  for (Host* one : side) {
    world_.loop.trace(*one, "  is cut off: out {}, in {}, store {}", outward, inward, loses_store);
    one->storeless_until = loses_store ? std::max(one->storeless_until, end) : one->storeless_until;
    for (const Host* other : rest) {
      world_.network.cut(*one, *other, outward ? end : Instant());
      world_.network.cut(*other, *one, inward ? end : Instant());
    }
  }
}

void Storm::cut_link(Host& host) {
  const std::vector<Host*> hosts = cluster_.hosts();
  const Host& other = *hosts[random_.between(0, static_cast<int>(hosts.size()) - 1)];
  if (&other != &host) {
    world_.loop.trace(host, "  to {}", other.name);
    world_.referee.on_trouble(host);
    world_.referee.on_trouble(other);
    world_.network.cut(host, other, until(any_length()));
  }
}

void Storm::cut_store(Host& host) {
  const Instant end = until(any_length());
  const bool everywhere = random_.chance(0.5);
  world_.loop.trace(host, "  on every host: {}", everywhere);
  for (Host* each : cluster_.hosts()) {
    if (everywhere || each == &host) {
      world_.referee.on_trouble(*each);
      each->storeless_until = std::max(each->storeless_until, end);
    }
  }
}

void Storm::fail_copies(Host& host) {
  world_.referee.on_storage_trouble();
  host.flaky_until = std::max(host.flaky_until, until(any_length()));
}

void Storm::stop_job(Host& /*host*/) {
  world_.loop.spawn(simulation::stop_job(world_));
}

void Storm::add_host(Host& /*host*/) {
  cluster_.add_host();
  Host& added = *cluster_.hosts().back();
  added.frozen_until = std::max(added.frozen_until, paused_until_);
}

void Storm::roll_back(Host& /*host*/) {
  world_.loop.spawn(roll_back_job(world_));
}

}  // namespace backstay::simulation
