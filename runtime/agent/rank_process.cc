#include "runtime/agent/rank_process.h"

#include <sys/socket.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "base/units.h"

namespace backstay::agent {
namespace {

using report::FaultKind;

// Long enough for a profiler that stops a process to read its stack.
constexpr Seconds kStoppedLimit{1};
// With no other evidence, such as under a frozen cgroup or a swap storm.
constexpr Seconds kSilentLimit{60};
constexpr Seconds kExitLimit{2};
constexpr Seconds kSendPatience{1};

std::vector<std::string> environment_for(const AgentOptions& options, const Fd& socket) {
  std::vector<std::string> settings{fmt::format("{}={}", rank::kSocketVariable, socket.get())};
  for (const auto& [name, value] : options.environment) {
    if (std::getenv(name.c_str()) == nullptr) {
      settings.push_back(fmt::format("{}={}", name, value));
    }
  }
  return settings;
}

}  // namespace

struct RankProcess::SocketPair {
  SocketPair() {
    std::array<int, 2> ends{};
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "open",
            "a socket to a rank");
    ours = Fd(ends[0]);
    theirs = Fd(ends[1]);
    set_patience(ours, kSendPatience);
  }

  Fd ours;
  Fd theirs;
};

RankProcess::RankProcess(const AgentOptions& options, int nodes)
    : RankProcess(options, nodes, SocketPair()) {}

RankProcess::RankProcess(const AgentOptions& options, int nodes, SocketPair sockets)
    : channel_(std::move(sockets.ours)),
      process_(Process::spawn(options.command(nodes), environment_for(options, sockets.theirs),
                              sockets.theirs)) {}

void RankProcess::assign(const rank::Placement& placement, Instant now) {
  const Fd memory = create_shared_memory("backstay-pulse", sizeof(rank::Pulse));
  pulse_ = Mapping::shared(memory, "a rank's pulse");
  last_beat_ = now;
  channel_.send(rank::Assign{placement}, std::array{memory.get()});
}

int RankProcess::stop_signal() {
  const int fatal = process_.ended() ? process_.ended()->signal : 0;
  return fatal == SIGTERM || fatal == SIGUSR1 ? fatal : pulse().signal.load();
}

void RankProcess::note_failure(std::string message, Instant now) {
  failure_ = std::move(message);
  exiting_since_ = now;
}

Verdict RankProcess::post_mortem() {
  if (failure_) {
    return {FaultKind::rank_failed, "failed: " + *failure_};
  }
  const ProcessEnd end = *process_.ended();
  return {end.signal != 0 ? FaultKind::rank_killed : FaultKind::rank_failed, end.describe()};
}

std::optional<Verdict> RankProcess::examine(Instant now) {
  if (const std::uint64_t beats = pulse().beats; std::exchange(beats_, beats) != beats) {
    last_beat_ = now;
  }
  const Seconds silence = now - last_beat_;
  if (silence >= kStoppedLimit && process_.stopped()) {
    return Verdict{FaultKind::rank_hung, "was stopped by a signal", silence};
  }
  if (channel_.closed() && !exiting_since_) {
    exiting_since_ = now;
  }
  if (exiting_since_ && now - *exiting_since_ >= kExitLimit) {
    return Verdict{FaultKind::rank_failed,
                   failure_ ? "failed: " + *failure_ : "left the job, but didn't exit", kExitLimit};
  }
  // Before its first beat it is starting, which has a timeout of its own.
  if (beats_ > 0 && silence >= kSilentLimit) {
    return Verdict{FaultKind::rank_hung, "had no heartbeat for " + format_duration(silence),
                   silence};
  }
  return std::nullopt;
}

const rank::Pulse& RankProcess::pulse() const {
  return *reinterpret_cast<const rank::Pulse*>(pulse_.bytes().data());
}

}  // namespace backstay::agent
