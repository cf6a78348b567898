#include "tests/simulation/scenario.h"

#include <fmt/format.h>

namespace backstay::simulation {
namespace {

using coordinator::Interval;
using coordinator::JobSpec;

Interval pick_interval(Random& random, std::initializer_list<const char*> choices) {
  return Interval::parse(random.pick(choices));
}

void pick_nodes(Random& random, Scenario& scenario) {
  JobSpec& spec = scenario.spec;
  spec.nodes = random.pick({1, 2, 2, 2, 3, 3, 4, 5});
  spec.ranks_per_node = spec.nodes < 4 ? random.pick({1, 1, 2}) : 1;
  scenario.hosts = spec.nodes;
  if (spec.nodes > 1 && random.chance(0.4)) {
    for (int size = random.between(1, spec.nodes - 1); size <= spec.nodes; ++size) {
      spec.sizes.push_back(size);
    }
    scenario.hosts = random.chance(0.3) ? spec.fewest_nodes() : spec.nodes;
  }
  const int spares = scenario.hosts == spec.nodes ? random.pick({0, 0, 1, 2}) : 0;
  scenario.hosts += spares;
  spec.spares = random.chance(0.5) ? spares : 0;
  spec.resize_delay = random.seconds(0.5, 6);
  scenario.names_nodes = random.chance(0.5);
  scenario.lone_coordinator = random.chance(0.25);
  using Twins = Scenario::Twins;
  scenario.twins = random.pick({Twins::none, Twins::none, Twins::across_nodes, Twins::all});
}

void pick_tiers(Random& random, JobSpec& spec) {
  spec.intervals[0] = pick_interval(random, {"auto", "auto", "1", "3", "1s", "-1"});
  spec.intervals[1] = pick_interval(random, {"auto", "1", "3", "2s", "-1"});
  spec.intervals[2] = pick_interval(random, {"2", "5", "3s", "-1", "-1"});
  spec.intervals[3] = pick_interval(random, {"2", "4", "7", "4s", "-1"});
  spec.replicas = std::min(random.pick({1, 1, 1, 2}), spec.nodes - 1);
  spec.keep = random.between(1, 3);
}

void pick_remedies(Random& random, Scenario& scenario) {
  JobSpec& spec = scenario.spec;
  spec.max_restarts = 100;
  spec.join_timeout = random.seconds(20, 60);
  spec.timeout_floor = Seconds(8);
  if (random.chance(0.5)) {
    spec.step_timeout = Seconds(8);
  }
  spec.max_host_faults = random.pick({0, 1, 2, 3});
  spec.skip_nan_batches = random.chance(0.5);
  if (scenario.healthy) {
    return;
  }
  if (spec.skip_nan_batches && random.chance(0.2)) {
    scenario.nan_batch = random.between(0, static_cast<int>(spec.last_step.value) - 1);
  }
  if (random.chance(0.1)) {
    spec.spike_factor = 3;
    scenario.spiky_batch = random.between(10, 20);
  }
  if (random.chance(0.1)) {
    const char* kind = random.pick({"rank_killed", "coordinator_killed"});
    const std::string text = fmt::format("{}@step={}", kind, random.between(1, 12));
    spec.injections.push_back(coordinator::Injection::parse(text, spec.nodes, spec.ranks_per_node));
  }
}

std::string text_of(const Interval& interval) {
  switch (interval.kind) {
    case Interval::Kind::automatic:
      return "auto";
    case Interval::Kind::steps:
      return std::to_string(interval.steps);
    case Interval::Kind::time:
      return fmt::format("{}s", interval.time.count());
    default:
      return "off";
  }
}

}  // namespace

Scenario Scenario::pick(Random& random) {
  Scenario scenario;
  scenario.healthy = random.chance(0.12);
  scenario.spec.last_step = Step(random.between(12, 48));
  pick_nodes(random, scenario);
  pick_tiers(random, scenario.spec);
  pick_remedies(random, scenario);
  scenario.step_time = Seconds(random.pick({0.1, 0.3, 0.6, 1.5}));
  scenario.snapshot_time = Seconds(random.pick({0.0, 0.01}));
  scenario.start_up_time = Seconds(random.pick({0.05, 1.0}));
  scenario.latency = Seconds(random.pick({0.002, 0.02, 0.15}));
  scenario.copy_time = Seconds(random.pick({0.02, 0.2, 1.0}));
  scenario.upload_time = Seconds(random.pick({0.05, 0.5, 3.0}));
  scenario.store_latency = Seconds(random.pick({0.002, 0.02, 0.1}));
  return scenario;
}

Rank Scenario::piece_of(Rank rank) const {
  if (twins == Twins::none) {
    return rank;
  }
  return Rank(twins == Twins::all ? 0 : rank.value % spec.ranks_per_node);
}

std::string Scenario::describe() const {
  constexpr const char* kTwins[] = {"one piece a rank", "nodes alike", "ranks alike"};
  return fmt::format(
      "{} steps, {}:{} nodes of {} ranks on {} hosts, {}; memory {}, replica {} x{}, local {}, "
      "persistent {} keep {}",
      spec.last_step, spec.fewest_nodes(), spec.most_nodes(), spec.ranks_per_node, hosts,
      kTwins[static_cast<int>(twins)], text_of(spec.intervals[0]), text_of(spec.intervals[1]),
      spec.replicas, text_of(spec.intervals[2]), text_of(spec.intervals[3]), spec.keep);
}

}  // namespace backstay::simulation
