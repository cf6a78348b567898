#pragma once

#include <cstdint>

#include "kernels/operators.h"
#include "kernels/random.h"

namespace backstay::kernels {

// Dropout's choices for one row, which element_math-inl.h's drop() applies to a column. Exact
// recoveries depend on them, so they never change.
struct Mask {
  std::uint32_t start = 0;
  std::uint32_t salt = 0;
  // Hashes below this are dropped.
  std::uint32_t threshold = 0;
  float gain = 1;
};

constexpr Mask mask_of(float rate, std::uint64_t key, std::int64_t row_id) {
  const std::uint64_t seed = mix(key, row_id);
  return {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32),
          static_cast<std::uint32_t>(rate * 0x1p32F), 1 / (1 - rate)};
}

// For the query at `position`. Its columns are the keys' positions.
constexpr Mask mask_of(const AttentionDropout& dropout, std::int64_t sample, std::int64_t head,
                       std::int64_t position) {
  const std::uint64_t of_sample = mix(dropout.key, dropout.first_sample + sample);
  return mask_of(dropout.rate, mix(of_sample, dropout.first_head + head), position);
}

}  // namespace backstay::kernels
