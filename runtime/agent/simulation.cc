#include "runtime/agent/simulation.h"

#include <poll.h>

#include <algorithm>
#include <csignal>
#include <list>

#include "base/mapping.h"
#include "base/process.h"
#include "runtime/agent/agent.h"
#include "runtime/agent/local_disk.h"

namespace backstay::agent {
namespace {

constexpr int kTickMilliseconds = 50;
// Tells the loss of a host from the killing of every process, which must leave the disks alone.
constexpr Seconds kReplacementDelay{0.25};
// By then the coordinator has given up on it.
constexpr Seconds kFrozenLimit{6};
constexpr Seconds kStragglerLimit{10};
constexpr std::size_t kLongestMessage = 64 * kKiB;

// What an agent leaves for the simulation, in memory that they share.
struct LastWord {
  bool as_spare;
  char message[kLongestMessage];
};

struct Host {
  int number;
  Mapping last_word;
  Process agent;
  std::optional<Instant> down_since;
};

LastWord& last_word_in(const Mapping& memory) {
  return *reinterpret_cast<LastWord*>(memory.bytes().data());
}

// Worst last. A spare that was told to leave says nothing about the job.
int severity(ExitStatus status) {
  return status == ExitStatus::requeue ? -1 : static_cast<int>(status);
}

class Simulation {
 public:
  Simulation(const AgentOptions& options, bool replace)
      : options_(options), replace_(replace), signals_(listen_for_signals()) {}

  Outcome run(int hosts) {
    for (int number = 0; number < hosts; ++number) {
      start(number, true);
    }
    while (!hosts_.empty() && !(ended_at_ && now_ - *ended_at_ > kStragglerLimit)) {
      pollfd readable{signals_.fd().get(), POLLIN, 0};
      poll(&readable, 1, kTickMilliseconds);
      now_ = clock_.read();
      while (const auto number = signals_.next()) {
        relay(*number);
      }
      stopping_ = stopping_ || (options_.deadline && now() >= *options_.deadline);
      hosts_.remove_if([this](Host& host) { return is_done(host); });
      replace_lost();
    }
    return outcome_.value_or(Outcome{ExitStatus::failed, "every node was lost"});
  }

 private:
  void start(int number, bool with_its_disk) {
    AgentOptions options = options_;
    options.simulated_host = number;
    options.host = fmt::format("{}-{}", options.host, hosts_started_++);
    if (with_its_disk && number < options.spec.nodes) {
      options.node = Node(number);
    }
    if (has_lost_any_ && options.spec.nodes == 1) {
      options.replaces = Node(0);
    }
    Mapping memory = Mapping::shared(create_shared_memory("backstay-last-word", sizeof(LastWord)),
                                     "an agent's last word");
    Process agent = Process::fork([&] {
      const Outcome outcome = run_agent(options);
      last_word_in(memory).as_spare = outcome.as_spare;
      outcome.message.copy(last_word_in(memory).message, kLongestMessage - 1);
      return static_cast<int>(outcome.status);
    });
    hosts_.push_back({number, std::move(memory), std::move(agent)});
  }

  void relay(int number) {
    if (number != SIGCHLD) {
      stopping_ = true;
      for (const Host& host : hosts_) {
        host.agent.signal(number);
      }
    }
  }

  // Whether the host has ended and won't be replaced.
  bool is_done(Host& host) {
    const auto& end = host.agent.ended();
    const bool down = end || host.agent.stopped();
    host.down_since = down ? std::optional(host.down_since.value_or(now_)) : std::nullopt;
    if (!end) {
      if (down && now_ - *host.down_since > kFrozenLimit) {
        host.agent.signal(SIGKILL);
      }
      return false;
    }
    if (end->signal == 0) {
      const LastWord& word = last_word_in(host.last_word);
      conclude({static_cast<ExitStatus>(end->status), word.message, word.as_spare});
    } else if (end->signal != SIGKILL) {
      conclude({ExitStatus::failed,
                fmt::format("the agent of host {} {}", host.number, end->describe())});
    }
    return end->signal != SIGKILL || !replace_ || stopping_ || ended_at_;
  }

  void conclude(const Outcome& outcome) {
    if (!outcome_ || severity(outcome.status) > severity(outcome_->status)) {
      outcome_ = outcome;
    }
    if (!outcome.as_spare && !ended_at_) {
      ended_at_ = now_;
    }
  }

  void replace_lost() {
    const auto is_lost = [](Host& host) { return host.down_since && host.agent.ended(); };
    const auto is_due = [&](Host& host) {
      return is_lost(host) && now_ - *host.down_since >= kReplacementDelay;
    };
    if (std::ranges::none_of(hosts_, is_due)) {
      return;
    }
    const bool all_died = std::ranges::all_of(hosts_, is_lost);
    std::vector<int> numbers;
    for (Host& host : hosts_) {
      if (all_died || is_due(host)) {
        numbers.push_back(host.number);
      }
    }
    hosts_.remove_if(
        [&](const Host& host) { return std::ranges::count(numbers, host.number) > 0; });
    has_lost_any_ = true;
    for (const int number : numbers) {
      if (!all_died && !options_.local_dir.empty()) {
        std::filesystem::remove_all(node_folder(options_.local_dir, number));
      }
      start(number, all_died);
    }
  }

  const AgentOptions& options_;
  bool replace_;
  Signals signals_;
  WatchClock clock_;
  Instant now_;
  std::list<Host> hosts_;
  int hosts_started_ = 0;
  bool has_lost_any_ = false;
  bool stopping_ = false;
  std::optional<Outcome> outcome_;
  std::optional<Instant> ended_at_;
};

}  // namespace

Outcome simulate_nodes(const AgentOptions& options, int hosts, bool replace) {
  return Simulation(options, replace).run(hosts);
}

}  // namespace backstay::agent
