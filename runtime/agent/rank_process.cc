#include "runtime/agent/rank_process.h"

#include <sys/stat.h>

#include <array>
#include <csignal>
#include <utility>

#include "base/socket.h"
#include "base/units.h"
#include "runtime/rank/lifeline.h"

namespace backstay::agent {
namespace {

using report::FaultKind;

// Long enough for a profiler that stops a process to read its stack.
constexpr Seconds kStoppedLimit{1};
// With no other evidence, such as under a frozen cgroup or a swap storm.
constexpr Seconds kSilentLimit{60};
constexpr Seconds kExitLimit{2};
constexpr Seconds kSendPatience{1};

}  // namespace

RankSocket::RankSocket() {
  auto ends = rank::socket_pair();
  ours = std::move(ends[0]);
  theirs = std::move(ends[1]);
  set_patience(ours, kSendPatience);
}

std::string RankSocket::setting() const {
  struct stat status {};
  checked(fstat(theirs.get(), &status), "examine", "a socket to a rank");
  return fmt::format("{}={}:{}", rank::kSocketVariable, theirs.get(), status.st_ino);
}

RankProcess::RankProcess(Process process, Fd socket, std::optional<rank::Channel> last_words)
    : channel_(std::move(socket)),
      last_words_(std::move(last_words)),
      process_(std::move(process)),
      pid_(process_->pid()) {}

RankProcess::RankProcess(int guest_pid, Fd socket) : channel_(std::move(socket)), pid_(guest_pid) {
  set_patience(channel_.socket(), kSendPatience);
}

void RankProcess::list_sockets(std::vector<int>& numbers) const {
  for (const rank::Channel* each : {&channel_, last_words_ ? &*last_words_ : nullptr}) {
    if (each != nullptr && !each->closed()) {
      numbers.push_back(each->socket().get());
    }
  }
  if (watch_ && !watch_has_ended_) {
    numbers.push_back(watch_->bell().get());
  }
}

void RankProcess::signal(int number) const {
  if (process_) {
    process_->signal(number);
  }
}

bool RankProcess::has_ended() {
  if (!process_) {
    return channel_.closed();
  }
  watch_has_ended_ = watch_ && watch_->has_ended();
  return process_->ended() && !(watch_ && watch_->is_looking());
}

bool RankProcess::is_dying() {
  return end() && end()->signal != 0;
}

std::optional<ProcessEnd> RankProcess::end() {
  if (process_ && process_->ended()) {
    return process_->ended();
  }
  return watch_ ? watch_->foreseen_end() : std::nullopt;
}

bool RankProcess::has_ended_well() {
  if (!process_) {
    return has_left_;
  }
  const auto& end = process_->ended();
  return end && end->signal == 0 && end->status == 0;
}

void RankProcess::assign(const rank::Placement& placement, Instant now) {
  const Fd memory = create_shared_memory("backstay-pulse", sizeof(rank::PulsePage));
  pulse_ = std::make_shared<Mapping>(Mapping::shared(memory, "a rank's pulse"));
  last_beat_ = last_collective_ = now;
  channel_.send(rank::Assign{placement}, std::array{memory.get()});
}

int RankProcess::stop_signal() {
  const int fatal = end().value_or(ProcessEnd()).signal;
  return fatal == SIGTERM || fatal == SIGUSR1 ? fatal : pulse().signal.load();
}

void RankProcess::note_failure(std::string message, Instant now) {
  failure_ = std::move(message);
  exiting_since_ = now;
}

void RankProcess::hear_last_words(Instant now) {
  if (auto words = last_words_ ? last_words_->receive_frame() : std::nullopt; words && !failure_) {
    note_failure(std::move(words->bytes), now);
  }
}

std::optional<Seconds> RankProcess::failing_for(Instant now) const {
  return failure_ ? std::optional(now - *exiting_since_) : std::nullopt;
}

Verdict RankProcess::post_mortem() {
  if (failure_) {
    return {FaultKind::rank_failed, "failed: " + *failure_};
  }
  if (!process_) {
    return {FaultKind::rank_failed, "ended before its training did"};
  }
  const ProcessEnd how = *end();
  return {how.signal != 0 ? FaultKind::rank_killed : FaultKind::rank_failed, how.describe()};
}

std::optional<Verdict> RankProcess::examine(Instant now) {
  // Its user may be debugging it.
  if (!process_) {
    return std::nullopt;
  }
  if (!watch_ && has_joined()) {
    watch_.emplace(pid_, pulse_);
  }
  if (const std::int64_t count = pulse().collectives; std::exchange(collectives_, count) != count) {
    last_collective_ = now;
  }
  time_still_ = now - last_collective_;
  const std::uint64_t beats = pulse().beats;
  // With no heartbeat, not being stopped is the one sign of life.
  if (std::exchange(beats_, beats) != beats || ((beats == 0 || has_left_) && !is_stopped())) {
    last_beat_ = now;
  }
  const Seconds silence = now - last_beat_;
  if (silence >= kStoppedLimit && is_stopped()) {
    return Verdict{FaultKind::rank_hung, "was stopped by a signal", silence};
  }
  if (channel_.closed() && has_joined() && !has_left_ && !exiting_since_) {
    exiting_since_ = now;
  }
  if (exiting_since_ && now - *exiting_since_ >= kExitLimit) {
    return Verdict{FaultKind::rank_failed,
                   failure_ ? "failed: " + *failure_ : "left the job, but didn't exit", kExitLimit};
  }
  if (silence >= kSilentLimit) {
    return Verdict{FaultKind::rank_hung, "had no heartbeat for " + format_duration(silence),
                   silence};
  }
  return std::nullopt;
}

const rank::Pulse& RankProcess::pulse() const {
  return *reinterpret_cast<const rank::Pulse*>(pulse_->bytes().data());
}

}  // namespace backstay::agent
