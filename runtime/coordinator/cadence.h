#pragma once

#include <cstdint>
#include <optional>

#include "base/ids.h"
#include "ckpt/tier.h"
#include "runtime/coordinator/interval.h"

namespace backstay::coordinator {

// Which step one tier saves next. Pure.
class Cadence {
 public:
  Cadence(ckpt::Tier tier, Interval interval) : tier_(tier), interval_(interval) {}

  // A generation has opened at `step`.
  void resume(Step step, Instant now);

  // The next step to save that is no earlier than `earliest`; nothing while none is in sight.
  std::optional<Step> next(Step earliest, Instant now) const;
  bool wants(Step step, Instant now) const { return next(step, now) == step; }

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
};

}  // namespace backstay::coordinator
