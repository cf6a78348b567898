#pragma once

#include <cstdint>
#include <optional>

#include "base/ids.h"
#include "ckpt/tier.h"
#include "runtime/coordinator/interval.h"

namespace backstay::coordinator {

constexpr Seconds kLongestAutomaticPeriod{30};

// The time between saves that cost this much. Until a fault is seen, it is the shortest that takes
// 1% of the time. From then on it minimises their cost plus the work that faults undo.
Seconds automatic_period(Seconds cost, std::optional<Seconds> time_between_faults);

// Which step one tier saves next. Pure.
class Cadence {
 public:
  Cadence(ckpt::Tier tier, Interval interval) : tier_(tier), interval_(interval) {}

  // A generation has opened at `step`.
  void resume(Step step, Instant now);

  // The next step to save that is no earlier than `earliest`; nothing while none is in sight.
  std::optional<Step> next(Step earliest, Instant now) const;
  bool wants(Step step, Instant now) const { return next(step, now) == step; }

  // Of the faults that this tier is the nearest to survive.
  void expect_faults(std::optional<Seconds> time_between) { time_between_faults_ = time_between; }

  void began(Step step, Instant now);
  // The step went by unsaved, because the tier was busy or the hold came too late.
  void passed(Step step);
  void failed(Instant now);
  // Returns how many due steps were skipped since the commit before.
  std::int64_t committed(Step step, Seconds cost);

 private:
  Seconds period() const;

  ckpt::Tier tier_;
  Interval interval_;
  Step last_tried_;
  Step last_committed_;
  std::optional<Instant> last_began_;
  Seconds cost_{};
  std::optional<Seconds> time_between_faults_;
};

}  // namespace backstay::coordinator
