#pragma once

#include <cstdint>

#include "kernels/random.h"

namespace backstay::train {

// Each use of the seed has its own stream of keys. Checkpoints depend on these numbers.
enum class RandomUse : std::uint64_t { weights = 0, sample_order = 1, mock_data = 2 };

constexpr std::uint64_t random_key(std::int64_t seed, RandomUse use, std::uint64_t index) {
  return kernels::mix(kernels::mix(seed, static_cast<std::uint64_t>(use)), index);
}

}  // namespace backstay::train
