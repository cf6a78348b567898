// simulate FIRST LAST runs those seeds, and names each that fails. simulate SEED traces one.

#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "tests/simulation/storm.h"

namespace backstay::simulation {
namespace {

// For the job to finish once the storm is over.
constexpr Seconds kPatience{400};
// A stage that was never timed has a limit of half an hour, which backs off.
constexpr Seconds kPatienceWithStuckRank{3 * 60 * 60};
constexpr int kMostFailures = 20;

// Ready for a signal handler to write.
std::string crash_line;

void name_crashed_seed(int number) {
  [[maybe_unused]] const auto written = write(STDOUT_FILENO, crash_line.data(), crash_line.size());
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void run_job(World& world) {
  Cluster cluster(world);
  const Storm storm(world, cluster);
  Instant last_stuck;
  for (Instant next_look; !world.referee.has_ruled(); world.loop.step()) {
    const Instant now = world.loop.now();
    if (now < next_look || !storm.calm_at()) {
      continue;
    }
    next_look = now + Seconds(10);
    const Instant calm = *storm.calm_at();
    last_stuck = cluster.has_stuck_rank() && now < calm + kPatienceWithStuckRank ? now : last_stuck;
    if (now > std::max(calm, last_stuck) + kPatience) {
      world.referee.fail(Invariant::finishes, "the job is not over, long after the last fault");
    }
  }
}

Ruling run_seed(std::int64_t seed, bool tracing) {
  crash_line = fmt::format("seed {} crashed\n", seed);
  Random random(seed);
  const Scenario scenario = Scenario::pick(random);
  World world(scenario, random, tracing);
  if (tracing) {
    fmt::print("{}\n", scenario.describe());
  }
  try {
    run_job(world);
  } catch (const std::exception& error) {
    world.referee.fail(Invariant::finishes, "a process crashed: {}", error.what());
  }
  return world.referee.ruling();
}

int run_seeds(std::int64_t first, std::int64_t last, bool tracing) {
  int passed = 0;
  int failed = 0;
  Tally tally;
  for (std::int64_t seed = first; seed <= last && failed < kMostFailures; ++seed) {
    const Ruling ruling = run_seed(seed, tracing);
    tally += ruling.tally;
    ++(ruling.violation.empty() ? passed : failed);
    if (!ruling.violation.empty()) {
      fmt::print("seed {} breaks {}\n", seed, ruling.violation);
      std::fflush(stdout);
    }
  }
  fmt::print("{}\n{} passed, {} failed\n", tally.describe(), passed, failed);
  return failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace backstay::simulation

int main(int argc, char** argv) {
  using backstay::coordinator::parse_count;
  const auto first = argc == 2 || argc == 3 ? parse_count(argv[1]) : std::nullopt;
  const auto last = parse_count(argv[argc - 1]);
  if (!first || !last || *last < *first) {
    std::fputs("usage: simulate FIRST LAST, or simulate SEED for a trace\n", stderr);
    return static_cast<int>(backstay::ExitStatus::bad_input);
  }
  for (const int number : {SIGSEGV, SIGABRT, SIGFPE}) {
    std::signal(number, backstay::simulation::name_crashed_seed);
  }
  return backstay::simulation::run_seeds(*first, *last, argc == 2);
}
