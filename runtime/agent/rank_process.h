#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mapping.h"
#include "base/process.h"
#include "runtime/agent/death_watch.h"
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

// The two ends of the socket between an agent and a rank that is yet to start.
struct RankSocket {
  RankSocket();
  // For the rank's environment.
  std::string setting() const;

  Fd ours;
  Fd theirs;
};

// One process of the ranks' program, and the evidence of its health. It stands by until it is
// assigned a rank. Times come from a WatchClock.
class RankProcess {
 public:
  // A warm script says what exception it dies of through `last_words`.
  RankProcess(Process process, Fd socket, std::optional<rank::Channel> last_words = std::nullopt);
  // A guest, which is not ours to signal. It has ended once its socket has.
  RankProcess(int guest_pid, Fd socket);

  int pid() const { return pid_; }
  rank::Channel& channel() { return channel_; }
  // Adds those that may have something to read.
  void list_sockets(std::vector<int>& numbers) const;
  void signal(int number) const;
  bool is_stopped() const { return process_ && process_->stopped(); }
  bool has_ended();
  // A signal is ending it, though it may still hold its memory, its ports and its files.
  bool is_dying();
  // With status 0 or, for a guest, by its own word.
  bool has_ended_well();

  // These are for one that is assigned.
  const rank::Pulse& pulse() const;
  // For how long, at the last examine(), it had begun no collective.
  Seconds time_still() const { return time_still_; }
  // Whether it has ever used the rank library.
  bool has_joined() const { return pulse().beats > 0; }
  // The signal that asked it to stop, whether or not it lived to handle it; or 0.
  int stop_signal();

  void assign(const rank::Placement& placement, Instant now);
  // The process said that it is about to exit.
  void note_failure(std::string message, Instant now);
  void note_leave() { has_left_ = true; }
  void hear_last_words(Instant now);
  // How long ago it said so.
  std::optional<Seconds> failing_for(Instant now) const;

  // For a living process: a verdict if it stays stopped, has lost its heartbeat, or is taking too
  // long to exit.
  std::optional<Verdict> examine(Instant now);
  // For one that has ended, or is dying or failing.
  Verdict post_mortem();

 private:
  std::optional<ProcessEnd> end();

  rank::Channel channel_;
  std::optional<rank::Channel> last_words_;
  std::optional<Process> process_;
  int pid_;
  std::shared_ptr<const Mapping> pulse_;
  // From its first beat on.
  std::optional<DeathWatch> watch_;
  bool watch_has_ended_ = false;
  std::uint64_t beats_ = 0;
  Instant last_beat_;
  std::int64_t collectives_ = 0;
  Instant last_collective_;
  Seconds time_still_{};
  bool has_left_ = false;
  std::optional<std::string> failure_;
  std::optional<Instant> exiting_since_;
};

}  // namespace backstay::agent
