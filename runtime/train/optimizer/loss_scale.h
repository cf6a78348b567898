#pragma once

#include <algorithm>
#include <cstdint>

namespace backstay::train {

struct LossScaling {
  // 0 for one that adapts.
  double fixed = 0;
  double initial = 4294967296;
  double least = 1;
  std::int64_t window = 1000;
  std::int64_t hysteresis = 2;
};

// What fp16 multiplies the loss by, with Megatron's rule. Checkpoints hold these bytes as four fp64
// numbers, and zeros are a fresh start.
struct LossScale {
  double scale = 0;
  double clean_steps = 0;
  // Since the scale last grew.
  double overflows = 0;
  double skipped_updates = 0;

  double value(const LossScaling& rule) const {
    if (rule.fixed > 0) {
      return rule.fixed;
    }
    return scale == 0 ? rule.initial : scale;
  }

  // Otherwise an overflow is no fault.
  bool is_spent(const LossScaling& rule) const {
    return rule.fixed == 0 && value(rule) <= rule.least;
  }

  void advance(const LossScaling& rule, bool overflowed) {
    scale = value(rule);
    if (overflowed) {
      ++skipped_updates;
      clean_steps = 0;
      scale = ++overflows >= rule.hysteresis ? std::max(scale / 2, rule.least) : scale;
    } else if (++clean_steps >= rule.window) {
      clean_steps = overflows = 0;
      scale *= 2;
    }
  }
};

}  // namespace backstay::train
