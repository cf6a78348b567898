#pragma once

#include <cstdint>

#include "kernels/random.h"

namespace backstay::train {

// Each use of the seed has its own stream of keys. Checkpoints depend on these numbers.
enum class RandomUse : std::uint64_t { weights = 0, sample_order = 1, mock_data = 2, dropout = 3 };
enum class DropoutSite : std::uint64_t { embedding, probabilities, attention, network };

constexpr std::uint64_t random_key(std::int64_t seed, RandomUse use, std::uint64_t index) {
  return kernels::mix(kernels::mix(seed, static_cast<std::uint64_t>(use)), index);
}

constexpr std::uint64_t dropout_key(std::uint64_t of_batch, std::int64_t layer, DropoutSite site) {
  return kernels::mix(kernels::mix(of_batch, layer), static_cast<std::uint64_t>(site));
}

}  // namespace backstay::train
