#include "runtime/coordinator/cadence.h"

#include <algorithm>
#include <cmath>

namespace backstay::coordinator {
namespace {

constexpr double kShareOfTraining = 0.01;
// What a round costs in messages, even if it copies nothing.
constexpr Seconds kLeastCost{0.001};
constexpr Seconds kLocalPeriod{120};
constexpr Seconds kPersistentPeriod{600};
constexpr Seconds kRetryDelay{5};

}  // namespace

Seconds automatic_period(Seconds cost, std::optional<Seconds> time_between_faults) {
  const Seconds best = time_between_faults
                           ? Seconds(std::sqrt(2 * cost.count() * time_between_faults->count()))
                           : cost / kShareOfTraining;
  return std::min(best, kLongestAutomaticPeriod);
}

void Cadence::resume(Step step, Instant now) {
  last_tried_ = step;
  last_committed_ = step;
  last_began_ = last_began_.value_or(now);
}

std::optional<Step> Cadence::next(Step earliest, Instant now) const {
  earliest = std::max(earliest, last_tried_ + 1);
  if (interval_.kind == Interval::Kind::steps) {
    return Step((earliest.value + interval_.steps - 1) / interval_.steps * interval_.steps);
  }
  const bool due = interval_.on() && last_began_ && now - *last_began_ >= period();
  return due ? std::optional(earliest) : std::nullopt;
}

void Cadence::began(Step step, Instant now) {
  passed(step);
  last_began_ = now;
}

void Cadence::passed(Step step) {
  last_tried_ = std::max(last_tried_, step);
}

void Cadence::failed(Instant now) {
  last_began_ = now - period() + kRetryDelay;
}

std::int64_t Cadence::committed(Step step, Seconds cost) {
  cost = std::max(cost, kLeastCost);
  cost_ = cost_ == Seconds() ? cost : 0.75 * cost_ + 0.25 * cost;
  const Step before = last_committed_;
  last_committed_ = std::max(before, step);
  if (interval_.kind != Interval::Kind::steps || step <= before) {
    return 0;
  }
  return (step.value - 1) / interval_.steps - before.value / interval_.steps;
}

Seconds Cadence::period() const {
  if (interval_.kind == Interval::Kind::time) {
    return interval_.time;
  }
  if (tier_ == ckpt::Tier::replica) {
    return automatic_period(cost_, time_between_faults_);
  }
  return tier_ == ckpt::Tier::local ? kLocalPeriod : kPersistentPeriod;
}

}  // namespace backstay::coordinator
