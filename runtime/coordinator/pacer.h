#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "base/clock.h"
#include "base/ids.h"
#include "proto/coordinator.pb.h"
#include "runtime/coordinator/interval.h"

namespace backstay::coordinator {

// Sets the memory tier's stride: the steps between the snapshots that ranks take unasked. Pure.
//
// Ranks must all change stride at one step. So they are told of review steps in advance, and each
// Pace is sent a whole review period before the step at which it applies.
class Pacer {
 public:
  explicit Pacer(Interval interval);

  // 0 if ranks take no snapshots unasked.
  std::int64_t stride() const { return stride_; }

  // A generation has opened. Returns its first review step, if the stride is automatic.
  std::optional<Step> resume(Step start);
  // Takes a step that all ranks have completed, and returns the next Pace when it is due.
  std::optional<proto::Pace> on_step(const proto::Progress& step,
                                     std::optional<Seconds> time_between_faults);

 private:
  bool automatic_;
  std::int64_t stride_;
  Step decision_;
  Step review_;
  std::deque<Seconds> costs_;
  std::deque<Seconds> step_times_;
};

}  // namespace backstay::coordinator
