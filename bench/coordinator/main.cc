// Runs the real coordinator in a child process, and mock agents against it over loopback. It works
// in the working folder, and prints its figures as JSON for `python -m bench`.

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "base/socket.h"
#include "bench/coordinator/swarm.h"
#include "ckpt/open_store.h"
#include "runtime/coordinator/shell.h"

namespace backstay::bench {
namespace {

using coordinator::Interval;
using coordinator::JobSpec;
using Figures = std::map<std::string, double>;

constexpr const char* kStore = "checkpoints";
constexpr int kRanksPerNode = 8;
constexpr int kWarmUpRounds = 2;
constexpr int kTimedRounds = 8;
// About as many as the trainer's recipe has.
constexpr int kFlags = 30;

JobSpec job_of(int nodes) {
  JobSpec spec{.name = "job", .nodes = nodes, .ranks_per_node = kRanksPerNode, .spares = 1};
  const Interval every_step = Interval::parse("1");
  spec.intervals = {Interval(), every_step, Interval::parse("-1"), Interval()};
  spec.replicas = 1;
  spec.last_step = Step(1'000'000);
  for (int flag = 0; flag < kFlags; ++flag) {
    spec.recipe.settings[fmt::format("--some-setting-{}", flag)] = "0.0001";
  }
  return spec;
}

// Until it is killed.
int coordinate(const JobSpec& spec) {
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const auto store = ckpt::open_store(kStore);
  coordinator::Office office(*store);
  auto streams =
      std::make_unique<coordinator::AgentStreams>(Endpoint{"127.0.0.1"}, office.secret());
  const auto epoch = office.take(office.look(), streams->endpoint());
  const coordinator::Shell shell(spec, {*store, ".", {.last_step = spec.last_step}}, epoch.value(),
                                 std::move(streams));
  return pause();
}

Endpoint wait_for_office(coordinator::Office& office, Process& holder) {
  while (!holder.ended()) {
    if (const auto epoch = office.look().holder) {
      return epoch->address;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  throw Error("the coordinator {}", holder.ended()->describe());
}

// Of all its threads, in the kernel and out of it.
Seconds cpu_time_of(const Process& process) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(process.pid(), &clock) != 0 || clock_gettime(clock, &time) != 0) {
    throw Error("cannot read the coordinator's processor time");
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Figures measure(int nodes) {
  const JobSpec spec = job_of(nodes);
  Process child = Process::fork([&] { return coordinate(spec); });
  allow_many_sockets();
  const auto store = ckpt::open_store(kStore);
  coordinator::Office office(*store);
  Swarm swarm(spec, wait_for_office(office, child), office.secret());
  // Returns how long it took until every node had `count` more such commands.
  const auto await = [&](proto::Command::CommandCase kind, int count, std::string_view what) {
    const Instant began = now();
    const std::int64_t goal = (swarm.received(kind) / nodes + count) * nodes;
    swarm.run_until([&] { return swarm.received(kind) >= goal; }, what);
    return now() - began;
  };
  const auto replicate = [&](int rounds) {
    return await(proto::Command::kCommit, rounds, "replicas being committed");
  };

  Figures figures;
  replicate(kWarmUpRounds);
  const Seconds cpu_before = cpu_time_of(child);
  const Seconds elapsed = replicate(kTimedRounds);
  figures["cores"] = (cpu_time_of(child) - cpu_before) / elapsed;
  figures["rounds per second"] = kTimedRounds / elapsed.count();

  swarm.kill_a_rank(nodes / 2);
  figures["rank killed"] = await(proto::Command::kRestore, 1, "a plan").count();
  replicate(kWarmUpRounds);
  swarm.kill(nodes - 1);
  figures["node lost"] = await(proto::Command::kRestore, 1, "a plan").count();
  replicate(1);
  child.signal(SIGKILL);
  return figures;
}

}  // namespace
}  // namespace backstay::bench

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    const auto nodes = backstay::coordinator::parse_count(argc == 2 ? argv[1] : "");
    if (!nodes || *nodes < 2 || *nodes > 50'000) {
      throw backstay::InputError("give the number of nodes, from 2 to 50000");
    }
    std::vector<std::string> fields;
    for (const auto& [name, value] : backstay::bench::measure(static_cast<int>(*nodes))) {
      fields.push_back(fmt::format("\"{}\": {}", name, value));
    }
    fmt::print("{{{}}}\n", fmt::join(fields, ", "));
    return 0;
  } catch (const std::exception& error) {
    backstay::log_error(error.what());
    return static_cast<int>(backstay::exit_status_of(error));
  }
}
