#pragma once

#include "runtime/coordinator/office.h"

namespace backstay::agent {

// When an agent that has no coordinator may become one. Pure.
class Candidacy {
 public:
  // Whether the office is vacant, or its lease has been watched to lapse.
  bool is_open(const coordinator::Office::Lease& lease, Instant now) {
    if (lease.epoch != watched_.epoch || lease.renewal != watched_.renewal) {
      seen_renewed_ = lease.epoch == watched_.epoch;
      watched_ = lease;
      watched_since_ = now;
      looks_ = 0;
    }
    const bool lapsed =
        ++looks_ >= kFewestLooks && now - watched_since_ >= coordinator::kLeaseLapse;
    return lease.vacant() || lapsed;
  }
  // The holder has been seen to live.
  bool seen_renewed() const { return seen_renewed_; }
  void note_joined() { watched_ = {}; }

  // One that has given up the office leaves the others time to take it.
  void note_abdication(Instant now) { barred_until_ = now + 3 * coordinator::kLeaseLapse; }
  bool may_stand(Instant now) const { return now >= barred_until_; }

 private:
  // One long gap between two looks may be a pause of the whole machine, holder and all.
  static constexpr int kFewestLooks = 3;

  coordinator::Office::Lease watched_;
  Instant watched_since_;
  int looks_ = 0;
  bool seen_renewed_ = false;
  Instant barred_until_;
};

}  // namespace backstay::agent
