#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/mapping.h"
#include "base/process.h"
#include "runtime/agent/options.h"
#include "runtime/rank/channel.h"
#include "runtime/report/event.h"

namespace backstay::agent {

// Why a rank must be replaced.
struct Verdict {
  report::FaultKind kind;
  std::string reason;
  // How long the fault had lasted when it was noticed.
  Seconds unseen{};
};

// One process of the ranks' program, and the evidence of its health. It stands by until it is
// assigned a rank. Times come from a WatchClock.
class RankProcess {
 public:
  RankProcess(const AgentOptions& options, int nodes);

  Process& process() { return process_; }
  rank::Channel& channel() { return channel_; }
  // These are for one that is assigned.
  const rank::Pulse& pulse() const;
  // The signal that asked it to stop, whether or not it lived to handle it; or 0.
  int stop_signal();

  void assign(const rank::Placement& placement, Instant now);
  // The process said that it is about to exit.
  void note_failure(std::string message, Instant now);

  // For a living process: a verdict if it stays stopped, has lost its heartbeat, or is taking too
  // long to exit.
  std::optional<Verdict> examine(Instant now);
  // For one that has ended.
  Verdict post_mortem();

 private:
  struct SocketPair;
  RankProcess(const AgentOptions& options, int nodes, SocketPair sockets);

  rank::Channel channel_;
  Process process_;
  Mapping pulse_;
  std::uint64_t beats_ = 0;
  Instant last_beat_;
  std::optional<std::string> failure_;
  std::optional<Instant> exiting_since_;
};

}  // namespace backstay::agent
