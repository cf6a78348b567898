#pragma once

#include <algorithm>
#include <functional>
#include <numeric>

#include "tests/kernels/device_test.h"

// Gradients are checked against differences of the forward references, so that no formula for them
// is shared with the kernels.
namespace backstay::kernels {

constexpr std::int64_t kRows = 67;
constexpr std::int64_t kWidths[] = {1, 16, 75};

inline Values row_of(const Values& values, std::int64_t row, std::int64_t width) {
  return {values.begin() + row * width, values.begin() + (row + 1) * width};
}

inline void append(Values& values, const Values& more) {
  values.insert(values.end(), more.begin(), more.end());
}

inline void add_to(Values& sum, const Values& addend) {
  std::ranges::transform(sum, addend, sum.begin(), std::plus());
}

// The gradient of dot(function(x), weights) at `x`.
inline Values gradient(const std::function<Values(const Values&)>& function, const Values& x,
                       const Values& weights) {
  constexpr double kNudge = 1e-6;
  const auto nudged = [&](std::size_t index, double by) {
    Values moved = x;
    moved[index] += by;
    return std::inner_product(weights.begin(), weights.end(), function(moved).begin(), 0.0);
  };
  Values slopes(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    slopes[i] = (nudged(i, kNudge) - nudged(i, -kNudge)) / (2 * kNudge);
  }
  return slopes;
}

}  // namespace backstay::kernels
