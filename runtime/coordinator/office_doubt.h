#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "base/clock.h"
#include "runtime/coordinator/action.h"
#include "runtime/coordinator/office.h"

namespace backstay::coordinator {

// Whether the coordinator may have a successor. Agents that are connected don't look at the lease,
// so the doubt is about absentees, which went silent and may live, about nodes that are
// missing, and about its own pauses. Pure.
class OfficeDoubt {
 public:
  // `patience` is how long an agent looks for a coordinator.
  explicit OfficeDoubt(Seconds patience) : patience_(patience) {}

  void note_absence(const std::string& address, Instant now) {
    began_ = doubts() ? began_ : now;
    absentees_[address] = now;
  }
  void note_missing_nodes(bool any, Instant now) {
    began_ = doubts() ? began_ : now;
    misses_nodes_ = any;
  }
  // The coordinator's clock leaves a pause out, so the lease counts as lapsed until it is seen
  // again.
  void note_pause(Instant now) {
    began_ = doubts() ? began_ : now;
    first_after_pause_ = last_ticket_ + 1;
  }
  void note_return(const std::string& address) { absentees_.erase(address); }
  int absentees() const { return static_cast<int>(absentees_.size()); }

  // Unsettles it until this is confirmed.
  ConfirmOffice demand(Instant now) {
    demanded_ = last_ticket_ + 1;
    return ask(now);
  }
  bool is_settled() const { return confirmed_ >= demanded_; }
  // While it doubts, it keeps asking.
  std::optional<ConfirmOffice> poll(Instant now) {
    const bool is_due = asked_.empty() && age(now) >= kLeaseRenewal;
    return is_due ? std::optional(ask(now)) : std::nullopt;
  }
  void on_confirmed(std::int64_t ticket) {
    if (const auto asked = asked_.find(ticket); asked != asked_.end()) {
      confirmed_ = ticket;
      held_at_ = asked->second;
      asked_.erase(asked_.begin(), std::next(asked));
      std::erase_if(absentees_,
                    [&](const auto& each) { return each.second + patience_ < held_at_; });
    }
  }

  // How long ago the office was last known to be ours. 0 with no cause for doubt.
  Seconds age(Instant now) const {
    return doubts() ? now - held_at_ + (has_paused() ? kLeaseLapse : Seconds()) : Seconds();
  }
  // The part of that in which it has been asking.
  Seconds unanswered_for(Instant now) const { return std::min(age(now), now - began_); }

 private:
  bool has_paused() const { return confirmed_ < first_after_pause_; }
  bool doubts() const { return misses_nodes_ || !absentees_.empty() || has_paused(); }
  ConfirmOffice ask(Instant now) {
    asked_[++last_ticket_] = now;
    return {last_ticket_};
  }

  Seconds patience_;
  std::map<std::string, Instant> absentees_;
  bool misses_nodes_ = false;
  Instant began_;
  std::map<std::int64_t, Instant> asked_;
  std::int64_t last_ticket_ = 0;
  std::int64_t demanded_ = 0;
  std::int64_t first_after_pause_ = 0;
  std::int64_t confirmed_ = 0;
  Instant held_at_;
};

}  // namespace backstay::coordinator
